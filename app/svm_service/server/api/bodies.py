"""Reading request bodies within their limits: JSON, and tables with their options."""

import json
import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from io import BytesIO
from itertools import accumulate
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, Generic, NamedTuple, TypeVar, cast
from urllib.parse import parse_qsl

import orjson
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive

from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.schemas.options import LIST_FIELDS
from svm_service.scoring.served import SECONDS_PER_COPIED_BYTE
from svm_service.server.api.openapi import PARQUET, XLSX
from svm_service.server.api.problems import invalid_options
from svm_service.server.settings import Settings
from svm_service.tables.archives import MAX_PARTS, pack

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_MAX_REPARSED = 2**22  # bytes
_MAX_CONTAINERS = 1_000_000
_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
OptionsT = TypeVar("OptionsT", bound=BaseModel)
TABLE_TYPES = (
    b"multipart/form-data", b"text/csv", b"text/tab-separated-values", b"application/gzip", b"application/zip",
    b"application/x-ndjson", b"application/jsonl", b"application/x-parquet", XLSX.encode(), PARQUET.encode(),
)  # fmt: skip
_FORM_ALLOWANCE = 2**17  # for the boundaries and fields around a file


def parse_json(body: bytes, settings: Settings) -> Any:
    body = body.removeprefix(_BYTE_ORDER_MARK)
    if len(body) > 16_384 or body.count(b"[") + body.count(b"{") > settings.max_json_depth:
        _check_brackets(body, settings)
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if len(body) <= _MAX_REPARSED and (field := _first_non_finite(body)):
            raise Errors.not_finite(f"{field} is NaN or infinite. Send a finite number.") from None
        place = f"line {error.lineno}, column {error.colno}"
        if error.doc.startswith(("NaN", "Infinity", "-Infinity"), error.pos):
            raise Errors.not_finite(f"The number at {place} is NaN or infinite. Send a finite number.") from None
        detail = f"The body is not JSON: {error.msg} at {place}. A table needs Content-Type: text/csv."
        raise Errors.invalid_json(detail) from None


