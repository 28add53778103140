"""The files that hold a table, wherever they lie: an upload, the members of a zip, or those that `path` names."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import IO

from pydantic import BaseModel

from app.errors import ServiceError, quoted
from app.schemas import Notice
from app.tables.source import reporting_archive_errors, table_members, zip_of_tables


class PartFile(BaseModel):
    name: str  # empty for an upload of one file
    size: int
    stamp: str = ""  # for its opener: under a `path` it changes when the file does, and in a zip it is a number


@dataclass(frozen=True)
class PartFiles:
    parts: list[PartFile]
    opener: Callable[[PartFile], AbstractContextManager[IO[bytes]]]
    notices: list[Notice] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @contextmanager
    def open(self, part: PartFile) -> Iterator[IO[bytes]]:
        """An error that comes while it is open gets its name."""
        try:
            with self.opener(part) as file:
                yield file
        except ServiceError as error:
            if part.name:
                error.detail = f"{quoted([part.name])}: {error.detail}"
                error.args = (error.detail,)
            raise


def parts_in(upload: IO[bytes]) -> PartFiles:
    with reporting_archive_errors():
        archive = zip_of_tables(upload)
    if archive is None or len(members := table_members(archive)) == 1:
        return PartFiles([PartFile(name="", size=upload.seek(0, 2))], lambda _: nullcontext(upload))

    @contextmanager
    def unpacked(part: PartFile) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            with reporting_archive_errors(), archive.open(members[int(part.stamp)]) as packed:
                shutil.copyfileobj(packed, file)
            yield file

    parts = [PartFile(name=own.filename, size=own.file_size, stamp=str(place)) for place, own in enumerate(members)]
    return PartFiles(parts, unpacked)
