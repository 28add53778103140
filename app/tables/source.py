"""An uploaded file as text: unpacked, within its limits, and decoded."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, TextIO, cast

import numpy as np
from charset_normalizer import from_bytes

from app.errors import BadData, TooLarge
from app.settings import MB

_CHUNK = 4 * MB
_ENCODING_SAMPLE, _SCAN = 2**16, 2**18
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF",
}


class PlainFile(NamedTuple):
    path: str
    last_line: int  # that is not blank
    has_spaces: bool


class Source:
    def __init__(self, file: IO[bytes], encoding: str | None, max_mb: float) -> None:
        self._file = file
        self.size, sample = self._survey(max_mb)
        for signature, kind in _OTHER_FORMATS.items():
            if sample.startswith(signature):
                raise BadData("not_text", f"The file is {kind}, not a text table. Save it as CSV.")
        if encoding is None:
            match = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False).best()
            if match is None:
                raise _not_text()
            encoding = match.encoding.replace("_", "-")
        self.encoding = encoding

    def plain_file(self) -> PlainFile | None:
        """None unless this is a file on disk that pandas can read as it is."""
        path = getattr(self._file, "name", None)
        is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
        if not (isinstance(path, str) and is_utf8 and self._bytes() is self._file):
            return None
        breaks, has_spaces, tail = 0, False, b""
        while chunk := self._file.read(_SCAN):
            if b"\0" in chunk or (not chunk.isascii() and codecs.BOM_UTF8 in tail[-2:] + chunk[not tail :]):
                return None
            breaks += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
            has_spaces, tail = has_spaces or b" " in chunk, (tail + chunk[-64:])[-64:]
        return PlainFile(path, breaks + 1 - tail.count(b"\n", len(tail.rstrip())), has_spaces)

    def _bytes(self) -> IO[bytes]:
        self._file.seek(0)
        packed = self._file.read(2) == b"\x1f\x8b"
        self._file.seek(0)
        return cast(IO[bytes], gzip.GzipFile(fileobj=self._file, mode="rb")) if packed else self._file

    def _survey(self, max_mb: float) -> tuple[int, bytes]:
        """The unpacked size, and the part of the file that says most about its encoding."""
        stream, size, sample, unbroken = self._bytes(), 0, b"", 0
        try:
            while chunk := stream.read(_ENCODING_SAMPLE):
                if b"\0" not in chunk:
                    chunk += stream.readline(_CHUNK)  # so that no character is cut in two
                size += len(chunk)
                if size > max_mb * MB:
                    raise TooLarge(
                        "upload_too_large", f"The file unpacks to more than {max_mb:g} MB (SVM_MAX_UPLOAD_MB)."
                    )
                unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
                if unbroken > _CHUNK:
                    raise TooLarge(
                        "line_too_long", f"The file has a line of more than {_CHUNK // MB} MB. Is it a table?"
                    )
                if not sample or (sample.isascii() and b"\0" not in sample and not chunk.isascii()):
                    sample = chunk
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadData("broken_gzip", f"The gzip file is damaged or cut short: {error}.") from None
        return size, sample

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """The whole text from its start, with every line ending as a newline."""
        stream = io.TextIOWrapper(self._bytes(), encoding=self.encoding, errors="surrogateescape")
        try:
            yield stream
        except UnicodeError:
            raise BadData(
                "wrong_encoding", f"The file is not valid {self.encoding}. Give the right `encoding`."
            ) from None
        finally:
            if not stream.closed:
                stream.detach()  # the file is the caller's to close

    def check_text(self) -> None:
        """Find bad bytes now, for a caller that could not report them half way through."""
        with self.text() as stream:
            line = 1
            while text := stream.read(_ENCODING_SAMPLE):
                as_utf8(text, line, self.encoding)
                line += text.count("\n")


def _not_text() -> BadData:
    return BadData(
        "not_text", "The file is binary, or not in UTF-8, UTF-16 or Windows-1252. Send a CSV, or give its `encoding`."
    )


def as_utf8(text: str, first_line: int, encoding: str) -> bytes:
    """Some lines as UTF-8, or an error that names the line with a byte that is not text."""
    try:
        place = text.find("\0")
        if place < 0:
            return text.encode()
    except UnicodeEncodeError as error:
        place = error.start
    line = first_line + text.count("\n", 0, place)
    raise BadData(
        "not_text",
        f"Line {line} holds binary data, or text that is not {encoding}. Mend it, or give the right `encoding`.",
    )
