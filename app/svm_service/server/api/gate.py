"""The ASGI middleware for every request: request id, access check, error replies, metrics and logging.

JSON /predict and /v2 inference are answered from here, because FastAPI's routing costs more than they do.
"""

import asyncio
import itertools
import re
import secrets
import time
import zlib
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import cast

import structlog
from starlette.datastructures import State
from starlette.requests import ClientDisconnect
from starlette.routing import Match, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors
from svm_service.limits import Cancelled
from svm_service.schemas.options import ACTIVE, version_ref
from svm_service.server.api import inference, problems
from svm_service.server.api.access import check_allowed
from svm_service.server.api.bodies import TABLE_TYPES
from svm_service.server.api.context import Context
from svm_service.server.api.predict import answer_json
from svm_service.server.settings import Settings

_CHUNK_BYTES = 2**18
_GZIP_OR_ZLIB = 47  # zlib's wbits: detect either header, and allow the largest window
_VALID_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_ORIGIN = re.compile(rb"^https?://[^/]*/+")
_INFER = re.compile(r"/v2/models/([^/]+)(?:/versions/([0-9]{1,18}|[A-Za-z][A-Za-z0-9_-]{0,63}))?/infer")
_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE"}
_PROBE_ROUTES = {"/health", "/ready", "/metrics", "/v2/health/live", "/v2/health/ready"}
_JSON = (b"content-type", b"application/json")
_NO_SNIFFING = (b"x-content-type-options", b"nosniff")
_MAX_JOINED_BYTES = 2**20  # bytes; a larger reply is sent in parts, to avoid copying it
_MAX_PREDICTION_LOGS_PER_SECOND = 10  # a log line costs more than a prediction
_log = structlog.get_logger()


class PathPrefix:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._was_stripped = lru_cache(maxsize=1024)(self._detect_stripping)

    def path_without_prefix(self, scope: Scope) -> str:
        """The path without the prefix. If a proxy stripped it, it is put back in the scope, as routing needs it."""
        prefix: str = scope["root_path"]
        if self._was_stripped(scope["method"], scope["path"], prefix):
            scope["path"] = prefix + scope["path"]
        return str(scope["path"]).removeprefix(prefix) or "/"

    def _detect_stripping(self, method: str, path: str, prefix: str) -> bool:
        """Whether a proxy has removed the prefix from this path."""
        if not f"{path}/".startswith(f"{prefix}/"):
            return True
        # Under the prefix /models, the path /models/iris begins with it by coincidence. The routes tell which it is.
        return self.match_score(method, path) > self.match_score(method, path.removeprefix(prefix))

    def allowed_methods(self, path: str) -> bytes:
        """Starlette names only those of the first route with this path. A folder of files takes any, and refuses."""
        methods = [method for method in sorted(_METHODS) if self.match_score(method, path) == 2]
        return ", ".join(methods if len(methods) < len(_METHODS) else ["GET", "HEAD"]).encode()

    def match_score(self, method: str, path: str) -> int:
        """2 if a route takes this request, 1 if one has this path but not the method, and else 0."""
        scope = {
            "type": "http",
            "method": "GET" if method == "HEAD" else method,
            "path": path,
            "root_path": "",
            "headers": [],
        }
        matches = {route.matches(dict(scope))[0] for route in self._router.routes}
        return 2 if Match.FULL in matches else int(Match.PARTIAL in matches)


class DecompressingReceive:
    """Wraps an ASGI `receive`, and gives the body decompressed."""

    def __init__(self, receive: Receive, encoding: bytes) -> None:
        if encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise Errors.unknown_encoding("Content-Encoding may be gzip or deflate, or be left out.")
        self._receive = receive
        self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._compressed = b""
        self._more_to_come = True
        self._ended = False

    async def __call__(self) -> Message:
        if self._ended:
            return await self._receive()
        if self._compressed or not self._more_to_come:
            await asyncio.sleep(0)  # other requests get their turn
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._compressed = message.get("body", b"")
            self._more_to_come = message.get("more_body", False)
        chunk = self._decompress()
        self._ended = not (chunk or self._compressed or self._more_to_come)
        if self._ended and not self._decompressor.eof:
            raise _broken("it ends too soon")
        return {"type": "http.request", "body": chunk, "more_body": not self._ended}

    def _decompress(self) -> bytes:
        if self._decompressor.eof and self._compressed:
            self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)  # gzip may have several members
        try:
            chunk = self._decompressor.decompress(self._compressed, _CHUNK_BYTES)
        except zlib.error as error:
            raise _broken(str(error)) from None
        if not (self._decompressor.eof and not self._compressed):
            self._compressed = (
                self._decompressor.unused_data if self._decompressor.eof else self._decompressor.unconsumed_tail
            )
        return chunk


