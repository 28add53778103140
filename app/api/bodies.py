"""Reading request bodies within their limits: JSON, and tables with their options."""

import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeVar, cast

import numpy as np
import orjson
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive

from app.api.problems import invalid_options
from app.errors import BadData, TooLarge
from app.settings import MB, Settings

Options = TypeVar("Options", bound=BaseModel)
TABLE_TYPES = (b"multipart/form-data", b"text/csv", b"text/tab-separated-values", b"application/gzip")
_FORM_ALLOWANCE = 2**16  # for the boundaries and fields around a file
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], dtype=np.int8)


async def read_body(receive: Receive, declared: bytes | str | None, settings: Settings) -> bytes:
    """A JSON or tensor body. `declared` is its Content-Length."""
    chunks, size, most = [], 0, settings.max_json_mb * MB
    while int(declared or 0) <= most and size <= most:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(chunk := message.get("body", b""))
        size += len(chunk)
        if not message.get("more_body") and size <= most:
            return b"".join(chunks)
    raise TooLarge(
        "body_too_large",
        f"The body is larger than {settings.max_json_mb:g} MB (SVM_MAX_JSON_MB). Send fewer rows, or a CSV.",
    )


def parse_json(body: bytes, settings: Settings) -> Any:
    if len(body) > 1024 or body.count(b"[") + body.count(b"{") > settings.max_json_depth:
        _check_brackets(body, settings)
    try:
        return orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        if place := _first_non_finite(body):
            raise BadData("not_finite", f"{place} is NaN or infinite. Send a finite number.") from None
        raise BadData(
            "invalid_json",
            f"The body is not JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            "A table needs Content-Type: text/csv.",
        ) from None


def _check_brackets(body: bytes, settings: Settings) -> None:
    """Refuse JSON that nests too deeply or has far too many rows, before anything is built from it."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(body.translate(None, _NOT_STRUCTURE).replace(b'""', b""), dtype=np.uint8)
    outside = ~np.logical_xor.accumulate(marks == ord('"'))
    changes = _DEPTH_CHANGE[marks] * outside
    if np.cumsum(changes, dtype=np.int32).max(initial=0) > (most := settings.max_json_depth):
        raise TooLarge("json_too_deep", f"The JSON nests more than {most} levels deep (SVM_MAX_JSON_DEPTH).")
    # A tensor for each column brings a few brackets of its own.
    if np.count_nonzero(changes > 0) > (most := settings.max_batch_rows) + 4 * settings.max_columns:
        raise TooLarge("batch_too_large", f"The JSON has more than {most:,} rows (SVM_MAX_BATCH_ROWS). Send a CSV.")


def _first_non_finite(body: bytes) -> str | None:
    """Python's own parser accepts NaN and 1e999, so it can tell which field holds one."""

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


def validated(kind: type[Options], fields: Any) -> Options:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise invalid_options(error, kind.model_fields) from None


def as_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An empty field is one that was left blank; a repeated list of columns is one list."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields and name in ("features", "ignore", "categorical"):
            fields[name] = f"{fields[name]},{value}"
        elif value != "" and fields.setdefault(name, value) != value:
            raise BadData("invalid_option", f"`{name[:60]}` is given twice, with different values.")
    return fields


@asynccontextmanager
async def uploaded_table(
    request: Request, kind: type[Options], settings: Settings
) -> AsyncIterator[tuple[IO[bytes], Options]]:
    """The multipart `file`, or else the body itself, with options from the form and the query."""
    request = Request(request.scope, _within_upload_limit(request, settings))
    pairs: list[tuple[str, Any]] = [*request.query_params.multi_items()]
    upload: UploadFile | None = None
    try:
        content_type = request.headers.get("content-type", "").lower()
        if content_type.startswith("multipart/form-data"):
            parts = await _form_parts(request)
            upload = next((value for _, value in parts if isinstance(value, UploadFile)), None)
            if dict(parts).get("file") is not upload:
                raise _no_file()
            pairs += [(name, value) for name, value in parts if name != "file"]
        elif content_type.encode().startswith(TABLE_TYPES):
            upload = UploadFile(cast(Any, SpooledTemporaryFile(MB)), size=0)  # noqa: SIM115 - closed below
            async for chunk in request.stream():
                await upload.write(chunk)
            await upload.seek(0)
        if upload is None:
            raise _no_file()
        options = validated(kind, as_fields(pairs))
        if not upload.size:
            raise BadData("empty_file", "The file is empty. Send a table with one row for each example.")
        if upload.size > settings.max_upload_mb * MB:
            raise _upload_too_large(settings)
        yield upload.file, options
    finally:
        if upload is not None:
            await upload.close()


async def _form_parts(request: Request) -> list[tuple[str, Any]]:
    try:
        return (await request.form(max_files=1, max_fields=64)).multi_items()
    except HTTPException as error:
        raise BadData("invalid_form", f"The multipart body cannot be read: {error.detail}") from None


def _within_upload_limit(request: Request, settings: Settings) -> Receive:
    room = settings.max_upload_mb * MB + _FORM_ALLOWANCE
    if int(request.headers.get("content-length", 0)) > room:
        raise _upload_too_large(settings)

    async def receive() -> Message:
        nonlocal room
        message = await request.receive()
        if (room := room - len(message.get("body", b""))) < 0:
            raise _upload_too_large(settings)
        return message

    return receive


def _upload_too_large(settings: Settings) -> TooLarge:
    return TooLarge("upload_too_large", f"The file is larger than {settings.max_upload_mb:g} MB (SVM_MAX_UPLOAD_MB).")


def _no_file() -> BadData:
    return BadData(
        "missing_file",
        "Send the table as the multipart field `file` (curl -F file=@table.csv), or with Content-Type: text/csv.",
    )
