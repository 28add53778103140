"""scikit-learn estimators over whole tables, with text, dates and missing values. Each wraps `train`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from svm_service.cells.levels import level_key
from svm_service.cells.missing import is_missing
from svm_service.cells.names import match_names
from svm_service.errors.codes import Errors
from svm_service.library.inputs import as_form_fields, as_frame, opened_table
from svm_service.library.model import LIMITS
from svm_service.library.training import train
from svm_service.limits import Cancellation
from svm_service.schemas.options import Extras, ReadOptions, joined_list, split_list
from svm_service.scoring.binding import open_for
from svm_service.svm.arrays import Floats
from svm_service.tasks.classification.task import Classification

Columns = str | Sequence[str] | None


@dataclass(kw_only=True, repr=False, eq=False)
class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are fields of `POST /train`, where None leaves the choice to it. `model_` is what `train` gave."""

    auto: bool = False
    budget: float | None = None
    metric: str | None = None
    seed: int = 0
    test_size: float = 0  # the caller's own folds do the scoring
    refit: bool | None = None
    # The machine
    kernel: str | None = None
    loss: str | None = None
    C: float | None = None
    gamma: float | str | None = None
    degree: int | None = None
    coef0: float | None = None
    tune: bool | None = None
    calibrate: bool = True
    tolerance: float | None = None
    # The columns
    features: Columns = None
    ignore: Columns = None
    numeric: Columns = None
    categorical: Columns = None
    text: Columns = None
    dates: Columns = None
    tags: Columns = None
    group: str | None = None
    time: str | None = None
    missing: Columns = None
    date_order: str | None = None
    decimal: str | None = None
    scale: str | None = None
    max_levels: int | None = None
    embed: bool | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, reset: bool) -> nw.DataFrame[Any]:
        """Columns without names are called x1, x2 and so on, unless training had names for them."""
        if (frame := as_frame(X)) is None:
            X = check_array(
                X,
                dtype=None if hasattr(X, "dtype") else object,
                ensure_all_finite="allow-nan",
                ensure_min_samples=1 + reset,
            )
            frame = nw.from_native(pd.DataFrame(X).infer_objects())
        validate_data(self, frame.to_native(), reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{place + 1}" for place in range(self.n_features_in_)])
        return frame.rename(dict(zip(frame.columns, names, strict=True)))

    def _targets(self, X: nw.DataFrame[Any], y: Any) -> NDArray[Any]:
        targets: NDArray[Any] = column_or_1d(y, warn=True)
        check_consistent_length(X.to_native(), targets)
        assert_all_finite(targets, input_name="y")
        return targets

    def _fit(self, X: nw.DataFrame[Any], y: Any, targets: NDArray[Any], weights: Any, **options: Any) -> Self:
        options = self.get_params() | options
        added = {_unused(getattr(y, "name", None) or "target", X.columns): targets}
        if weights is not None:
            options["weight"] = _unused("sample_weight", [*X.columns, *added])
            added[options["weight"]] = np.broadcast_to(np.asarray(weights, dtype=float), len(X))
        target = next(iter(added))
        if options["task"] == "classification":  # or numbers would have to look like classes
            options["categorical"] = joined_list([*split_list(as_form_fields(options).get("categorical")), target])
        series = (nw.new_series(name, values, backend=X.implementation) for name, values in added.items())
        self.model_ = train(nw.maybe_reset_index(X).with_columns(series).to_native(), target, **options)
        return self

    def _answers(self, X: Any, field: str, extras: Extras) -> NDArray[Any]:
        """Unlike a scored table, an array has no room for a row's error."""
        check_is_fitted(self)
        model = self.model_.for_rows.model
        found = []
        with opened_table(self._frame(X, reset=False).to_native(), {}) as (file, _):
            binding = open_for(model, file, ReadOptions(header=True), LIMITS, Cancellation())
            for batch in binding.table.batches():
                rows = binding.read(batch)
                for row, (error, *_) in sorted(rows.errors.items()):
                    raise error.code(batch.about_row(row, error.message), [error.column])
                for span, answers in model.predict(rows, extras):
                    if np.isnan(answers[model.task.score_field]).any():
                        raise Errors.overflow(batch.about_row(span.start, "A row from here on is too large to score."))
                    found.append(answers[field])
        return np.concatenate(found)


@dataclass(kw_only=True, repr=False, eq=False)
class TableClassifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """`predict` uses the model's own threshold, which for a rare class is below one half."""

    class_weight: str | Mapping[Any, float] | None = None
    positive: Any = None
    threshold: float | None = None
    min_recall: float | None = None
    min_precision: float | None = None

    def fit(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        labels = self._targets(frame, y)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        names = list(map(str, self.classes_))
        if any(map(is_missing, names)) or len(set(map(level_key, names))) < len(names):
            # In a file, these would be merged or skipped.
            names = [f"{code}: {name}" for code, name in enumerate(names)]
        name_of = dict(zip(self.classes_.tolist(), names, strict=True))
        costs = self.class_weight
        if isinstance(costs, Mapping):
            known = compute_class_weight(dict(costs), classes=self.classes_, y=labels)
            costs = dict(zip(names, known.tolist(), strict=True))
        options = {"class_weight": costs, "positive": name_of.get(self.positive, self.positive)}
        self._fit(frame, y, np.array(names)[codes], sample_weight, task="classification", **options)
        task = self.model_.for_rows.model.task
        assert isinstance(task, Classification)
        self._places = np.array(list(map(task.code_of, names)))  # among the model's classes
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        winners = self._answers(X, "label", Extras())
        return np.asarray(self.classes_[np.argsort(self._places)][winners])

    @available_if(lambda self: self.calibrate)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`."""
        return np.asarray(self._answers(X, "probabilities", Extras(probabilities=True))[:, self._places])


@dataclass(kw_only=True, repr=False, eq=False)
class TableRegressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    quantile: float | None = None
    transform_target: str | None = None  # the field `transform`; under that name it would be taken for a transformer
    epsilon: float | None = None

    def fit(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        options = {"task": "regression", "transform": self.transform_target, "transform_target": None}
        return self._fit(frame, y, self._targets(frame, y).astype(float), sample_weight, **options)

    def predict(self, X: Any) -> Floats:
        return self._answers(X, "value", Extras())


def _unused(name: object, taken: Sequence[str]) -> str:
    """Names that differ only in case or punctuation count as one."""
    text = str(name)
    while match_names([text], taken) != [None]:
        text += "2"
    return text
