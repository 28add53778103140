"""The limits on work that is done for one request: its memory, and whether anyone still waits for it."""

import math
from dataclasses import dataclass


class Abandoned(Exception):
    """The caller has left."""


@dataclass
class Leash:
    room: float = math.inf  # bytes, for a file that cannot be read piece by piece
    is_abandoned: bool = False

    def check(self) -> None:
        if self.is_abandoned:
            raise Abandoned
