"""Uploads and model files, in a folder or on S3. Keys are made from job ids, never from users' text."""

import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import structlog
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, from_url
from pydantic import BaseModel

from svm_service.errors import Unavailable
from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.server.settings import Settings

if TYPE_CHECKING:
    from obstore.store import ObjectStore, RetryConfig

_BLOCK = 8 * MB  # a byte costs the store half as much as in requests of 1 MB
_MAX_BLOCKS = 8
UPLOADS = "uploads"
MODELS = "models"
PASSES = "passes"  # what the passes over a large table ask and find, until its job ends
_ID = "([0-9a-f]{32})"
_KEY = re.compile(
    rf"{UPLOADS}/{_ID}(?:-test)?|{MODELS}/{_ID}-[0-9a-f]{{16}}\.npz|{PASSES}/{_ID}/[0-9a-f]{{16}}(?:-\d+)?"
)
# By default a whole request gets 30 s, however large the file. Only a stalled one should time out.
_TIMEOUTS = {"AWS_TIMEOUT": "1d", "AWS_READ_TIMEOUT": "30s"}
_log = structlog.get_logger()


class _Ranges(io.RawIOBase):
    """It keeps the latest blocks, because Parquet is read a little from each column in turn."""

    def __init__(self, size: int, fetch: Callable[[int, int], Any]) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0
        self._blocks: dict[int, memoryview] = {}
        self._unread = 0  # bytes that were fetched in blocks, less those that were read from them

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        found = self._at(self._position, max(min(len(buffer), self._size - self._position), 0))
        buffer[: len(found)] = found
        self._position += len(found)
        return len(found)

    def _at(self, start: int, most: int) -> memoryview:
        if not most:
            return memoryview(b"")
        first = start - start % _BLOCK
        if first not in self._blocks:
            if self._unread >= _MAX_BLOCKS * _BLOCK:
                # The columns lie so far apart that blocks are dropped before they are used.
                return memoryview(self._fetch(start, start + most))
            if len(self._blocks) == _MAX_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
            self._blocks[first] = memoryview(self._fetch(first, min(first + _BLOCK, self._size)))
            self._unread += len(self._blocks[first])
        found = self._blocks[first][start - first :][:most]
        self._unread = max(self._unread - len(found), 0)
        return found


def ranged_file(size: int, fetch: Callable[[int, int], Any]) -> IO[bytes]:
    """`fetch` gives the bytes from a start to an end."""
    return io.BufferedReader(_Ranges(size, fetch), MB)


class ModelFile(BaseModel):
    """A version's key in the store, and its checksum."""

    model: str
    version: int
    key: str
    sha256: str


def upload_keys(job_id: str) -> tuple[str, str]:
    """The keys of a job's table and of its optional test file."""
    return f"{UPLOADS}/{job_id}", f"{UPLOADS}/{job_id}-test"


def model_key(job_id: str, sha256: str) -> str:
    # Two tries of one job may overlap, and must not overwrite each other.
    return f"{MODELS}/{job_id}-{sha256[:16]}.npz"


def pass_key(job_id: str, digest: str, task: int | None = None) -> str:
    """The key of a pass's request, or of what one of its tasks found."""
    return f"{PASSES}/{job_id}/{digest}{'' if task is None else f'-{task}'}"


def job_of(key: str) -> str | None:
    """The job id in a key, or None if the service makes no such key. A killed local write leaves `key#1`."""
    match = _KEY.fullmatch(re.sub(r"#\d+$", "", key))
    return (match[1] or match[2] or match[3]) if match else None


def is_refusal(error: Exception) -> bool:
    # obstore gives some refusals only as text.
    is_said = re.search(r"Permission denied|Read-only file system|\b40[13] (Unauthorized|Forbidden)", str(error))
    return bool(is_said) or isinstance(error, PermissionError | PermissionDeniedError | UnauthenticatedError)


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (BaseError, OSError) as error:
        _log.warning("file store error", cause=str(error).partition("\n")[0])
        if is_refusal(error):
            detail = "The file store refuses access. Check the service's credentials, and its rights there."
            raise Errors.storage_denied(detail) from error
        raise Errors.storage_unavailable("The file store is full or cannot be reached. Try again later.") from error


