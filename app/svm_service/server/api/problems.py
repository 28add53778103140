"""Every failure as RFC 9457 problem JSON."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus

import structlog
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from svm_service import errors
from svm_service.errors.codes import Errors
from svm_service.schemas import About

MEDIA_TYPE = "application/problem+json"
STATUS = {
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.WrongMethod: 405,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Unsupported: 415,
    errors.BadData: 422,
    errors.QueueFull: 429,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "5"}}
_MAX_FAULTS = 5
_log = structlog.get_logger()


class Problem(About):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str


def respond(error: Exception, scope: Scope, headers: Mapping[str, str] | None = None) -> JSONResponse:
    refusal = _as_service_error(error)
    status = error.status_code if isinstance(error, HTTPException) else STATUS.get(type(refusal), 500)
    scope["error_code"] = refusal.code
    headers = {**_HEADERS.get(status, {}), **(getattr(error, "headers", None) or {}), **(headers or {})}
    if scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v2"):
        # The Open Inference Protocol has its own shape for errors.
        return JSONResponse({"error": refusal.detail}, 400 if status == 422 else status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, **vars(refusal))
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)


def invalid_options(error: ValidationError | RequestValidationError, known: Iterable[str] = ()) -> errors.ServiceError:
    faults: dict[str, str] = {}
    options: dict[str, str | None] = {}
    for fault in error.errors():
        path = [str(part)[:60] for part in fault["loc"]]
        name = path[1] if path[1:] and path[0] in ("query", "path", "header") else "".join(path[:1])
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = "not a known field" + (f"; the fields are {', '.join(known)}" if known else "")
        if isinstance(cause := fault.get("ctx", {}).get("error"), errors.ServiceError):
            options |= cause.options  # those of a conflict between several fields
        if name and len(faults) < _MAX_FAULTS:
            options.setdefault(name)
        # pydantic gives one error for each member of a union.
        faults[name] = f"{faults[name]}, or {message[0].lower()}{message[1:]}" if name in faults else message
    shown = [f"`{name}`: {message}." if name else f"{message}." for name, message in faults.items()]
    return Errors.invalid_option(" ".join(shown[:_MAX_FAULTS]), options=options)


def _as_service_error(error: Exception) -> errors.ServiceError:
    if isinstance(error, errors.ServiceError):
        return error
    if isinstance(error, RequestValidationError):
        return invalid_options(error)
    if isinstance(error, HTTPException):
        code = {404: Errors.not_found, 405: Errors.method_not_allowed}.get(error.status_code, Errors.invalid_body)
        return code(f"{error.detail}. /docs lists the routes and their methods.")
    if isinstance(error, OSError):
        return Errors.storage_unavailable(f"The server's disk cannot be used ({error.strerror}). Try again later.")
    _log.error("request failed", exc_info=error)
    return Errors.internal_error("The service failed unexpectedly. Its log has the cause.")
