"""The client, and models that predict in your own process. It works beside an `app` package of your own."""

from typing import TYPE_CHECKING, Any

from svm_service.private_copy import import_ours

if TYPE_CHECKING:
    from app.client import ApiError, Client, JobFailed, Unreachable
    from app.embedded import EmbeddedModel, load
    from app.errors import ServiceError
    from app.predictor import ReadingGuessed, RowsFailed

__all__ = [
    "ApiError", "Client", "EmbeddedModel", "JobFailed", "ReadingGuessed", "RowsFailed", "ServiceError", "Unreachable",
    "load",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'svm_service' has no attribute {name!r}")
    globals()[name] = getattr(import_ours("embedded" if name in ("load", "EmbeddedModel") else "client"), name)
    return globals()[name]
