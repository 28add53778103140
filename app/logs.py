"""Structured logs on standard error: JSON lines, or plain text on a terminal."""

import logging
import sys
from typing import Any

import structlog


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
