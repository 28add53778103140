"""The OpenAPI description of bodies that routes read for themselves, and of the errors."""

from collections.abc import Collection
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from svm_service.server.api import problems
from svm_service.server.api.inputs import (
    Batch,
    Feedback,
    InferenceRequest,
    IrisFeatures,
    KeyRequest,
    Promotion,
    ThresholdChange,
    Vector,
)

_SCHEMAS = "#/components/schemas/"
_FILE = {
    "type": "string",
    "format": "binary",
    "description": "A table in any format that can be read. Send several as parts of one.",
}
_MODEL_FILE = _FILE | {"description": "A file from GET /models/{name}/export?format=model."}
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PARQUET = "application/vnd.apache.parquet"


def reference(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": _SCHEMAS + model.__name__}


def json_body(schema: dict[str, Any], **examples: Any) -> dict[str, Any]:
    shown = {name: {"value": value} for name, value in examples.items()}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema, "examples": shown}}}}


def table_body(
    options: type[BaseModel],
    query: Collection[str] = (),
    files: Collection[str] = ("file",),
    is_optional: bool = False,
    **other_content: Any,
) -> dict[str, Any]:
    """An uploaded table. Options are shown in the query if named in `query`, and otherwise in the form."""
    fields = options.model_json_schema()["properties"]
    for field in fields.values():
        # A form has no null, and the docs page fills a field that has no example with the word "string".
        if {"type": "null"} in field.get("anyOf", ()):
            field |= field.pop("anyOf")[0] | {"examples": [""]}
            del field["default"]
    form = dict.fromkeys(files, _FILE) | _without_defaults(
        {name: field for name, field in fields.items() if name not in query}
    )
    schema = {
        "type": "object",
        "properties": form,
        "required": ["file"] * ("path" not in fields and not is_optional),
        "additionalProperties": False,
    }
    content = other_content | {"multipart/form-data": {"schema": schema}, "text/csv": {"schema": {"type": "string"}}}
    parameters = [
        {"name": name, "in": "query", "description": field.pop("description"), "schema": field}
        for name, field in fields.items()
        if name in query
    ]
    return {"requestBody": {"required": not is_optional, "content": content}, "parameters": parameters}


def model_file_body(options: type[BaseModel], query: Collection[str]) -> dict[str, Any]:
    body = table_body(options, query)
    content = body["requestBody"]["content"]
    del content["text/csv"]
    content["multipart/form-data"]["schema"]["properties"]["file"] = _MODEL_FILE
    return body


def _without_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """Client generators take a field that has a default for one that is always there, and so demand it."""
    for field in fields.values():
        if (default := field.pop("default", None)) is not None:
            field["examples"] = [default]
            field["description"] = f"{field.get('description', '')} Default: {str(default).lower()}.".lstrip()
    return fields


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    models: list[type[BaseModel]] = [
        IrisFeatures,
        Vector,
        Batch,
        Promotion,
        KeyRequest,
        ThresholdChange,
        Feedback,
        InferenceRequest,
        problems.Problem,
    ]
    _, extra = models_json_schema([(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}")
    for schema in extra["$defs"].values():
        _without_defaults(schema["properties"])
    components = document["components"]
    components["schemas"] |= extra["$defs"]
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"key": []}]
    plain_error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    for path, operations in document["paths"].items():
        content = {problems.MEDIA_TYPE: {"schema": reference(problems.Problem)}}
        if path.startswith("/v2"):
            content = {"application/json": {"schema": plain_error}}  # type: ignore[dict-item]
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {"description": "The request cannot be met.", "content": content}
            operation["responses"]["503"] = {"description": "Storage is unavailable or damaged.", "content": content}
    return document
