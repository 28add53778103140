"""Stopping a request's work when its caller leaves."""

from dataclasses import dataclass


class Cancelled(Exception):
    """The caller has left."""


@dataclass
class Cancellation:
    """Set by whoever watches the connection, and checked by the work between its steps."""

    is_cancelled: bool = False

    def check(self) -> None:
        if self.is_cancelled:
            raise Cancelled
