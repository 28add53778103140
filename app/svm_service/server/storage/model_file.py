"""Model files in the store, checked against their SHA-256 whenever they are read."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.model import file as model_format
from svm_service.scoring import any_model
from svm_service.scoring.any_model import AnyModel
from svm_service.server.storage.file_store import FileStore, ModelFile, model_key


def sha256_of(file: IO[bytes]) -> str:
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    file.seek(0)
    return str(digest.hexdigest())


def save(file_store: FileStore, job_id: str, model: AnyModel) -> tuple[str, str]:
    """Returns the file's key and its SHA-256."""
    with tempfile.SpooledTemporaryFile(32 * MB) as file:
        model_format.write(model, file)
        sha256 = sha256_of(file)
        key = model_key(job_id, sha256)
        file_store.put(key, file)
    return key, sha256


@contextmanager
def opened(file_store: FileStore, stored: ModelFile) -> Iterator[IO[bytes]]:
    try:
        with file_store.open(stored.key) as file:
            if sha256_of(file) != stored.sha256:
                raise _damaged(stored, "fails its checksum")
            yield file
    except FileNotFoundError:
        raise _damaged(stored, "is missing") from None


def load(file_store: FileStore, stored: ModelFile) -> AnyModel:
    with opened(file_store, stored) as file:
        return any_model.read(file)


def _damaged(stored: ModelFile, fault: str) -> ServiceError:
    return Errors.model_damaged(
        f"The file of version {stored.version} of {stored.model!r} ({stored.key}) {fault}. "
        "Restore it from a backup, promote another version, or train again."
    )
