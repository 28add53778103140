"""Post a table, and get a support vector machine that is solved to a certified optimum and already being served.

All that is public is here. Each name is imported on first use, so that a program pays only for what it needs.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from svm_service import schemas as schemas
    from svm_service.client import ApiError as ApiError
    from svm_service.client import Client as Client
    from svm_service.client import JobFailed as JobFailed
    from svm_service.client import Unreachable as Unreachable
    from svm_service.errors import ServiceError as ServiceError
    from svm_service.library.estimators import TableClassifier as TableClassifier
    from svm_service.library.estimators import TableRegressor as TableRegressor
    from svm_service.library.model import EmbeddedModel as EmbeddedModel
    from svm_service.library.model import load as load
    from svm_service.library.predictor import ReadingGuessed as ReadingGuessed
    from svm_service.library.predictor import RowsFailed as RowsFailed
    from svm_service.library.training import TrainingWarning as TrainingWarning
    from svm_service.library.training import train as train
    from svm_service.svm.estimator import SVM as SVM
    from svm_service.svm.estimator import SVR as SVR
    from svm_service.svm.estimator import ConvergenceWarning as ConvergenceWarning
    from svm_service.svm.estimator import OneClassSVM as OneClassSVM

__version__ = "2.0.0"

_MODULES = {
    "client": ("ApiError", "Client", "JobFailed", "Unreachable"),
    "errors": ("ServiceError",),
    "library.model": ("EmbeddedModel", "load"),
    "library.predictor": ("ReadingGuessed", "RowsFailed"),
    "library.training": ("TrainingWarning", "train"),
}
_WITH_SKLEARN = {
    "library.estimators": ("TableClassifier", "TableRegressor"),
    "svm.estimator": ("SVM", "SVR", "ConvergenceWarning", "OneClassSVM"),
}
_INSTALLED = _MODULES | (_WITH_SKLEARN if find_spec("sklearn") else {})
__all__ = ["schemas", *(name for names in _INSTALLED.values() for name in names)]


def __getattr__(name: str) -> Any:
    if name == "schemas":
        return import_module(f"{__name__}.schemas")
    for module, names in _INSTALLED.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    if any(name in names for names in _WITH_SKLEARN.values()):
        raise ImportError(f"{name} needs scikit-learn. Install it, or svm-service[sklearn].")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
