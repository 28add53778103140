"""Zips, in which the parts of a table travel and are stored: packing them, and unpacking in bounded memory."""

import bz2
import io
import lzma
import os
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterable
from copy import copy
from typing import IO, Any

MAX_PARTS = 500
BYTES_PER_PART = 2**20  # opening a part takes about as long as reading so many bytes
USUAL_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_END_RECORD = struct.Struct("<4s6xH10x")  # of a zip with no comment: its signature, and its number of files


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


def further_parts(file: IO[bytes]) -> int:
    """How many files a zip has beyond its first, at a glance. A workbook's count too."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _END_RECORD.size))
    signature, count = _END_RECORD.unpack(file.read().rjust(_END_RECORD.size))
    file.seek(0)
    return max(count - 1, 0) if signature == b"PK\x05\x06" else 0


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """zipfile unpacks all that it has read of bzip2 or LZMA at once, and a few bytes of those can hold gigabytes."""
    if member.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        return archive.open(member)
    return io.BufferedReader(_Unpacking(archive, member))


class _Unpacking(io.RawIOBase):
    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self._member = member
        self._left = member.file_size
        self._crc = 0
        as_stored = copy(member)
        as_stored.compress_type, as_stored.file_size = zipfile.ZIP_STORED, member.compress_size
        del as_stored.CRC  # which is that of the unpacked bytes
        self._packed = archive.open(as_stored)
        self._decompressor: bz2.BZ2Decompressor | lzma.LZMADecompressor = bz2.BZ2Decompressor()
        self._header = b""
        if member.compress_type == zipfile.ZIP_LZMA:
            # After four bytes of the zip's own come the five that begin an .lzma file, whose size may be left open.
            self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=2**28)
            self._header = self._packed.read(9)[4:] + b"\xff" * 8

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        found = b""
        while self._left and not found:
            needs_input = self._decompressor.needs_input
            packed, self._header = self._header + self._packed.read(2**16 * needs_input), b""
            try:
                found = self._decompressor.decompress(packed, min(len(buffer), self._left))
            except (OSError, EOFError, lzma.LZMAError) as error:
                raise zipfile.BadZipFile(error) from None
            self._left -= len(found)
            self._crc = zlib.crc32(found, self._crc)
            if (needs_input and not (packed or found)) or (not self._left and self._crc != self._member.CRC):
                raise zipfile.BadZipFile(f"{self._member.filename!r} is damaged or cut short")
        buffer[: len(found)] = found
        return len(found)