def _broken(cause: str) -> ServiceError:
    return Errors.broken_gzip(f"The body does not match its Content-Encoding: {cause}.")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, state: State, router: Router) -> None:
        self._prefix = PathPrefix(router)
        self._app = app
        self._state = state
        self._id_prefix = secrets.token_hex(6).encode()
        self._ids = itertools.count(1)
        self._logs_everything = settings.log_level == "debug"
        self._log_second = 0
        self._logged = 0

    @cached_property
    def _context(self) -> Context:
        return cast(Context, self._state.context)  # set when the app starts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        context = self._context
        method = scope["method"]
        path = self._prefix.path_without_prefix(scope) if scope.get("root_path") else scope["path"]
        headers = dict(scope["headers"])
        route = "other"
        if method == "HEAD":
            scope = {**scope, "method": "GET"}  # uvicorn leaves the body out
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _VALID_REQUEST_ID.fullmatch(request_id):
            request_id = b"%s-%d" % (self._id_prefix, next(self._ids))
        try:
            caller = context.access.identify(method, path, headers, scope.get("server"))
            caller = caller or await context.access.identify_new_key(headers)
            scope["caller"] = caller
            check_allowed(caller, method, path)
            if b"content-encoding" in headers and (encoding := headers[b"content-encoding"].lower()) != b"identity":
                receive = DecompressingReceive(receive, encoding)
            is_table = headers.get(b"content-type", b"").lower().startswith(TABLE_TYPES)
            if path == "/predict" and method == "POST" and not is_table:
                route = path
                parts = await answer_json(context, caller, scope["query_string"], receive, headers)
                await _reply(scope, send, parts, [_JSON, (b"x-request-id", request_id)])
            elif method == "POST" and (match := _INFER.fullmatch(path)):
                route = f"/v2/models/{{name}}{'/versions/{version}' if match[2] else ''}/infer"
                parts, reply_headers = await inference.answer(
                    context, match[1], version_ref(match[2] or ACTIVE), scope["query_string"], receive, headers
                )
                await _reply(
                    scope, send, parts, [*(reply_headers or [_JSON]), (b"x-request-id", request_id), _NO_SNIFFING]
                )
            else:
                allowed = partial(self._prefix.allowed_methods, path)
                await self._app(scope, receive, _wrap_send(scope, send, request_id, allowed))
        except (ClientDisconnect, Cancelled):
            pass
        except Exception as error:
            if "status" in scope:
                raise  # the reply has begun, so the connection must break
            await problems.respond(error, scope)(scope, receive, _wrap_send(scope, send, request_id))
        finally:
            self._record(context, scope, route, request_id, started)
        return None

    def _record(self, context: Context, scope: Scope, route: str, request_id: bytes, started: float) -> None:
        seconds = time.perf_counter() - started
        status = scope.get("status", 499)  # nginx's code for a client that disconnected
        # Labels come from a fixed set, so that callers cannot create unbounded time series.
        if "route" in scope:
            route = getattr(scope["route"], "path", route)
        method = scope["method"] if scope["method"] in _METHODS else "other"
        context.metrics.count_request(method, route, status, seconds)
        if status == 200 and not self._logs_everything:
            if route == "/predict" or route.endswith("/infer"):
                if int(started) != self._log_second:
                    self._log_second = int(started)
                    self._logged = 0
                self._logged += 1
                if self._logged > _MAX_PREDICTION_LOGS_PER_SECOND:
                    return
            elif route in _PROBE_ROUTES:
                return
        # The query and an error's detail are not logged: both can hold users' data.
        fields = {"code": scope["error_code"]} if "error_code" in scope else {}
        if "caller" in scope and scope["caller"].is_stored:
            fields["actor"] = scope["caller"].name
        _log.info(
            "request", request_id=request_id.decode(), method=method, path=scope["path"][:200], status=status,
            ms=round(1000 * seconds, 2), **fields,
        )  # fmt: skip


async def _reply(scope: Scope, send: Send, parts: list[bytes], headers: list[tuple[bytes, bytes]]) -> None:
    size = len(parts[0]) if len(parts) == 1 else sum(map(len, parts))
    scope["status"] = 200
    headers.append((b"content-length", b"%d" % size))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if size > _MAX_JOINED_BYTES:
        for part in parts:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        parts = []
    await send({"type": "http.response.body", "body": b"".join(parts)})


def _wrap_send(scope: Scope, send: Send, request_id: bytes, allowed_methods: Callable[[], bytes] = bytes) -> Send:
    """Wrap `send` to note the status in the scope, add the common headers, and make redirects relative."""

    async def wrapped_send(message: Message) -> None:
        if message["type"] == "http.response.start":
            scope["status"] = message["status"]
            # Behind a proxy only the caller knows the scheme and the host, so redirects name neither.
            kept = [
                (name, _ORIGIN.sub(b"/", value) if name == b"location" else value)
                for name, value in message.get("headers", ())
                if name != b"allow"
            ]
            if message["status"] == 405:
                kept.append((b"allow", allowed_methods()))
            message["headers"] = [*kept, (b"x-request-id", request_id), _NO_SNIFFING]
        await send(message)

    return wrapped_send
