"""Who may do what. Decided from the request line and headers, before any body is read."""

import hashlib
import hmac
import re

from pydantic import SecretStr

from app.codes.errors import Errors
from app.settings import Settings

_READS = ("GET", "HEAD")
_OPEN = {"/", "/health", "/ready", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"}
_ASKS = re.compile(r"/v2/.*/infer|/models/[^/]+/drift")
_OPEN_FOLDERS = ("/static/", "/examples/", "/docs-files/")


class Access:
    def __init__(self, settings: Settings) -> None:
        self._full = _digest_of(settings.api_key)
        self._read = _digest_of(settings.read_api_key)
        self._origins = {origin.encode() for origin in settings.allowed_origins}
        self.has_keys = bool(self._full or self._read)

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if self.has_keys:
            self._check_key(method, path, headers.get(b"authorization", b""))
        elif _is_cross_site(headers) and method not in _READS and not self._origins & {b"*", headers.get(b"origin")}:
            raise Errors.cross_site("A page from another site may not send this. List it in SVM_CORS_ORIGINS.")

    def _check_key(self, method: str, path: str, authorization: bytes) -> None:
        if method in _READS and (path in _OPEN or path.startswith(_OPEN_FOLDERS)):
            return
        scheme, _, token = authorization.partition(b" ")
        # Digests have one length, so the comparison does not reveal the key's.
        offered = hashlib.sha256(token.strip()).digest()
        is_full = hmac.compare_digest(offered, self._full)
        is_read = hmac.compare_digest(offered, self._read)
        if scheme.lower() != b"bearer" or not (is_full or is_read):
            raise Errors.unauthorized("The API key is missing or wrong. Send `Authorization: Bearer KEY`.")
        asks = path in ("/predict", "/accuracy") or bool(_ASKS.fullmatch(path))
        if not (is_full or method in _READS or (method == "POST" and asks)):
            raise Errors.read_only_key("This key may only predict and read. Use the one in SVM_API_KEY.")


def _digest_of(key: SecretStr | None) -> bytes:
    return hashlib.sha256(key.get_secret_value().strip().encode()).digest() if key else b""


def _is_cross_site(headers: dict[bytes, bytes]) -> bool:
    """Browsers say where a request comes from; other clients send neither header."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    hosts = (headers.get(name, b"").lower() for name in (b"host", b"x-forwarded-host"))
    return origin is not None and origin.partition(b"://")[2].lower() not in {*hosts} - {b""}