def _check_brackets(body: bytes, settings: Settings) -> None:
    """Before parsing, because an empty list takes 20 times the memory of its text."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    brackets = re.sub(rb'"[^"]*"', b"", plain.translate(_SQUARE_BRACKETS, _NOT_STRUCTURE).replace(b'""', b""))
    if brackets.count(b"[") > (most := max(_MAX_CONTAINERS, 2 * settings.max_batch_rows)):
        raise Errors.batch_too_large(f"The JSON has over {most:,} lists and objects. Send fewer rows, or a CSV.")
    # Siblings are as deep as one of them alone, so a usual batch shrinks to a few brackets.
    depths = accumulate(1 if bracket == ord("[") else -1 for bracket in brackets.replace(b"][", b"")[: 2 * most])
    if any(depth > settings.max_json_depth for depth in depths):
        raise Errors.json_too_deep(
            f"The JSON nests more than {settings.max_json_depth} levels deep (SVM_MAX_JSON_DEPTH)."
        )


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


async def read_body(receive: Receive, declared: bytes | str | None, settings: Settings) -> bytes:
    """A JSON or tensor body. `declared` is its Content-Length."""
    chunks = []
    size = 0
    most = settings.max_json_mb * MB
    while int(declared or 0) <= most and size <= most:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(chunk := message.get("body", b""))
        size += len(chunk)
        if not message.get("more_body") and size <= most:
            return b"".join(chunks)
    raise Errors.body_too_large(
        f"The body is larger than {settings.max_json_mb:g} MB (SVM_MAX_JSON_MB). Send fewer rows, or a CSV."
    )


def validated(kind: type[OptionsT], fields: Any) -> OptionsT:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise invalid_options(error, kind.model_fields) from None


def as_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An empty field is one that was left blank; a repeated list of columns is one list."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields and name in LIST_FIELDS:
            fields[name] = f"{fields[name]},{value}"
        elif value != "" and fields.setdefault(name, value) != value:
            raise Errors.invalid_option(f"`{name[:60]}` is given twice, with different values.", options=[name[:60]])
    return fields


class Upload(NamedTuple, Generic[OptionsT]):
    file: IO[bytes]
    options: OptionsT
    test_file: IO[bytes] | None
    name: str | None


@asynccontextmanager
async def uploaded_table(
    request: Request, kind: type[OptionsT], settings: Settings, takes_test_file: bool = False, is_optional: bool = False
) -> AsyncIterator[Upload[OptionsT]]:
    """The multipart `file`, or else the body itself, with options from the form and the query.

    A field that is sent several times holds the parts of one table, which become one zip.
    """
    names = ("file", "test_file") if takes_test_file else ("file",)
    request = Request(request.scope, _within_upload_limit(request, settings, len(names)))
    pairs: list[tuple[str, Any]] = [*request.query_params.multi_items()]
    files: list[tuple[str, UploadFile]] = []
    try:
        content_type = request.headers.get("content-type", "").lower()
        if content_type.startswith("multipart/form-data"):
            parts = await _form_parts(request, MAX_PARTS + 1)
            files = [(name, value) for name, value in parts if isinstance(value, UploadFile)]
            pairs += [(name, value) for name, value in parts if not isinstance(value, UploadFile)]
        elif (takes_test_file or is_optional) and content_type.startswith("application/x-www-form-urlencoded"):
            pairs += parse_qsl(
                (await read_body(request.receive, None, settings))[:_FORM_ALLOWANCE].decode(errors="replace")
            )
        elif content_type.encode().startswith(TABLE_TYPES):
            files = [("file", UploadFile(cast(Any, SpooledTemporaryFile(MB)), size=0))]  # noqa: SIM115 - closed below
            async for chunk in request.stream():
                await files[0][1].write(chunk)
            await files[0][1].seek(0)
        elif is_optional and await read_body(request.receive, None, settings) not in (b"", b"{}"):
            raise _no_file("file")  # or rows that were sent in another way would be passed over
        by_name = {name: [upload for field, upload in files if field == name] for name, _ in files}
        has_path = takes_test_file and any(name == "path" and value for name, value in pairs)
        if has_path and any(upload.size for upload in by_name.pop("file", ())):
            raise Errors.invalid_option("Give `file` or `path`, not both.", options=["file", "path"])
        if not (has_path or is_optional or "file" in by_name) or not by_name.keys() <= {*names}:
            raise _no_file("file")
        fields = as_fields(pairs)
        for name in fields.keys() & {*names}:
            raise _no_file(name)
        options = validated(kind, fields)
        tables: dict[str, BinaryIO] = {"file": BytesIO()}  # it stays empty with `path`, or if it is optional
        for name, uploads in by_name.items():
            if not (size := sum(upload.size or 0 for upload in uploads)):
                raise Errors.empty_file(
                    f"The {name} is empty. Check that it was saved, and send it again.", options=[name]
                )
            if size > settings.max_upload_mb * MB:
                raise _upload_too_large(settings)
            tables[name] = uploads[0].file
            if len(uploads) > 1:
                tables[name] = cast(Any, SpooledTemporaryFile(MB))  # noqa: SIM115 - closed below
                files.append((name, UploadFile(tables[name])))
                packing = partial(pack, [(_name_of(upload), upload.file) for upload in uploads], tables[name])
                await request.app.state.context.threads.run(packing, SECONDS_PER_COPIED_BYTE * size)
        file_name = ", ".join(filter(None, map(_name_of, by_name.get("file", ()))))
        yield Upload(tables["file"], options, tables.get("test_file"), file_name[:255] or None)
    finally:
        for _, upload in files:
            await upload.close()


def _name_of(upload: UploadFile) -> str:
    return "".join(filter(str.isprintable, re.split(r"[/\\]", upload.filename or "")[-1]))[:255]


async def _form_parts(request: Request, files: int) -> list[tuple[str, Any]]:
    try:
        return (await request.form(max_files=files, max_fields=128)).multi_items()
    except HTTPException as error:
        raise Errors.invalid_form(f"The multipart body cannot be read: {error.detail}") from None


def _within_upload_limit(request: Request, settings: Settings, files: int) -> Receive:
    room = files * settings.max_upload_mb * MB + _FORM_ALLOWANCE
    if int(request.headers.get("content-length", 0)) > room:
        raise _upload_too_large(settings)

    async def receive() -> Message:
        nonlocal room
        message = await request.receive()
        if (room := room - len(message.get("body", b""))) < 0:
            raise _upload_too_large(settings)
        return message

    return receive


def _upload_too_large(settings: Settings) -> ServiceError:
    return Errors.upload_too_large(f"The file is larger than {settings.max_upload_mb:g} MB (SVM_MAX_UPLOAD_MB).")


def _no_file(name: str) -> ServiceError:
    as_body = ", or with Content-Type: text/csv" * (name == "file")
    return Errors.missing_file(
        f"Send the table as the multipart field `{name}` (curl -F {name}=@table.csv){as_body}.", options=[name]
    )
