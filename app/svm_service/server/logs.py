"""Structured logs on standard error, and chores that repeat in a thread and log their failures."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import structlog

from svm_service.errors import Unavailable

_log = structlog.get_logger()


def configure(level: str) -> None:
    shared_processors: list[Any] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper(fmt="iso")]
    renderer: Any = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler()
    # Tracebacks go in as text: structured ones show local variables, which hold rows and API keys.
    steps: list[Any] = [formatter.remove_processors_meta, structlog.processors.format_exc_info, renderer]
    handler.setFormatter(formatter(foreign_pre_chain=shared_processors, processors=steps))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name, threshold in {"app": level.upper(), "uvicorn.error": level.upper(), "dbos": "WARNING"}.items():
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(threshold)
    logging.getLogger("uvicorn.access").handlers.clear()  # the gate logs requests, with their ids
    logging.getLogger("uvicorn.access").propagate = False
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *shared_processors, formatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("app"),
    )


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
