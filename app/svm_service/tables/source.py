"""The files that hold a table, wherever they lie: unpacked within their limits, and for text formats decoded."""

import codecs
import gzip
import re
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, cast

import chardet
import numpy as np

from svm_service.errors import ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.limits import MB, Cancellation, TableLimits
from svm_service.schemas import Notice
from svm_service.tables.archives import MAX_PARTS, open_member
from svm_service.tables.folders import (
    LakeColumn,
    PartFile,
    is_bookkeeping,
    lake_roots,
    only_root,
    with_partition_values,
)
from svm_service.tables.lakes import current_snapshot

LONGEST_LINE = 4 * MB
_HEAD_BYTES = 2**17
_MAX_LAKE_BYTES = 2**34  # its log is unpacked before its parts, and so their size, are known
# Below this, chardet has seen too few letters to tell code pages apart, and Windows-1252 is by far the commonest.
# Tables with five words of another script were all above it, in a trial of seven languages.
_LEAST_CONFIDENCE = 0.03
_REFUSED_SIGNATURES = {
    b"Obj\x01": "an Avro file. Send Parquet or CSV",
    b"%PDF": "a PDF, not a table. Send a CSV",
}


class Source:
    def __init__(
        self,
        file: IO[bytes],
        limits: TableLimits,
        encoding: str | None,
        usual_encoding: str | None,
        cancellation: Cancellation,
    ) -> None:
        self._file = file
        self.limits = limits
        self.cancellation = cancellation
        self.encoding = encoding  # unless given, None for as long as the text is ASCII
        self._usual_encoding = usual_encoding  # that of the model's training file; used unless the bytes are Unicode
        self.unpacked_size = 0  # as far as it has been read
        self.packed_size = file.seek(0, 2)
        self.head = next(self.raw_pieces(_HEAD_BYTES), b"")
        for signature, kind in _REFUSED_SIGNATURES.items():
            if self.head.startswith(signature):
                raise Errors.not_text(f"The file is {kind}.")

    @property
    def share_read(self) -> float:
        return min(self._file.tell() / max(self.packed_size, 1), 1.0)

    @property
    def needs_bom(self) -> bool:
        """Whether a CSV reply should start with a byte-order mark: this file had one, or was not in UTF-8."""
        return self.head.startswith(codecs.BOM_UTF8) or codecs.lookup(self.encoding or "utf-8").name != "utf-8"

    def _unpacked(self) -> IO[bytes]:
        self._file.seek(0)
        signature = self._file.read(2)
        self._file.seek(0)
        if signature.startswith(b"\x1f\x8b"):
            return cast(IO[bytes], gzip.GzipFile(fileobj=self._file, mode="rb"))
        if (archive := zip_of_tables(self._file)) is None:
            return self._file
        members = table_members(archive)
        if len(members) > 1:
            raise Errors.not_one_table("This is a zip of several files, inside another zip. Send all parts in one.")
        return open_member(archive, members[0])

    def raw_pieces(self, size: int) -> Iterator[bytes]:
        """The unpacked bytes from the start of the file, in pieces of `size` to twice `size`."""
        total = 0
        with reporting_archive_errors():
            stream = self._unpacked()
            while piece := stream.read(size):
                piece += stream.readline(size)  # so that a sample of UTF-8 ends with a whole character
                total += len(piece)
                self.unpacked_size = max(self.unpacked_size, total)
                self.check_size(total)
                self.cancellation.check()
                yield piece

    def check_size(self, unpacked: float) -> None:
        check_unpacked_size(unpacked, self.limits)

    @cached_property
    def seekable(self) -> IO[bytes]:
        """The unpacked bytes as a file, for a format that is not read from start to end."""
        with reporting_archive_errors():
            if self._unpacked() is self._file:
                return self._file
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - closed when this object is collected
        weakref.finalize(self, copy.close)
        copy.writelines(self.raw_pieces(MB))
        return copy

    def decoded(self, size: int) -> Iterator[bytes]:
        """The text as UTF-8, in pieces that may end inside a line."""
        decoder = None
        line = 1
        for piece in self.raw_pieces(size):
            if self.encoding is None and (b"\0" in piece or not piece.isascii()):
                self.encoding = self._detect_encoding(piece)
            if self.encoding is not None:
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                try:
                    piece = decoder.decode(piece).replace("\ufeff", "").encode()
                except UnicodeError as error:
                    raise self._not_text_error(line + piece.count(b"\n", 0, getattr(error, "start", 0))) from None
                if b"\0" in piece:
                    raise self._not_text_error(line + piece.count(b"\n", 0, piece.index(b"\0")))
            line += count_byte(b"\n", piece)
            yield piece
        if decoder and decoder.getstate()[0]:
            raise self._not_text_error(line)

    def _detect_encoding(self, piece: bytes) -> str:
        # Numbers and English headings would drown the few words that tell. UTF-16 is told by its NULs.
        words = (word for word in dict.fromkeys(re.findall(rb"[\x40-\xff]+", piece)) if not word.isascii())
        sample = piece if piece.count(b"\0") > len(piece) / 10 else b" ".join(words)
        found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
        if found["encoding"] is None:
            raise Errors.not_text("The file is binary. Send a table, or give its `encoding`.", options=["encoding"])
        name = codecs.lookup(found["encoding"]).name.removesuffix("-sig")
        if name.startswith("utf"):
            return name
        return self._usual_encoding or (name if found["confidence"] > _LEAST_CONFIDENCE else "cp1252")

    def _not_text_error(self, line: int) -> ServiceError:
        cause = f"holds binary data, or text that is not {self.encoding}"
        return Errors.not_text(f"Line {line} {cause}. Mend it, or give the right `encoding`.", options=["encoding"])

    def line_chunks(self, size: int = MB // 2) -> Iterator[bytes]:
        """The text as UTF-8, in whole lines that each end with a newline."""
        rest = b""
        for piece in self.decoded(size):
            piece = rest + piece
            trailing_cr = b"\r" * piece.endswith(b"\r")  # its \n may start the next piece
            if b"\r" in piece:
                piece = piece.removesuffix(trailing_cr).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = piece.rfind(b"\n") + 1
            if max(piece.find(b"\n"), len(piece) - end) > LONGEST_LINE:
                raise Errors.line_too_long(f"The file has a line of over {LONGEST_LINE // MB} MB. Is it a table?")
            rest = piece[end:] + trailing_cr
            if end:
                yield piece[:end]
        if rest:
            yield rest.removesuffix(b"\r") + b"\n"

    @cached_property
    def first_text(self) -> str:
        """Enough of the start to tell the text formats apart."""
        return next(self.decoded(_HEAD_BYTES), b"").decode().replace("\r\n", "\n").replace("\r", "\n")


def check_unpacked_size(size: float, limits: TableLimits) -> None:
    if size > (most := limits.max_upload_mb) * MB:
        raise Errors.upload_too_large(f"The file unpacks to more than {most:.10g} MB ({limits.size_setting}).")


def count_byte(byte: bytes, data: bytes) -> int:
    """How often a byte occurs in `data`. NumPy is several times as fast as bytes.count."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


def lines_of(chunk: bytes) -> list[str]:
    return chunk.decode().split("\n")[:-1]


@contextmanager
def reporting_archive_errors() -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Errors.broken_gzip(f"The gzip or zip file is damaged or cut short: {error}.") from None
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise Errors.broken_zip(f"The zip archive or Excel workbook cannot be opened: {error}.") from None


def zip_of_tables(file: IO[bytes]) -> zipfile.ZipFile | None:
    """The file as an archive, or None if it is no zip, or is a workbook."""
    file.seek(0)
    archive = zipfile.ZipFile(file) if file.read(4) in (b"PK\x03\x04", b"PK\x05\x06") else None
    file.seek(0)
    return (
        None if archive is None or any(name.startswith(("xl/", "mimetype")) for name in archive.namelist()) else archive
    )


def table_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    members = [
        member for member in archive.infolist() if not (member.is_dir() or is_bookkeeping(member.filename, True))
    ]
    if not 0 < len(members) <= MAX_PARTS:
        raise Errors.not_one_table(f"A zip must hold 1 to {MAX_PARTS} files, and this one holds {len(members):,}.")
    if any(member.flag_bits & 1 for member in members):
        raise Errors.broken_zip("The zip archive has a password. Send the table without one.")
    return members


@dataclass(frozen=True)
class PartFiles:
    parts: list[PartFile]
    opener: Callable[[PartFile], AbstractContextManager[IO[bytes]]]
    notices: list[Notice] = field(default_factory=list)
    columns: list[LakeColumn] | None = None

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
    members = archive.infolist() if archive else []
    files = [PartFile(name=member.filename, size=member.file_size, stamp=str(k)) for k, member in enumerate(members)]
    roots = lake_roots(file.name for file in files)
    usable = {member.filename for member in table_members(archive)} if archive and not roots else set()
    parts = [with_partition_values(file) for file in files if file.name in usable]
    if archive is None or (len(parts) == 1 and not parts[0].values):
        return PartFiles([PartFile(name="", size=upload.seek(0, 2))], lambda _: nullcontext(upload))

    @contextmanager
    def unpacked(part: PartFile) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            with reporting_archive_errors(), open_member(archive, members[int(part.stamp)]) as packed:
                shutil.copyfileobj(packed, file)
            file.seek(0)
            yield file

    if not roots:
        return PartFiles(parts, unpacked)
    if sum(file.size for file in files) > _MAX_LAKE_BYTES or any(member.flag_bits & 1 for member in members):
        raise Errors.broken_zip("The zip has a password, or unpacks to more than a zip may hold. Train with `path`.")
    tables = [file.name for file in files if file.name.endswith(".parquet") and not is_bookkeeping(file.name)]
    listing = current_snapshot(only_root(roots, tables), files, unpacked)
    return PartFiles(listing.parts, unpacked, columns=listing.columns)
