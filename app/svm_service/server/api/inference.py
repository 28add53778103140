"""The Open Inference Protocol over REST, under /v2."""

import math
import struct
import sys
from functools import partial
from typing import Annotated, Any
from urllib.parse import parse_qsl

import numpy as np
import orjson
from fastapi import APIRouter, Depends, Header, Response
from numpy.typing import NDArray
from pydantic import ValidationError
from starlette.types import Receive

from svm_service import __version__
from svm_service.cells.batch import Batch, ListBatch, NumberBatch
from svm_service.cells.levels import truth_of
from svm_service.errors import BadData, ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import unused_notice
from svm_service.features.encoder import InputWarnings, Rows
from svm_service.limits import Cancellation
from svm_service.schemas import Notice
from svm_service.schemas.options import VersionChoice, VersionRef
from svm_service.scoring import predictions
from svm_service.scoring.any_model import for_rows
from svm_service.scoring.replies import AnswerWarnings, joined_labels
from svm_service.scoring.row_reader import refuse_errors
from svm_service.scoring.served import ServedModel
from svm_service.server.api import openapi
from svm_service.server.api.admission import AdmittedRoute, lookup
from svm_service.server.api.bodies import parse_json, read_body
from svm_service.server.api.context import Context, ContextDep
from svm_service.server.api.inputs import InferenceRequest, Tensor
from svm_service.server.api.models import Name
from svm_service.server.api.predict import INLINE_SECONDS, NEVER_CANCELLED
from svm_service.server.services.shadow import BatchRequest
from svm_service.tasks.answers import Answers
from svm_service.tasks.metrics import joined

_NUMBER_TYPES = {"BOOL": "?"} | {
    f"{name}{8 * size}": f"<{letter}{size}"
    for name, letter, sizes in (("FP", "f", (2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("UINT", "u", (1, 2, 4, 8)))
    for size in sizes
}
router = APIRouter(route_class=AdmittedRoute, prefix="/v2", tags=["Open Inference Protocol"])
Headers = list[tuple[bytes, bytes]]
_MAX_LISTED_VERSIONS = 1000
_CELLS_AT_ONCE = 2**17
_EXAMPLE_REQUEST = {"inputs": [{"name": "input", "shape": [1, 4], "datatype": "FP64", "data": [5.1, 3.5, 1.4, 0.2]}]}
_INFER: dict[str, Any] = {
    "openapi_extra": openapi.json_body(openapi.reference(InferenceRequest), flower=_EXAMPLE_REQUEST),
    "responses": {200: {"content": {"application/octet-stream": {}}}},
}
_OUTPUT_TYPES = {"label": "BYTES", "labels": "BYTES", "sure": "BOOL"}
_JSON_LENGTH_HEADER = b"inference-header-content-length"


def decode(tensors: list[Tensor], binary: bytes) -> list[NDArray[Any] | list[Any]]:
    """Each tensor's values, flattened. Binary tensors take their bytes from `binary`, in order."""
    decoded = []
    at = 0
    for tensor in tensors:
        if tensor.datatype != "BYTES" and tensor.datatype not in _NUMBER_TYPES:
            raise _bad(tensor, f"has the unknown datatype {quoted([tensor.datatype])}")
        size = (tensor.parameters or {}).get("binary_data_size")
        values: NDArray[Any] | list[Any]
        if size is None:
            values = _from_json(tensor)
        elif type(size) is int and 0 <= size <= len(binary) - at:
            values = _from_bytes(tensor, binary[at : at + size])
            at = at + size
        else:
            raise _bad(tensor, f"has a binary_data_size that does not fit the {len(binary) - at} bytes left")
        if len(values) != math.prod(tensor.shape):
            raise _bad(tensor, f"has {len(values)} values, which do not fill the shape {tensor.shape}")
        decoded.append(values)
    if at != len(binary):
        raise Errors.invalid_tensor(f"The body ends with {len(binary) - at} bytes that belong to no input.")
    return decoded


def _from_json(tensor: Tensor) -> list[Any]:
    data = tensor.data
    if not isinstance(data, list | None):
        raise _bad(tensor, "needs a list as its data")
    if data and type(data[0]) is list and all(type(row) is list and len(row) == tensor.shape[-1] for row in data):
        return [value for row in data for value in row]
    return data or []


def _from_bytes(tensor: Tensor, data: bytes) -> NDArray[Any] | list[str]:
    try:
        if tensor.datatype != "BYTES":
            return np.frombuffer(data, _NUMBER_TYPES[tensor.datatype])
        texts: list[str] = []
        at = 0
        while at < len(data) and len(texts) <= math.prod(tensor.shape):
            (length,) = struct.unpack_from("<I", data, at)
            texts.append(sys.intern(struct.unpack_from(f"{length}s", data, at + 4)[0].decode()))
            at += 4 + length
    except (ValueError, struct.error):
        raise _bad(tensor, f"holds bytes that are not {tensor.datatype} values") from None
    return texts


def encode(name: str, values: Any, as_bytes: bool) -> tuple[dict[str, Any], bytes]:
    """An output tensor's JSON, and with `as_bytes` its binary data, which goes after the reply's JSON."""
    is_text = isinstance(values[0], str)
    datatype = "BYTES" if is_text else "BOOL" if isinstance(values[0], np.bool_) else "FP64"
    tensor = {"name": name, "datatype": datatype, "shape": [len(values)]}
    if not as_bytes:
        return tensor | {"data": values}, b""
    if is_text:
        packed = {text: struct.pack("<I", len(text.encode())) + text.encode() for text in set(values)}
        data = b"".join(map(packed.__getitem__, values))
    else:
        data = np.asarray(values, dtype=_NUMBER_TYPES[datatype]).tobytes()
    return tensor | {"parameters": {"binary_data_size": len(data)}}, data


def _bad(tensor: Tensor, fault: str) -> ServiceError:
    return Errors.invalid_tensor(f"The input {quoted([tensor.name])} {fault}.")


async def _active(context: ContextDep, name: Name) -> ServedModel:
    return await context.models.get(name, None)


async def _pinned(context: ContextDep, name: Name, version: VersionChoice) -> ServedModel:
    return await context.models.get(name, version)


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "svm-service", "version": __version__, "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
@lookup
def server_ready(context: ContextDep) -> dict[str, bool]:
    context.models.registry.ping()
    return {"ready": True}


def _add_model_routes(path: str, get_model: Any) -> None:
    """Register the model routes under `path`. The protocol has each twice: with a version, and without."""

    @router.get(path)
    @lookup
    def model_metadata(context: ContextDep, served: Annotated[ServedModel, Depends(get_model)]) -> dict[str, Any]:
        encoder = served.model.encoder
        inputs = [
            _tensor_metadata(feature.name, "BYTES" if feature.is_textual else "FP64") for feature in encoder.features
        ]
        if encoder.takes_matrix:
            inputs = [{"name": "input", "datatype": "FP64", "shape": [-1, encoder.width]}]
        versions = [
            str(v.version) for v in context.models.registry.list_versions(served.name, _MAX_LISTED_VERSIONS, 0).items
        ]
        return {
            "name": served.name,
            "versions": versions,
            "platform": "svm-service",
            "inputs": inputs,
            "outputs": [_tensor_metadata(name, _OUTPUT_TYPES.get(name, "FP64")) for name in served.model.task.fields],
        }

    @router.get(f"{path}/ready")
    async def model_ready(served: Annotated[ServedModel, Depends(get_model)]) -> dict[str, Any]:
        return {"name": served.name, "ready": True}

    @router.post(f"{path}/infer", **_INFER)
    async def infer(
        served: Annotated[ServedModel, Depends(get_model)],
        inference_header_content_length: Annotated[int | None, Header(ge=0)] = None,
    ) -> Response:
        """An all-number model takes one [-1, d] tensor; any model takes one tensor for each column."""
        # The gate answers well-formed requests. This route exists for OpenAPI, and to reject malformed ones.
        raise Errors.invalid_option("The version and Inference-Header-Content-Length must be plain numbers.")


_add_model_routes("/models/{name}", _active)

_add_model_routes("/models/{name}/versions/{version}", _pinned)


def _tensor_metadata(name: str, datatype: str) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1]}


