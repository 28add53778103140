"""The kinds of failure that a user can be told about. Their codes are declared in `codes.py`."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # also those that turn text around
_MAX_NAMES = 100
_LONGEST_NAME = 1000


Columns = Iterable[str]
Options = Iterable[str] | Mapping[str, str | None]  # by name, or with the value that is advised for each


class ServiceError(Exception):
    """`code` is stable, and `detail` names cause and remedy. `columns` and `options` are those that it is about."""

    def __init__(self, code: str, detail: str, columns: Columns = (), options: Options = ()) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.columns = listed_names(columns)
        self.options = advised_values(options)

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than `args` holds, and joblib pickles errors between its processes.
        return type(self).__new__, (type(self), *self.args), vars(self)


class BadData(ServiceError, ValueError):
    """The file, the rows or the options cannot be used."""


class TooLarge(ServiceError):
    """A stated limit was passed."""


class NotFound(ServiceError):
    """No such model, version or job."""


class WrongMethod(ServiceError):
    """The route exists, but not for this HTTP method."""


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


def listed_names(columns: Columns) -> list[str]:
    """Cut short, so that a request with very many or very long names cannot make a vast reply."""
    return [name[:_LONGEST_NAME] for name in islice(columns, _MAX_NAMES)]


def advised_values(options: Options) -> dict[str, str | None]:
    return dict(options) if isinstance(options, Mapping) else dict.fromkeys(options)


def quoted(values: "list[str] | tuple[str, ...]", most: int = 8) -> str:
    """Some of a user's own words for a message, kept short."""
    shown = ", ".join(repr(value if len(value) <= 60 else value[:57] + "...") for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def printable(text: str, keep: str = "") -> str:
    """With control characters escaped, but for those to `keep`, so that users' text cannot command a terminal."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else f"\\u{ord(found[0]):04x}", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: float) -> str:
    """Four digits, or all of a large number's whole ones."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def located(location: str, sentence: str) -> str:
    return f"{location}: {sentence}" if location else sentence


def in_sentence(location: str) -> str:
    """A location such as "Line 4 of 'May.csv'", for the middle of a sentence."""
    return location[:1].lower() + location[1:]
