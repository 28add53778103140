"""Several files as one zip, which is how the parts of a table travel and are stored."""

import shutil
import zipfile
from collections.abc import Iterable
from typing import IO

MAX_PARTS = 500


def pack(parts: Iterable[tuple[str, IO[bytes]]], into: IO[bytes]) -> None:
    """The same files always give the same bytes, so that a repeated request is recognised."""
    with zipfile.ZipFile(into, "w") as archive:
        for number, (name, file) in enumerate(parts, 1):
            # In a zip, a name that starts with a dot is hidden, and one with a slash has a folder.
            name = name.lstrip(".").replace("/", "_").replace("__MACOSX", "_") or f"part {number}"
            is_taken = name in archive.NameToInfo or name == "mimetype"
            with archive.open(
                zipfile.ZipInfo(f"{name} ({number})" if is_taken else name), "w", force_zip64=True
            ) as member:
                shutil.copyfileobj(file, member)
    into.seek(0)
