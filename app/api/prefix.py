"""Serving under a prefix, which a proxy may pass on or strip."""

from functools import lru_cache

from starlette.routing import Match, Router
from starlette.types import Scope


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
        return self._match_score(method, path) > self._match_score(method, path.removeprefix(prefix))

    def _match_score(self, method: str, path: str) -> int:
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
