"""Chores that repeat in a thread for as long as their process runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from app.errors import Unavailable

_log = structlog.get_logger()


@contextmanager
def logging_failures(chore: str) -> Iterator[None]:
    """Log an exception instead of raising it, which would end the thread for good."""
    try:
        yield
    except Unavailable as error:
        _log.debug("a chore must wait for storage", chore=chore, cause=error.detail)
    except Exception:
        _log.exception("a chore failed, and will be tried again", chore=chore)


def repeat(chore: Callable[[], object], seconds: float, stopping: threading.Event) -> threading.Thread:
    """Start a thread that does the chore at once, and again after each pause, until `stopping` is set."""

    def loop() -> None:
        while not stopping.is_set():
            with logging_failures(chore.__qualname__):
                chore()
            stopping.wait(seconds)

    thread = threading.Thread(target=loop, name=chore.__qualname__, daemon=True)
    thread.start()
    return thread
