"""Every failure as RFC 9457 problem JSON."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus

import structlog
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from app import errors

MEDIA_TYPE = "application/problem+json"
_STATUS = {
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Unsupported: 415,
    errors.BadData: 422,
    errors.QueueFull: 429,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "5"}}
_MOST_FAULTS = 5
_log = structlog.get_logger()


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str


def respond(error: Exception, scope: Scope, headers: Mapping[str, str] | None = None) -> JSONResponse:
    status, code, detail = _describe(error)
    scope["error_code"] = code
    headers = {**_HEADERS.get(status, {}), **(getattr(error, "headers", None) or {}), **(headers or {})}
    if scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v2"):
        # The Open Inference Protocol has its own shape for errors.
        return JSONResponse({"error": detail}, 400 if status == 422 else status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)


def invalid_options(error: ValidationError | RequestValidationError, known: Iterable[str] = ()) -> errors.BadData:
    faults: dict[str, str] = {}
    for fault in error.errors():
        path = [str(part)[:60] for part in fault["loc"]]
        name = path[1] if path[1:] and path[0] in ("query", "path", "header") else "".join(path[:1])
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = "not a known field" + (f"; the fields are {', '.join(known)}" if known else "")
        # A field of several types has a complaint for each.
        faults[name] = f"{faults[name]}, or {message[0].lower()}{message[1:]}" if name in faults else message
    shown = [f"`{name}`: {message}." if name else f"{message}." for name, message in faults.items()]
    return errors.BadData("invalid_option", " ".join(shown[:_MOST_FAULTS]))


def _describe(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, RequestValidationError):
        error = invalid_options(error)
    if isinstance(error, errors.ServiceError):
        return _STATUS.get(type(error), 500), error.code, error.detail
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        return status, status.name.lower(), f"{error.detail}. /docs lists the routes and their methods."
    if isinstance(error, OSError):
        return 503, "storage_unavailable", f"The server's disk cannot be used ({error.strerror}). Try again later."
    _log.error("request failed", exc_info=error)
    return 500, "internal_error", "The service failed unexpectedly. Its log has the cause."
