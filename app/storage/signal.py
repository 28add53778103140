"""Tells the other processes on this machine that something changed. Checking costs no system call."""

import mmap
import os
from pathlib import Path

_SIZE = 8


class Signal:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        self.send()
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), _SIZE, access=mmap.ACCESS_READ)

    def read(self) -> bytes:
        """A token that differs after every `send`."""
        return self._memory[:]

    def send(self) -> None:
        # Not through the mapping: there, a full disk kills the process instead of raising.
        with self._path.open("r+b", buffering=0) as file:
            file.write(os.urandom(_SIZE))
