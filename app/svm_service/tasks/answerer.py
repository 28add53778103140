"""The part of a task that turns decision values into answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svm_service.errors.codes import Errors
from svm_service.schemas import Notice
from svm_service.svm.arrays import Flags, Floats, Ints, Matrix
from svm_service.svm.machine import Machine
from svm_service.tasks.task import TaskPart, TaskT

# A reply's fields by name, each an array whose first axis is the rows. `label` and `top` hold indices into
# `Task.labels`, and `labels` a flag for each. A field whose name begins with _ is not shown.
Answers = dict[str, NDArray[Any]]
# One row's answer from its decision values, without NumPy. None if the row needs the general way.
RowAnswerer = Callable[[list[float]], dict[str, Any] | None]


@dataclass(frozen=True)
class Extras:
    """What a caller wants beside the answer itself."""

    probabilities: bool = False
    explain: bool = False
    interval: float | None = None
    top: int | None = None
    confidence: bool = False  # what decides whether an answer is sure; only reports ask for it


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


class Answerer(TaskPart[TaskT], ABC):
    prediction_field: ClassVar[str] = "label"
    score_field: ClassVar[str] = "score"  # the number that explanations add up to; NaN for a row too large to score
    doubt_phrase: ClassVar[str] = ""  # for a row of a scored table that `doubts` marks

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the answer's fields that tensor replies and ONNX give as outputs."""
        return tuple(dict.fromkeys([self.prediction_field, self.score_field]))

    @property
    def output_count(self) -> int:
        """How many decision values a row has."""
        return 1

    @property
    def class_pairs(self) -> list[tuple[str, str]]:
        """For each output that divides classes: the one that a low value favours, and the one that a high does."""
        return []

    def directions(self) -> dict[str, Floats]:
        """For each class, or for a lower and a higher value: +1 if an output favours it, -1 if it opposes, or 0."""
        return {"lower": np.array([-1.0]), "higher": np.array([1.0])}

    @property
    def report_extras(self) -> Extras:
        """The extras that a report needs, as far as this model supports them."""
        return Extras()

    def check_supports(self, extras: Extras) -> None:
        """Raise an error if the caller asks for an extra that this model cannot give."""
        name = self.task.name
        if extras.probabilities or extras.top:
            option = "probabilities" if extras.probabilities else "top"
            raise Errors.invalid_option(
                f"`{option}` is for classification, and this model's task is {name}.", options=[option]
            )
        if extras.interval is not None:
            raise Errors.invalid_option(
                f"`interval` is for regression, and this model's task is {name}.", options=["interval"]
            )

    @abstractmethod
    def answer(self, block: RowBlock, extras: Extras) -> Answers: ...

    def row_answerer(self) -> RowAnswerer | None:
        """A faster `answer` for one row, in plain Python. None if the task has none."""
        return None

    def doubts(self, answers: Answers) -> Flags | None:
        """Marks the answers that need a warning. None if no answer can."""
        return None

    def doubt_notice(self, count: int, first_location: str) -> Notice:
        raise NotImplementedError

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        return Attribution(*machine.explain(X, average, np.zeros(len(X), dtype=np.intp)))

    def explain_further(
        self, machine: Machine, X: Floats, decisions: Floats, average: Floats
    ) -> Iterator[tuple[Ints, Attribution]]:
        """For answers that have several labels: some rows, and the attribution of one more label of each."""
        return iter(())

    def uncertainties(self, block: RowBlock) -> Floats | None:
        """Highest for the rows that are nearest to getting another answer. None for a quantity."""
        return None

    @property
    def drift_parts(self) -> list[list[str]]:
        """For each column of `drift_values`: what its codes stand for, or nothing if it holds measurements."""
        return [self.task.labels]

    def drift_values(self, answers: Answers) -> Floats:
        """The number of each answer whose distribution is watched for drift, or a column for each of `drift_parts`."""
        return np.asarray(answers[self.prediction_field], dtype=float)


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
