"""An object in a bucket as a file that can seek, which fetches only the bytes that are read."""

import io
from collections.abc import Callable
from typing import IO, Any

from app.settings import MB


class _Ranges(io.RawIOBase):
    def __init__(self, size: int, fetch: Callable[[int, int], Any]) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        if count:
            buffer[:count] = memoryview(self._fetch(self._position, self._position + count))
        self._position += count
        return count


def ranged_file(size: int, fetch: Callable[[int, int], Any]) -> IO[bytes]:
    """`fetch` gives the bytes from a start to an end."""
    return io.BufferedReader(_Ranges(size, fetch), MB)