async def answer(
    context: Context, name: str, version: VersionRef, query: bytes, receive: Receive, headers: dict[bytes, bytes]
) -> tuple[list[bytes], Headers | None]:
    """The reply, and its headers if it is not plain JSON. The gate calls this directly."""
    served = for_rows(context.models.in_memory(name, version) or await context.models.get_any(name, version))
    body = await read_body(receive, headers.get(b"content-length"), context.settings)
    json_length = headers.get(_JSON_LENGTH_HEADER, b"0")
    if not json_length.isdigit() or len(json_length) > 18:
        raise Errors.invalid_option("Inference-Header-Content-Length must be a number of bytes.")
    arguments = (context, served, query, body, int(json_length) or len(body))
    seconds = served.costs.seconds(len(body), predictions.PLAIN)
    if seconds < INLINE_SECONDS:
        return _infer(*arguments, NEVER_CANCELLED)
    return await context.threads.run_cancellable(partial(_infer, *arguments), seconds, receive)


def _infer(
    context: Context, served: ServedModel, query: bytes, body: bytes, json_length: int, cancellation: Cancellation
) -> tuple[list[bytes], Headers | None]:
    request = _parse_request(parse_json(body[:json_length], context.settings))
    count = max(tensor.shape[0] for tensor in request.inputs)
    predictions.check_batch(count, context.settings.max_batch_rows)
    names = served.model.task.fields
    wanted = {output.name: output.parameters or {} for output in request.outputs or ()} or {name: {} for name in names}
    if unknown := sorted(wanted.keys() - names):
        raise Errors.unknown_output(f"There is no output {quoted(unknown)}. The outputs are {quoted(names)}.")
    asked = dict(parse_qsl(query.decode(errors="replace"))) if query else {}
    is_what_if = truth_of(str(asked.pop("record", (request.parameters or {}).get("record", True)))) is False
    values = decode(request.inputs, body[json_length:])
    results, notices = _results(context, not is_what_if, served, request.inputs, values, cancellation)
    if asked:
        notices.append(unused_notice([name[:60] for name in asked][:10], "this route takes only `record`"))
    as_bytes = (request.parameters or {}).get("binary_data_output", False)
    outputs = [encode(name, results[name], bool(given.get("binary_data", as_bytes))) for name, given in wanted.items()]
    reply: dict[str, Any] = {"model_name": served.name, "model_version": str(served.version)}
    reply["outputs"] = [tensor for tensor, _ in outputs]
    if request.id is not None:
        reply["id"] = request.id
    if notices:
        reply["parameters"] = {"warnings": " ".join(notice.message for notice in notices)}
    context.metrics.count_predictions(served.name, count)
    head = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
    if binary := b"".join(data for _, data in outputs):
        return [head, binary], [
            (b"content-type", b"application/octet-stream"),
            (_JSON_LENGTH_HEADER, b"%d" % len(head)),
        ]
    return [head], None


