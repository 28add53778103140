"""Health, metrics, and the web page."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from svm_service import __version__
from svm_service.server.api.admission import AdmittedRoute, lookup
from svm_service.server.api.context import CallerDep, ContextDep

WEB = Path(__file__).parents[1] / "web"
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
router = APIRouter(route_class=AdmittedRoute, tags=["Operations"])


@router.get("/health")
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok", "version": __version__}


@router.get("/ready")
@lookup
def ready(context: ContextDep) -> dict[str, str]:
    """The database answers."""
    context.models.registry.ping()
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
@lookup
def metrics(context: ContextDep, caller: CallerDep) -> Response:
    """In Prometheus's text format."""
    return Response(context.metrics.render(caller), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/", include_in_schema=False)
async def page() -> FileResponse:
    return FileResponse(
        WEB / "index.html", headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY, "Cache-Control": "no-cache"}
    )
