"""Support vector machines on arrays: problems, kernels, solvers, certificates and the fitted machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from app.svm.estimator import SVM, SVR, OneClassSVM

__all__ = ["SVM", "SVR", "OneClassSVM"]


def __getattr__(name: str) -> Any:
    """The estimators are imported on first use, so that a process that only predicts loads no numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.estimator"), name)
