"""Who may do what. Decided from the request line and headers, before any body is read.

A route that takes its model's name from the query or the form checks that name itself.
"""

import asyncio
import ipaddress
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.server.callers import ANONYMOUS, SETTINGS_ADMIN, SETTINGS_READER, Caller
from svm_service.server.settings import Settings, is_loopback
from svm_service.server.storage.data_folder import KEY_FILE, admin_key
from svm_service.server.storage.keys import PREFIX, Keys, digest_of

KEY_POLL_SECONDS = 0.2
_READ_METHODS = ("GET", "HEAD")
_PUBLIC_PATHS = {"/", "/health", "/ready", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"}
_PUBLIC_PREFIXES = ("/static/", "/examples/", "/docs-files/")
_MODEL_IN_PATH = re.compile(r"(?:/v2)?/models/([^/]+)")
_READER_POSTS = re.compile(r"/accuracy|/v2/.*/infer|/models/[^/]+/(drift|review|forecast)")
_PREDICTOR_POSTS = re.compile(r"/v2/.*/infer|/models/[^/]+/(feedback|forecast)")
_PREDICTOR_GETS = re.compile(r"/v2(/.*)?|/models/[^/]+/schema")
_STRANGER = Caller("", "predict", ())  # for the public routes, which ask for no key


class Access:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._keys = keys
        secrets = {SETTINGS_READER: settings.read_api_key, SETTINGS_ADMIN: settings.api_key}
        self._from_settings = {
            digest_of(secret.get_secret_value().strip().encode()): caller
            for caller, secret in secrets.items()
            if secret
        }
        self._settings = settings
        self._hosts = settings.allowed_hosts.lower().replace(",", " ").split()
        self._answers_to = lru_cache(maxsize=256)(self._is_allowed_host)
        self._origins = {origin.encode() for origin in settings.allowed_origins}

    def identify(self, method: str, path: str, headers: dict[bytes, bytes], address: Any) -> Caller | None:
        """None for a missing or unknown key. `address` is where the request arrived, with its port."""
        if not (self._from_settings or self._keys.callers):
            if self._settings.open or not (address and _is_outside(address[0])):
                self._check_host(headers.get(b"host", b"localhost"))
                self._check_same_site(method, headers)
                return ANONYMOUS
            # Under plain uvicorn, only a request shows that others can reach the service.
            self._from_settings[digest_of(admin_key(self._settings.data_dir).encode())] = SETTINGS_ADMIN
        if method in _READ_METHODS and (path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES)):
            return _STRANGER
        return self._holder_of(_token_in(headers))

    async def identify_new_key(self, headers: dict[bytes, bytes]) -> Caller:
        """A key that another process has just made arrives with the next poll. Waiting costs the database nothing."""
        if (token := _token_in(headers)).startswith(PREFIX.encode()):
            await asyncio.sleep(2 * KEY_POLL_SECONDS)
            if caller := self._holder_of(token):
                return caller
        raise Errors.unauthorized(
            "The API key is missing or wrong. Send `Authorization: Bearer KEY`. A service that was given no key has "
            f"made one, in the file {KEY_FILE} of its data folder; started with SVM_OPEN=true, it needs none."
        )

    def _holder_of(self, token: bytes) -> Caller | None:
        # Only digests are compared, so the time that it takes says nothing of any key.
        digest = digest_of(token)
        return (self._keys.callers.get(digest) or self._from_settings.get(digest)) if token else None

    def _check_host(self, host: bytes) -> None:
        """A web page can point its own name at a laptop's address, and then read the service as its own site."""
        if not self._answers_to(host[:300]):
            raise Errors.host_not_allowed(
                f"With no key, the service does not answer to {quoted([host.decode(errors='replace')])}. "
                "List that name in SVM_ALLOWED_HOSTS, or set SVM_API_KEY."
            )

    def _is_allowed_host(self, host: bytes) -> bool:
        name = re.sub(r":\d*$", "", host.decode(errors="replace").lower()).removesuffix(".")
        is_address = _is_address(name.removeprefix("[").removesuffix("]"))
        return (
            is_address
            or is_loopback(name)
            or any(fnmatchcase(name, allowed.partition(":")[0]) for allowed in self._hosts)
        )

    def _check_same_site(self, method: str, headers: dict[bytes, bytes]) -> None:
        is_listed = self._origins and self._origins & {b"*", headers.get(b"origin")}
        if _is_cross_site(headers) and method not in _READ_METHODS and not is_listed:
            raise Errors.cross_site("A page from another site may not send this. List it in SVM_CORS_ORIGINS.")


def check_allowed(caller: Caller, method: str, path: str) -> None:
    """Every role may predict. Beyond that, the lesser roles may do only what is listed here."""
    if (path == "/predict" and method == "POST") or caller.role == "admin" or caller is _STRANGER:
        return
    is_read = method in _READ_METHODS
    if path.startswith("/keys"):
        remedy = "Set SVM_API_KEY, and send that" if caller is ANONYMOUS else "Use SVM_API_KEY, or a key of that role"
        raise Errors.admin_only(f"Only an admin key may manage keys. {remedy}.")
    if caller.role == "read" and not (is_read or (method == "POST" and _READER_POSTS.fullmatch(path))):
        raise Errors.read_only_key("This key may only predict and read. Use SVM_API_KEY, or a key that may write.")
    if caller.role == "predict" and not (
        _PREDICTOR_GETS.fullmatch(path) if is_read else method == "POST" and _PREDICTOR_POSTS.fullmatch(path)
    ):
        raise Errors.predict_only_key("This key may only predict, send feedback and read a model's schema.")
    if match := _MODEL_IN_PATH.match(path):
        caller.check_sees(match[1])


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


@lru_cache(maxsize=64)
def _is_outside(address: str) -> bool:
    """A Unix socket is not."""
    return _is_address(address) and not is_loopback(address)


def _token_in(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def _is_cross_site(headers: dict[bytes, bytes]) -> bool:
    """Whether a browser sent this from another site's page. Other clients send no Sec-Fetch-Site or Origin."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    hosts = (headers.get(name, b"").lower() for name in (b"host", b"x-forwarded-host"))
    return origin is not None and origin.partition(b"://")[2].lower() not in {*hosts} - {b""}
