"""The estimators' inputs, checked as scikit-learn checks them and refused in the words that its users know."""

import sys
import warnings
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from svm_service.errors import BadData, ServiceError
from svm_service.errors.codes import LocalErrors
from svm_service.svm.arrays import Floats, Matrix


class ConvergenceWarning(UserWarning):
    """The solver ended above its tolerance; `gap_` says by how much."""


class DataConversionWarning(UserWarning):
    """An input was given another shape."""


class NotFitted(BadData, AttributeError):
    """`fit` has not been called."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_fitted, (self.detail,)


def not_fitted(detail: str) -> NotFitted:
    error_type = _with_sklearn_base(NotFitted, "NotFittedError", "sklearn" in sys.modules)
    return error_type(LocalErrors.not_fitted.name, detail)  # type: ignore[no-any-return]


@cache
def _with_sklearn_base(kind: type, name: str, has_scikit_learn: bool) -> Any:
    """`own`, made a subclass of scikit-learn's exception `name` if that is loaded, so that its handlers catch it."""
    if not has_scikit_learn:
        return kind
    from sklearn import exceptions

    return type(kind.__name__, (kind, getattr(exceptions, name)), {})


def invalid(detail: str) -> ServiceError:
    return LocalErrors.invalid_data(detail)


def as_matrix(values: Any) -> Matrix:
    given = values if sparse.issparse(values) else np.asarray(values)
    if given.dtype.kind == "c":
        raise invalid("Complex data not supported.")
    if given.ndim != 2:
        raise invalid(f"X must have shape (rows, columns), not {given.shape}. Reshape your data.")
    for count, noun in zip(given.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise invalid(f"X has 0 {noun}(s) (shape={given.shape}) while a minimum of 1 is required.")
    if sparse.issparse(given):
        X = sparse.csr_array(given, dtype=np.float64)
        if not (X.has_canonical_format and X.data.flags.writeable and X.indices.flags.writeable):
            X = X.copy()
            X.sum_duplicates()
    else:
        X = np.require(given, dtype=np.float64, requirements=["C", "W"])
    flat = X.data if sparse.issparse(X) else X.reshape(-1)
    with np.errstate(all="ignore"):
        if not np.isfinite(np.einsum("i,i", flat, flat)):
            at = int(np.argmax(np.nan_to_num(np.abs(flat), nan=np.inf)))
            row, column = (index[at] for index in X.tocoo().coords) if sparse.issparse(X) else divmod(at, X.shape[1])
            raise invalid(f"X[{row}, {column}] is {flat[at]}. No value may be NaN, inf or too large to square.")
    return X


def as_targets(values: Any, rows: int) -> NDArray[Any]:
    if values is None:
        raise invalid("This estimator requires y to be passed, but the target y is None.")
    y = np.asarray(values)
    if y.shape == (rows, 1):
        message = "A column-vector y was passed when a 1d array was expected. It was read as one."
        warnings.warn(
            message, _with_sklearn_base(DataConversionWarning, "DataConversionWarning", "sklearn" in sys.modules), 3
        )
        y = y[:, 0]
    if y.shape != (rows,):
        raise invalid(f"X has {rows} rows, but y has shape {y.shape}.")
    if y.dtype.kind == "c":
        raise invalid("Complex data not supported.")
    if (y != y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
        raise invalid("Input y contains NaN or infinity.")
    return y


def as_weights(values: Any, rows: int) -> Floats:
    weights = np.asarray(1.0 if values is None else values, dtype=float)
    if weights.shape not in ((), (rows,)):
        raise invalid(f"X has {rows} rows, but sample_weight has shape {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise invalid("Every sample_weight must be finite and not negative, and not all may be zero.")
    return np.full(rows, weights)


def names_of(values: Any) -> NDArray[Any] | None:
    names = list(getattr(values, "columns", ()))
    return np.array(names, dtype=object) if names and all(isinstance(name, str) for name in names) else None


def check_names(known: NDArray[Any] | None, values: Any) -> None:
    names = names_of(values)
    if known is None or names is None or np.array_equal(known, names):
        return
    differences = {"unseen at fit time": {*names} - {*known}, "seen at fit time, yet now missing": {*known} - {*names}}
    lines = [
        f"Feature names {how}:\n" + "".join(f"- {name}\n" for name in sorted(found)[:5])
        for how, found in differences.items()
        if found
    ]
    cause = "".join(lines) or "Feature names must be in the same order as they were in fit.\n"
    raise invalid(f"The feature names should match those that were passed during fit.\n{cause}")