def _parse_request(fields: Any) -> InferenceRequest:
    try:
        return InferenceRequest.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Errors.invalid_body(f"`{'.'.join(map(str, fault['loc'])) or 'body'}`: {fault['msg']}.") from None


def _results(
    context: Context,
    is_recorded: bool,
    served: ServedModel,
    inputs: list[Tensor],
    values: list[Any],
    cancellation: Cancellation,
) -> tuple[dict[str, Any], list[Notice]]:
    recorder = context.recorder if is_recorded else None
    model = served.model
    encoder = model.encoder
    width = len(encoder.inputs)
    count = inputs[0].shape[0]
    is_matrix = len(inputs) == 1 and (encoder.takes_matrix or inputs[0].shape[1:] == [width])
    if is_matrix:
        if len(values[0]) != count * width:
            raise Errors.wrong_feature_count(f"The input has the shape {inputs[0].shape}, not [-1, {width}].")
        if count == 1 and served.one_row and (quick := served.one_row.answer(_as_list(values[0]))):
            if recorder:
                recorder.record_row(served, _as_list(values[0]), None)
            if recorder and served.shadow:
                row = ListBatch(_as_list(values[0]), width, str)
                context.shadow.offer(served, BatchRequest(encoder.inputs, row, None), width)
            return {name: [value] for name, value in quick.items()}, []
    elif uneven := [t.name for t, column in zip(inputs, values, strict=True) if not len(column) == t.shape[0] == count]:
        detail = f"Each column needs the shape [{count}] or [{count}, 1], unlike {quoted(uneven)}."
        raise Errors.invalid_tensor(detail, columns=uneven)
    else:
        try:
            values = [values[at or 0] for at in served.reader.places_of([tensor.name for tensor in inputs])]
        except BadData as error:
            if recorder:
                recorder.record_failures(served, [error.columns] * count)
            raise
    input_warnings = InputWarnings(encoder)
    parts: list[Answers] = []
    chunks: list[tuple[Batch, Rows]] = []
    step = max(1, _CELLS_AT_ONCE // width)
    for at in range(0, count, step):
        cancellation.check()
        location = partial(_location, at)
        if is_matrix:
            cells = values[0][at * width : (at + step) * width]
        else:
            cells = [
                cell
                for row in zip(*(_as_list(column[at : at + step]) for column in values), strict=True)
                for cell in row
            ]
        is_numbers = isinstance(cells, np.ndarray) and cells.dtype != object and encoder.takes_matrix
        batch: Batch = (
            NumberBatch(cells.astype(float).reshape(-1, width), location)
            if is_numbers
            else ListBatch(_as_list(cells), width, location)
        )
        rows = served.reader.read_batch(batch, input_warnings)
        if recorder:
            recorder.record_failures(served, list(map(rows.failed_columns, rows.errors)))
        refuse_errors(rows, location)
        parts.append(joined(list(predictions.checked_answers(model, rows, predictions.PLAIN))))
        chunks.append((batch, rows))
    if recorder:  # only now, because a request that is refused was never answered
        for (batch, rows), answers in zip(chunks, parts, strict=True):
            recorder.record(served, rows, answers, None)
            if served.shadow:
                context.shadow.offer(served, BatchRequest(encoder.inputs, batch, None), rows.size)
    results: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in model.task.fields}
    if "label" in results:
        results["label"] = np.array(model.task.labels, dtype=object)[results["label"]].tolist()
    if "labels" in results:
        results["labels"] = joined_labels(model, results["labels"])
    answer_warnings = AnswerWarnings(model.task, partial(_location, 0))
    answer_warnings.add(results)
    return results, input_warnings.notices() + answer_warnings.notices()


def _location(first: int, row: int) -> str:
    return f"Row {first + row}"


def _as_list(values: Any) -> list[Any]:
    listed: list[Any] = values.tolist() if isinstance(values, np.ndarray) else values
    return listed
