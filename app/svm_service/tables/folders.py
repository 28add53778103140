"""A folder of parts as other tools write it: which files are data, and what their paths say."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from pydantic import BaseModel

from svm_service.errors import quoted
from svm_service.errors.codes import Errors

_BOOKKEEPING = ("Thumbs.db", "desktop.ini", "_SUCCESS", "_metadata", "_common_metadata")
_OF_A_WRITER = ("_committed_", "_started_", "~$", ".")
_LAKE_FILES = {
    "Delta": re.compile(r"(|.*/)_delta_log/\d{20}\.[^/]*"),
    "Iceberg": re.compile(r"(|.*/)metadata/v?\d+[^/]*\.metadata\.json(\.gz)?"),
    "Hudi": re.compile(r"(|.*/)\.hoodie/.*"),
    "Paimon": re.compile(r"(|.*/)snapshot/(EARLIEST|LATEST)"),
}
LAKE_FOLDERS = ("_delta_log", "metadata", ".hoodie")


class PartFile(BaseModel):
    name: str  # empty for an upload of one file
    size: int
    stamp: str = ""  # for its opener: under a `path` it changes when the file does, and in a zip it is a number
    values: dict[str, str | None] = {}  # of the columns that it is partitioned by


class LakeColumn(NamedTuple):
    name: str
    field_id: int | None  # by which a file has it, whatever it was called then


class Listing(BaseModel):
    parts: list[PartFile]
    others: list[str] = []  # a folder's files that are no parts, by their names
    columns: list[LakeColumn] | None = None  # those that a lake table has now


def is_bookkeeping(path: str, was_packed: bool = False) -> bool:
    """Spark, macOS, Windows and Excel leave files of their own. A folder such as _date=1 is a partition.

    If it `was_packed` in a zip, perhaps by hand, a file's name may start with an underscore too.
    """
    *folders, name = path.split("/")
    hidden = (folder.startswith((".", "_")) and "=" not in folder and folder != "." for folder in folders)
    return any(hidden) or name.startswith(_OF_A_WRITER if was_packed else (*_OF_A_WRITER, "_")) or name in _BOOKKEEPING


def with_partition_values(part: PartFile) -> PartFile:
    """Hive, Spark and pandas keep a column in the names of folders, such as year=2024."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in part.name.split("/")[:-1] if "=" in folder[1:])
    values = {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
    return part.model_copy(update={"values": values}) if values else part


def lake_roots(paths: Iterable[str]) -> dict[str, str]:
    """The kind of lake table in each folder that is one. A table that is two kinds at once is read as the first."""
    found = [
        (kind, match[1])
        for path in paths
        for kind, pattern in _LAKE_FILES.items()
        if (match := pattern.fullmatch(path))
    ]
    return {root: kind for kind, root in sorted(found, key=lambda pair: pair[0] == "Delta") if "__MACOSX" not in root}


def only_root(roots: dict[str, str], parts: list[str]) -> tuple[str, str]:
    root = min(roots, key=len)
    if len(roots) > 1 or not all(part.startswith(root) for part in parts):
        raise Errors.not_one_table(
            f"{quoted([root or '.'])} is a {roots[root]} table, and there are other tables beside it. Name one."
        )
    return root, roots[root]
