"""Every failure that a user can be told about. `code` is stable; `detail` names cause and remedy."""

from typing import Any


class ServiceError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than `args` holds, and joblib pickles errors between its processes.
        return type(self).__new__, (type(self), *self.args), vars(self)


class BadData(ServiceError, ValueError):
    """The file, the rows or the options cannot be used."""


class TooLarge(ServiceError):
    """A stated limit was passed."""


class NotFound(ServiceError):
    """No such model, version or job."""


class Conflict(ServiceError):
    """The request is sound, but not in the present state."""


class QueueFull(ServiceError):
    """Too many jobs are waiting."""


class Unavailable(ServiceError):
    """The database or the file store cannot be used."""


class Unsupported(ServiceError):
    """The body is packed in a way that cannot be read."""


class Unauthorized(ServiceError):
    """The API key is missing or wrong."""


class Forbidden(ServiceError):
    """The caller is not allowed to do this."""


def quoted(values: "list[str] | tuple[str, ...]", most: int = 8) -> str:
    """Some of a user's own words for a message, kept short."""
    shown = ", ".join(repr(value if len(value) <= 60 else value[:57] + "...") for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
