"""The Open Inference Protocol over REST, under /v2."""

from typing import Annotated, Any

import numpy as np
import orjson
from anyio import to_thread
from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import ValidationError

from app import __version__
from app.api import openapi, tensors
from app.api.bodies import parse_json, read_body
from app.api.context import Context, Service
from app.api.inputs import InferenceRequest, Tensor
from app.api.models import Name
from app.api.predict import is_quick
from app.errors import BadData, quoted
from app.model.machine import Floats
from app.schemas import Notice
from app.services import predictions
from app.services.models import Served

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
_OUTPUTS = [{"name": "label", "datatype": "BYTES", "shape": [-1]}, {"name": "score", "datatype": "FP64", "shape": [-1]}]
_LISTED_VERSIONS = 1000
_FLOWER = {"inputs": [{"name": "input", "shape": [1, 4], "datatype": "FP64", "data": [5.1, 3.5, 1.4, 0.2]}]}
_INFER: dict[str, Any] = {
    "openapi_extra": openapi.json_body(openapi.reference(InferenceRequest), flower=_FLOWER),
    "responses": {200: {"content": {"application/octet-stream": {}}}},
}
_place = "Row {}: ".format


async def _active(service: Service, name: Name) -> Served:
    return await service.models.get(name, None)


async def _pinned(service: Service, name: Name, version: int) -> Served:
    return await service.models.get(name, version)


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "svm-service", "version": __version__, "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
def server_ready(service: Service) -> dict[str, bool]:
    service.models.catch_up()
    return {"ready": True}


def _add_model_routes(path: str, choose: Any) -> None:
    """The protocol has each model route twice: with a version, and without."""

    @router.get(path)
    def model_metadata(service: Service, served: Annotated[Served, Depends(choose)]) -> dict[str, Any]:
        encoder, kinds = served.model.encoder, {"number": "FP64", "category": "BYTES"}
        inputs = [{"name": f.name, "datatype": kinds[f.type], "shape": [-1]} for f in encoder.features]
        if encoder.all_numbers:
            inputs = [{"name": "input", "datatype": "FP64", "shape": [-1, len(encoder.names)]}]
        versions = [
            str(v.version) for v in service.models.registry.list_versions(served.name, _LISTED_VERSIONS, 0).items
        ]
        return {
            "name": served.name,
            "versions": versions,
            "platform": "svm-service",
            "inputs": inputs,
            "outputs": _OUTPUTS,
        }

    @router.get(f"{path}/ready")
    async def model_ready(served: Annotated[Served, Depends(choose)]) -> dict[str, Any]:
        return {"name": served.name, "ready": True}

    @router.post(f"{path}/infer", **_INFER)
    async def infer(
        request: Request,
        service: Service,
        served: Annotated[Served, Depends(choose)],
        inference_header_content_length: Annotated[int | None, Header(ge=0)] = None,
    ) -> Response:
        """An all-number model takes one [-1, d] tensor; any model takes one tensor for each column."""
        body = await read_body(request.receive, request.headers.get("content-length"), service.settings)
        arguments = (service, served, body, inference_header_content_length or len(body))
        if is_quick(served, body):
            return _infer(*arguments)
        return await to_thread.run_sync(_infer, *arguments, limiter=service.big_batches)


_add_model_routes("/models/{name}", _active)
_add_model_routes("/models/{name}/versions/{version}", _pinned)


def _infer(service: Context, served: Served, body: bytes, json_length: int) -> Response:
    try:
        asked = InferenceRequest.model_validate(parse_json(body[:json_length], service.settings))
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadData("invalid_body", f"`{'.'.join(map(str, fault['loc'])) or 'body'}`: {fault['msg']}.") from None
    predictions.check_batch(max(tensor.shape[0] for tensor in asked.inputs), service.settings.max_batch_rows)
    raw, notices = _raw(served, asked.inputs, tensors.decode(asked.inputs, body[json_length:]))
    winners, scores = predictions.classify(served.model, raw)
    classes = served.model.facts.classes
    results: dict[str, Any] = {"label": [classes[w] for w in winners.tolist()], "score": scores}
    wanted = {output.name: output.parameters or {} for output in asked.outputs or ()} or {name: {} for name in results}
    if unknown := sorted(wanted.keys() - results.keys()):
        raise BadData("unknown_output", f"There is no output {quoted(unknown)}. The outputs are 'label' and 'score'.")
    as_bytes = (asked.parameters or {}).get("binary_data_output", False)
    outputs = [
        tensors.encode(name, results[name], bool(given.get("binary_data", as_bytes))) for name, given in wanted.items()
    ]
    reply: dict[str, Any] = {"model_name": served.name, "model_version": str(served.version)}
    reply["outputs"] = [tensor for tensor, _ in outputs]
    if asked.id is not None:
        reply["id"] = asked.id
    if notices:
        reply["parameters"] = {"warnings": " ".join(notice.message for notice in notices)}
    service.metrics.count_predictions(served.name, len(raw))
    head, binary = orjson.dumps(reply), b"".join(data for _, data in outputs)
    if not binary:
        return Response(head, media_type="application/json")
    return Response(head + binary, 200, {"Inference-Header-Content-Length": str(len(head))}, "application/octet-stream")


def _raw(served: Served, inputs: list[Tensor], values: list[Any]) -> tuple[Floats, list[Notice]]:
    reader, encoder = served.reader, served.model.encoder
    width, rows = len(encoder.names), inputs[0].shape[0]
    if len(inputs) == 1 and (encoder.all_numbers or inputs[0].shape[1:] == [width]):
        if len(values[0]) != rows * width:
            raise BadData("wrong_feature_count", f"The input has the shape {inputs[0].shape}, not [-1, {width}].")
        if encoder.all_numbers and isinstance(values[0], np.ndarray):
            return reader.from_matrix(values[0].astype(float).reshape(rows, width), _place)
        return reader.from_cells(_listed(values[0]), _place)
    if uneven := [t.name for t, column in zip(inputs, values, strict=True) if not len(column) == t.shape[0] == rows]:
        raise BadData(
            "invalid_tensor", f"Each column needs the shape [{rows}] or [{rows}, 1], unlike {quoted(uneven)}."
        )
    return reader.from_columns([_listed(values[at]) for at in reader.places_of([t.name for t in inputs])], _place)


def _listed(values: Any) -> list[Any]:
    listed: list[Any] = values.tolist() if isinstance(values, np.ndarray) else values
    return listed
