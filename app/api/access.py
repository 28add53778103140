"""Who may do what. Decided from the request line and headers, before any body is read."""

import hashlib
import hmac
import re

from pydantic import SecretStr

from app.codes.errors import Errors
from app.settings import Settings

_READ_METHODS = ("GET", "HEAD")
_PUBLIC_PATHS = {"/", "/health", "/ready", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"}
_READ_ONLY_POSTS = re.compile(r"/v2/.*/infer|/models/[^/]+/(drift|review)")
_PUBLIC_PREFIXES = ("/static/", "/examples/", "/docs-files/")


class Access:
    def __init__(self, settings: Settings) -> None:
        self._full_key_digest = _digest_of(settings.api_key)
        self._read_key_digest = _digest_of(settings.read_api_key)
        self._origins = {origin.encode() for origin in settings.allowed_origins}
        self.has_keys = bool(self._full_key_digest or self._read_key_digest)

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if self.has_keys:
            self._check_key(method, path, headers.get(b"authorization", b""))
        elif (
            _is_cross_site(headers)
            and method not in _READ_METHODS
            and not self._origins & {b"*", headers.get(b"origin")}
        ):
            raise Errors.cross_site("A page from another site may not send this. List it in SVM_CORS_ORIGINS.")

    def _check_key(self, method: str, path: str, authorization: bytes) -> None:
        if method in _READ_METHODS and (path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES)):
            return
        scheme, _, token = authorization.partition(b" ")
        # Digests all have the same length, so the comparison's timing does not reveal the key's length.
        offered = hashlib.sha256(token.strip()).digest()
        is_full = hmac.compare_digest(offered, self._full_key_digest)
        is_read = hmac.compare_digest(offered, self._read_key_digest)
        if scheme.lower() != b"bearer" or not (is_full or is_read):
            raise Errors.unauthorized("The API key is missing or wrong. Send `Authorization: Bearer KEY`.")
        is_read_only_post = path in ("/predict", "/accuracy") or bool(_READ_ONLY_POSTS.fullmatch(path))
        if not (is_full or method in _READ_METHODS or (method == "POST" and is_read_only_post)):
            raise Errors.read_only_key("This key may only predict and read. Use the one in SVM_API_KEY.")


def _digest_of(key: SecretStr | None) -> bytes:
    return hashlib.sha256(key.get_secret_value().strip().encode()).digest() if key else b""


def _is_cross_site(headers: dict[bytes, bytes]) -> bool:
    """Whether a browser sent this from another site's page. Other clients send no Sec-Fetch-Site or Origin."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    hosts = (headers.get(name, b"").lower() for name in (b"host", b"x-forwarded-host"))
    return origin is not None and origin.partition(b"://")[2].lower() not in {*hosts} - {b""}