def bucket_at(url: str) -> "ObjectStore":
    # The default is to retry for minutes, and a caller is waiting.
    retries: RetryConfig = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
    # Through the environment, because client_options would replace what the operator set there.
    os.environ.update(_TIMEOUTS | os.environ)
    return from_url(url, retry_config=retries)


class FileStore:
    """A missing key raises FileNotFoundError; any other failure, Unavailable."""

    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or settings.data_dir.absolute().as_uri()
        self._store = from_url(url, mkdir=True) if url.startswith("file:") else bucket_at(url)
        self._folder: Path | None = self._store.prefix if isinstance(self._store, LocalStore) else None

    def put(self, key: str, content: IO[bytes] | bytes) -> None:
        """Store the content durably: a local file and its folders are fsynced."""
        with _reporting_outages():
            self._store.put(key, content, max_concurrency=2)
            if self._folder is not None:
                path = self._folder / key
                for part in (path, path.parent, self._folder):
                    descriptor = os.open(part, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        """The content as a file that can seek."""
        with _reporting_outages():
            file = (self._folder / key).open("rb") if self._folder else self._download(key)
        with file:
            yield file

    @contextmanager
    def open_in_place(self, key: str) -> Iterator[IO[bytes]]:
        """As `open`, for a reader that needs only some of it."""
        if self._folder:
            with self.open(key) as file:
                yield file
            return

        def fetch(start: int, end: int) -> object:
            with _reporting_outages():
                return self._store.get_range(key, start=start, end=end)

        with _reporting_outages():
            size = self._store.head(key)["size"]
        yield ranged_file(size, fetch)

    def passes_of(self, job_id: str) -> set[str]:
        with _reporting_outages():
            return {item["path"] for page in self._store.list(f"{PASSES}/{job_id}") for item in page}

    def discard_passes(self, job_id: str) -> None:
        with suppress(Unavailable):
            for key in filter(job_of, self.passes_of(job_id)):
                self.discard(key)
        if self._folder:
            with suppress(OSError):
                (self._folder / PASSES / job_id).rmdir()

    def _download(self, key: str) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        file.writelines(self._store.get(key).stream())
        file.seek(0)
        return file

    def discard(self, key: str) -> None:
        """Delete it if that is possible now; the sweep gets what is left."""
        with suppress(FileNotFoundError, Unavailable), _reporting_outages():
            self._store.delete(key)

    def discard_uploads(self, job_id: str) -> None:
        for key in upload_keys(job_id):
            self.discard(key)

    def is_writable(self, job_id: str) -> bool:
        key = model_key(job_id, "0" * 16)
        try:
            self.put(key, bytes(2**20))
        except Unavailable:
            return False
        self.discard(key)
        return True

    def written_before(self, moment: datetime) -> list[str]:
        """The keys older than `moment` that match the service's pattern. They may still be another service's."""
        with _reporting_outages():
            found = [item for folder in (UPLOADS, MODELS, PASSES) for page in self._store.list(folder) for item in page]
        return [item["path"] for item in found if item["last_modified"] < moment and job_of(item["path"])]

    def partial_writes(self, before: datetime) -> dict[str, Path]:
        """The temporary files that killed local writes left, by key. obstore does not list them."""
        found = {}
        for path in (*self._folder.glob("*/*#*"), *self._folder.glob(f"{PASSES}/*/*#*")) if self._folder else ():
            with suppress(FileNotFoundError):
                if datetime.fromtimestamp(path.stat().st_mtime, UTC) < before:
                    found[path.relative_to(self._folder or "").as_posix()] = path
        return found
