"""An object in a bucket as a file that can seek, which fetches little more than the bytes that are read."""

import io
from collections.abc import Callable
from typing import IO, Any

from app.settings import MB

_BLOCK = 8 * MB  # a byte costs the store half as much as in requests of 1 MB
_MAX_BLOCKS = 8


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
