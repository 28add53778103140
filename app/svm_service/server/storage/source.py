"""The operator's folder or bucket, SVM_SOURCE_URL, whose tables `path` can name. Nothing here writes to it."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import islice, product
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING

import structlog
from obstore.exceptions import BaseError, InvalidPathError, PreconditionError

from svm_service.errors import BadData, ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.server.settings import Settings, local_folder
from svm_service.server.storage.file_store import bucket_at, is_refusal, ranged_file
from svm_service.tables.folders import (
    LAKE_FOLDERS,
    Listing,
    PartFile,
    is_bookkeeping,
    lake_roots,
    only_root,
    with_partition_values,
)
from svm_service.tables.lakes import current_snapshot

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ObjectStore

IS_LISTED = "is_listed"  # among a job's options: its upload is a `Listing`
_UNUSABLE_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")  # obstore can neither list nor fetch such a one
_TABLE_NAME = re.compile(r"(?i)[^.]*|.*\.(parquet|pq|parq|csv|tsv|gz|c\d{3}|arrow|feather)|part-.*\.json")
_WILDCARD = re.compile(r"[*?[]")
_AT = "@"  # starts a stamp that is a time
_log = structlog.get_logger()
_MAX_OUTDATED = 5  # files of a lake table, for each that is current
_MAX_LISTED = 100  # files looked at, for each that may be a part


def steps_of(path: str) -> list[str]:
    """The folders and the name in a path. One that could lead out of the source is refused."""
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if path.startswith("/") or "://" in path or ".." in steps or "\\" in path or not path.isprintable():
        detail = "`path` must lie below the server's SVM_SOURCE_URL, such as sales/2024/*.parquet, with no `..` or URL."
        raise Errors.invalid_path(detail)
    return steps


class SourceStore:
    def __init__(self, settings: Settings) -> None:
        if not settings.source_url:
            raise Errors.no_source(
                "This server has no SVM_SOURCE_URL, so it takes no `path`. Send the table as `file`."
            )
        self._settings = settings
        self._folder = local_folder(settings.source_url)
        self._bucket = None if self._folder else bucket_at(settings.source_url)

    def find(self, path: str) -> Listing:
        """The parts of the table that a file, folder or glob names, in order; and a folder's other files."""
        steps = steps_of(path)
        fixed = next((at for at, step in enumerate(steps) if _WILDCARD.search(step)), len(steps))
        most = self._settings.max_source_parts
        too_many = Errors.source_too_large(
            f"`path` names over {most:,} parts (SVM_MAX_SOURCE_PARTS), or lies among far more files."
        )
        files, parts, others = [], [], []
        with _reporting_errors():
            for file in self._files_below(steps[:fixed]):
                files.append(file)
                below = file.name.split("/")[fixed:]
                is_named = _matches(below, steps[fixed:])
                if is_bookkeeping("/".join(below)) or not (is_named or _is_in_folder(below, steps[fixed:])):
                    pass
                elif (is_named or _TABLE_NAME.fullmatch(below[-1])) and not (
                    self._bucket and _UNUSABLE_KEY.search(file.name)
                ):
                    parts.append(with_partition_values(file))
                else:
                    others.append(file.name)
                if len(parts) > _MAX_OUTDATED * most or len(files) > _MAX_LISTED * most:
                    raise too_many
            listing = Listing(parts=sorted(parts, key=attrgetter("name")), others=sorted(others))
            if [part.name for part in parts] != ["/".join(steps)]:  # one file that is named is read as it is
                listing = self._as_lake_table(listing, files, steps[:fixed]) or listing
        if len(parts := listing.parts) > most:
            raise too_many
        if links := [part.name for part in parts if not part.stamp]:
            raise _is_link(links[0])
        if not parts:
            raise Errors.unknown_path(f"No table is at {quoted([path])} below the server's SVM_SOURCE_URL.")
        if sum(part.size for part in parts) > (limit := self._settings.max_source_gb) * 2**30:
            raise Errors.source_too_large(f"The parts at {quoted([path])} are over {limit:,} GB (SVM_MAX_SOURCE_GB).")
        return listing

    def _as_lake_table(self, listing: Listing, files: list[PartFile], folder: list[str]) -> Listing | None:
        """Those of the parts that are current, if they lie in such a table. Its log may be above the `folder`."""
        names = [part.name for part in listing.parts]
        roots = lake_roots(file.name for file in files)
        for depth, log in product(range(len(folder)), LAKE_FOLDERS if not roots else ()):
            with suppress(BaseError, OSError, BadData):  # the service may have no rights up there
                roots |= lake_roots(file.name for file in islice(self._files_below([*folder[:depth], log]), 1000))
        roots = {root: kind for root, kind in roots.items() if any(name.startswith(root) for name in names)}
        if not roots:
            return None
        root, kind = only_root(roots, names)
        if root.count("/") < len(folder):
            files = list(islice(self._files_below(root.split("/")[:-1]), _MAX_LISTED * self._settings.max_source_parts))
        current = current_snapshot((root, kind), files, self.open)
        named = set(names)
        return current.model_copy(update={"parts": [part for part in current.parts if part.name in named]})

    def _files_below(self, steps: list[str]) -> Iterator[PartFile]:
        """Those in the folder and its subfolders, or the one file of that name. A link has no stamp."""
        name = "/".join(steps)
        if self._bucket:
            yield from self._objects_below(self._bucket, name)
            return
        try:
            descriptor = self._descriptor(steps)
        except (FileNotFoundError, NotADirectoryError):
            if self._folder and self._folder.is_dir():
                return
            raise OSError(0, "it is no folder") from None
        try:
            if not stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
                yield _file(name, status)
                return
            for folder, folders, names, within in os.fwalk(dir_fd=descriptor):
                for entry in (*folders, *names):
                    status = os.stat(entry, dir_fd=within, follow_symlinks=False)
                    if not stat.S_ISDIR(status.st_mode):
                        yield _file(PurePosixPath(name, folder, entry).as_posix(), status)
        finally:
            os.close(descriptor)

    def _objects_below(self, bucket: "ObjectStore", name: str) -> Iterator[PartFile]:
        """A role may be allowed only to list `name/`, or only to fetch `name`, so the refusal of one is no error."""
        refusal = None
        seen = set()
        try:
            try:
                for item in (item for page in bucket.list(name or None) for item in page):
                    if item["size"]:  # some programs mark a folder with an empty object
                        seen.add(item["path"])
                        yield _object(item)
            except InvalidPathError:
                yield from (file for file in self._listed_by_arrow(name) if file.name not in seen)
                return
        except (BaseError, OSError) as error:
            if not is_refusal(error):
                raise
            refusal = error
        try:
            yield from [_object(bucket.head(name))] if name and not seen else []
        except (BaseError, OSError) as error:
            if not (isinstance(error, FileNotFoundError) or is_refusal(error)):
                raise
        else:
            refusal = None if name else refusal
        if refusal:
            raise refusal

    def _listed_by_arrow(self, name: str) -> Iterator[PartFile]:
        """It gives no ETags, so a part's stamp is its time."""
        from pyarrow import fs

        root = (self._settings.source_url or "").removeprefix("s3://").rstrip("/")
        store = fs.S3FileSystem(
            endpoint_override=os.environ.get("AWS_ENDPOINT_URL"), region=os.environ.get("AWS_REGION")
        )
        for file in store.get_file_info(fs.FileSelector(f"{root}/{name}".rstrip("/"), recursive=True)):
            if file.size:
                yield PartFile(
                    name=file.path.removeprefix(f"{root}/"), size=file.size, stamp=f"{_AT}{file.mtime.isoformat()}"
                )

    def _descriptor(self, steps: list[str]) -> int:
        """Opened a step at a time, so that no link is followed, not even one that was made a moment ago."""
        assert self._folder is not None
        descriptor = os.open(self._folder, os.O_RDONLY)
        for step in steps:
            try:
                if stat.S_ISLNK(os.stat(step, dir_fd=descriptor, follow_symlinks=False).st_mode):
                    raise _is_link("/".join(steps))
                inner = os.open(step, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            finally:
                os.close(descriptor)
            descriptor = inner
        return descriptor

    @contextmanager
    def open(self, part: PartFile) -> Iterator[IO[bytes]]:
        """It fails if the file is not as it was listed, from its opening to its closing."""
        if (bucket := self._bucket) is not None:

            def fetch(start: int, end: int) -> object:
                options: GetOptions = {"range": (start, end), "if_match": part.stamp}
                if part.stamp.startswith(_AT):
                    options = {"range": (start, end), "if_unmodified_since": datetime.fromisoformat(part.stamp[1:])}
                with _reporting_errors():
                    return bucket.get(part.name, options=options).bytes()

            yield ranged_file(part.size, fetch)
            return
        self._check_unchanged(part)
        with _reporting_errors():
            file = open(self._descriptor(part.name.split("/")), "rb")  # noqa: PTH123, SIM115 - closed below
        try:
            yield file
        finally:
            file.close()
            self._check_unchanged(part)  # also after an error, which the change may have caused

    def _check_unchanged(self, part: PartFile) -> None:
        with _reporting_errors():
            if _file(part.name, Path(self._folder or "", part.name).lstat()).stamp != part.stamp:
                raise _changed()


def _object(item: "ObjectMeta") -> PartFile:
    return PartFile(
        name=item["path"], size=item["size"], stamp=item["e_tag"] or f"{_AT}{item['last_modified'].isoformat()}"
    )


def _file(name: str, status: os.stat_result) -> PartFile:
    stamp = f"{status.st_mtime_ns}-{status.st_ctime_ns}" if stat.S_ISREG(status.st_mode) else ""
    return PartFile(name=name, size=status.st_size, stamp=stamp)


def _matches(steps: list[str], patterns: list[str]) -> bool:
    """As a shell does: * stays within a folder, and ** stands for any number of them."""
    if not patterns:
        return not steps
    if patterns[0] == "**":
        after = next((at for at, pattern in enumerate(patterns) if pattern != "**"), len(patterns))
        return any(_matches(steps[at:], patterns[after:]) for at in range(len(steps)))
    return (
        bool(steps)
        and (steps[0] == patterns[0] or fnmatchcase(steps[0], patterns[0]))
        and _matches(steps[1:], patterns[1:])
    )


def _is_in_folder(steps: list[str], patterns: list[str]) -> bool:
    """Whether the patterns name a folder above the file."""
    patterns = patterns[:-1] if patterns[-1:] == ["**"] else patterns
    return any(_matches(steps[:at], patterns) for at in range(len(steps)))


def _is_link(name: str) -> ServiceError:
    return Errors.invalid_path(
        f"{quoted([name])} is or passes through a link, or is no plain file. Name the files themselves."
    )


def _changed() -> ServiceError:
    return Errors.source_changed(
        "This part was changed or removed during the fit. Train again once the table is at rest."
    )


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """The messages name no path of the server."""
    try:
        yield
    except (FileNotFoundError, PreconditionError):
        raise _changed() from None
    except (BaseError, OSError) as error:
        _log.warning("source error", cause=" ".join(str(error).split())[:500])
        if isinstance(error, BaseError) and not is_refusal(error) and "NoSuchBucket" not in str(error):
            raise Errors.source_unreachable("The bucket of SVM_SOURCE_URL does not answer. Try again later.") from error
        cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
        raise Errors.source_unavailable(
            f"SVM_SOURCE_URL cannot be read{cause}. Check it, and the service's rights."
        ) from error
