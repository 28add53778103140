"""What a task answers with, and what a caller may ask for beside the answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svm_service.errors.codes import Errors
from svm_service.schemas.options import Extras
from svm_service.svm.arrays import Floats, Ints, Matrix

# A reply's fields by name, each an array whose first axis is the rows. `label` and `top` hold indices into
# `Task.labels`, and `labels` a flag for each. A field whose name begins with _ is not shown.
Answers = dict[str, NDArray[Any]]
# One row's answer from its decision values, without NumPy. None if the row needs the general way.
RowAnswerer = Callable[[list[float]], dict[str, Any] | None]


class RowBlock(NamedTuple):
    """Some rows in three forms: as read, as encoded, and as the machine's decision values."""

    values: Floats  # as read: a column for each feature
    X: Matrix  # as encoded: a column for each term
    decisions: Floats  # a column for each of the machine's outputs


class Attribution(NamedTuple):
    """Each row's score as the average row's score plus a contribution from each term."""

    base: Floats
    contributions: Floats  # rows x terms
    against: Ints | None = None  # the label that a lower score favours
    about: Answers | None = None  # with several labels: the one that is explained, and its score


def check_calibrated(extras: Extras, is_calibrated: bool) -> None:
    if (extras.probabilities or extras.top) and not is_calibrated:
        raise Errors.not_calibrated(
            "This version has no probabilities. Train it with calibrate=true.", options={"calibrate": "true"}
        )


def probability_fields(probabilities: Floats, extras: Extras) -> Answers:
    """Those that were asked for."""
    answers: Answers = {"probabilities": probabilities} if extras.probabilities else {}
    if extras.top:
        answers["top"] = np.argsort(-probabilities, axis=1, kind="stable")[:, : extras.top]
        answers["_top_probabilities"] = np.take_along_axis(probabilities, answers["top"], axis=1)
    return answers
