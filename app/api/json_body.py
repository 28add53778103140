"""Parsing a JSON body within its limits, with errors that give the line and column."""

import json
import math
from typing import Any

import orjson

from app.codes.errors import Errors
from app.services.large_json import LARGE, LargeJson, depths_of
from app.settings import Settings

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_MAX_REPARSED = 2**22  # bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def parse_json(body: bytes, settings: Settings) -> Any:
    """Parse a body. In a large one, long lists are returned as LongList and parsed lazily."""
    body = body.removeprefix(_BYTE_ORDER_MARK)
    if len(body) > LARGE:
        depths = depths_of(body)
        _check_depth(int(depths.max()), settings)
        return LargeJson(body, depths, lambda piece, start: _parse(piece, body, start)).value(0, len(body))
    if len(body) > 1024 or body.count(b"[") + body.count(b"{") > settings.max_json_depth:
        plain = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
        # Siblings are as deep as one of them alone, so a usual batch shrinks to a few brackets.
        brackets = plain.translate(None, _NOT_STRUCTURE).replace(b'""', b"").replace(b"][", b"").replace(b"}{", b"")
        if len(brackets) > settings.max_json_depth:
            _check_depth(int(depths_of(brackets).max()), settings)
    return _parse(body, body, 0)


def rows_with_constants(body: bytes) -> list[Any]:
    """The rows of a request that holds NaN or Infinity, each of which becomes a cell that no column takes."""
    if len(body) > _MAX_REPARSED or not (b"NaN" in body or b"Infinity" in body):
        return []
    try:
        fields = json.loads(body, parse_constant=lambda _: {"": None})
        rows = fields.get("instances") or [fields.get("features", fields)]
    except (ValueError, RecursionError, AttributeError):
        return []
    return rows if isinstance(rows, list) else []


def _check_depth(depth: int, settings: Settings) -> None:
    if depth > (max_depth := settings.max_json_depth):
        raise Errors.json_too_deep(f"The JSON nests more than {max_depth} levels deep (SVM_MAX_JSON_DEPTH).")


def _parse(piece: bytes, body: bytes, start: int) -> Any:
    """Parse one piece of the body. `start` is its byte offset, for error messages."""
    try:
        return orjson.loads(piece)
    except orjson.JSONDecodeError as error:
        at = start + len(error.doc[: error.pos].encode())
        place = _line_and_column(body, at)
        if len(piece) <= 2 * LARGE and (field := _first_non_finite(piece)):
            subject = field if piece is body else f"The number at {place}"
            raise Errors.not_finite(f"{subject} is NaN or infinite. Send a finite number.") from None
        detail = f"The body is not JSON: {error.msg} at {place}. A table needs Content-Type: text/csv."
        raise Errors.invalid_json(detail) from None


def _line_and_column(body: bytes, at: int) -> str:
    line = body.count(b"\n", 0, at) + 1
    column = at - body.rfind(b"\n", 0, at)
    return f"line {line}, column {column}"


def _first_non_finite(body: bytes) -> str | None:
    """The path of the first NaN or infinity, if any. Unlike orjson, Python's own parser accepts NaN and 1e999."""

    def search(value: Any, path: str) -> str | None:
        if isinstance(value, float):
            return None if math.isfinite(value) else f"`{path.removeprefix('.')[:200]}`"
        steps = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        found = (search(item, f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}") for key, item in steps)
        return next(filter(None, found), None)

    try:
        place = search(json.loads(body, parse_int=float), "")
    except (ValueError, RecursionError):
        return None
    return place and place.encode(errors="replace").decode()
