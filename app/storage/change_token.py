"""Tells the other processes on this machine that something changed. Checking costs no system call."""

import mmap
import os
from pathlib import Path

_SIZE = 8


class ChangeToken:
    """Random bytes in a memory-mapped file. A reader compares them with those that it last saw."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        self.renew()
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), _SIZE, access=mmap.ACCESS_READ)

    def read(self) -> bytes:
        """The current token, which differs after every `renew`."""
        return self._memory[:]

    def renew(self) -> None:
        # Not through the mapping: there, a full disk kills the process instead of raising.
        with self._path.open("r+b", buffering=0) as file:
            file.write(os.urandom(_SIZE))
