"""Model files in the store, checked against their SHA-256 whenever they are read."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from pydantic import BaseModel

from app.errors import Unavailable
from app.model import file as model_format
from app.model.model import Model
from app.settings import MB
from app.storage.blobs import Blobs, model_key


class ModelFile(BaseModel):
    """Where a version's file is, and how to know that it is whole."""

    model: str
    version: int
    key: str
    sha256: str


def sha256_of(file: IO[bytes]) -> str:
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    file.seek(0)
    return str(digest.hexdigest())


def save(blobs: Blobs, job_id: str, model: Model) -> tuple[str, str]:
    """Returns the file's key and its SHA-256."""
    with tempfile.SpooledTemporaryFile(32 * MB) as file:
        model_format.write(model, file)
        sha256 = sha256_of(file)
        key = model_key(job_id, sha256)
        blobs.put(key, file)
    return key, sha256


@contextmanager
def opened(blobs: Blobs, stored: ModelFile) -> Iterator[IO[bytes]]:
    try:
        with blobs.open(stored.key) as file:
            if sha256_of(file) != stored.sha256:
                raise _damaged(stored, "fails its checksum")
            yield file
    except FileNotFoundError:
        raise _damaged(stored, "is missing") from None


def load(blobs: Blobs, stored: ModelFile) -> Model:
    with opened(blobs, stored) as file:
        return model_format.read(file)


def _damaged(stored: ModelFile, fault: str) -> Unavailable:
    return Unavailable(
        "model_damaged",
        f"The file of version {stored.version} of {stored.model!r} ({stored.key}) {fault}. "
        "Restore it from a backup, promote another version, or train again.",
    )
