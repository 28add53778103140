"""What every task provides: its target, its problems, its reply and its report."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from app.errors import BadData
from app.model.batch import Cells, Style
from app.model.columns.column import Column
from app.model.columns.feature import Graph
from app.model.encoder import Encoder
from app.model.machine import Kernel, Machine
from app.model.matrix import Floats, Ints, Matrix
from app.model.metrics import Evidence, Tally
from app.model.problem import Problems
from app.options import ColumnOptions, Goal, TrainOptions
from app.schemas import Measured, Notice
from app.settings import TableLimits

# A reply's fields, each with a row for each row. `label` holds places in `Task.labels`.
Answers = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Asked:
    """What a caller wants beside the answer itself."""

    probabilities: bool = False
    explain: bool = False
    interval: float | None = None


class Decided(NamedTuple):
    """Some rows at each step of their way through a model."""

    values: Floats
    X: Matrix
    decisions: Floats


class Explained(NamedTuple):
    base: Floats
    contributions: Floats  # rows x terms
    against: Ints | None = None  # the label that a lower score favours


class Task(BaseModel):
    """A task's methods never change it; those that learn something return a copy."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    own_options: ClassVar[tuple[str, ...]]  # those that some other task refuses
    kernels: ClassVar[tuple[str, ...]] = ("linear", "rbf", "poly", "laplace", "learned", "auto")  # the default first
    metrics: ClassVar[tuple[str, ...]]
    outputs: ClassVar[tuple[str, ...]]  # the fields of a plain reply, for tensors and ONNX
    scores: ClassVar[type[Measured]]
    needs_target: ClassVar[bool] = True
    knows_every_row: ClassVar[bool] = False  # whether it is calibrated on the training rows themselves

    name: str
    metric: str

    # The target

    @classmethod
    def guess_target(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        return None, []

    @classmethod
    def for_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        raise NotImplementedError

    def read_targets(self, cells: Cells, style: Style, strangers: list[str]) -> Floats:
        """Each row's target, or NaN. Labels that it does not know are added to `strangers`."""
        raise NotImplementedError

    def training_targets(self, target: Column) -> Floats:
        return self.read_targets(target.cells, target.style, [])

    @property
    def labels(self) -> list[str]:
        return []

    def about(self, positive: str | None) -> Self:
        """With another label as the one that its report is about."""
        return self

    def strata(self, y: Floats) -> Ints:
        """Rows that a split should share out evenly have the same code."""
        return np.zeros(len(y), dtype=np.intp)

    def leak_notices(self, values: Floats, encoder: Encoder, y: Floats) -> list[Notice]:
        """Warnings for columns that give the target away."""
        return []

    # Training

    def prepared(self, y: Floats, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        """With what it needs to know of the training rows and the options."""
        raise NotImplementedError

    def variants(self, y: Floats, options: TrainOptions) -> list[Self]:
        """The forms of it that tuning should race."""
        return [self]

    @property
    def settled(self) -> dict[str, Any]:
        """The options that it has chosen for itself."""
        return {"task": self.name, "metric": self.metric}

    def problems(self, y: Floats, weights: Floats | None, C: float) -> Problems:
        raise NotImplementedError

    def in_own_units(self, machine: Machine) -> Machine:
        return machine

    def numeric_targets(self, y: Floats) -> Floats:
        """Standardised columns that a learned kernel should be able to predict."""
        raise NotImplementedError

    def wants_more_folds(self, y: Floats) -> bool:
        """Whether calibration needs more rows than these."""
        return len(y) < 4000

    def digest(self, decided: Decided, y: Floats) -> Floats:
        """What calibration needs of each row."""
        raise NotImplementedError

    def calibrated(self, digest: Floats, y: Floats, weights: Floats | None, kernel: Kernel) -> Self:
        raise NotImplementedError

    def aimed(self, options: Goal) -> Self:
        """With its operating point chosen."""
        if options.goals:
            raise BadData("invalid_option", f"A threshold is for classification, and this model's task is {self.name}.")
        return self

    # Answering

    def check_can(self, asked: Asked) -> None:
        if asked.probabilities:
            raise BadData(
                "invalid_option", f"`probabilities` is for classification, and this model's task is {self.name}."
            )
        if asked.interval is not None:
            raise BadData("invalid_option", f"`interval` is for regression, and this model's task is {self.name}.")

    def answer(self, decided: Decided, asked: Asked) -> Answers:
        raise NotImplementedError

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Explained:
        return Explained(*machine.explain(X, average, np.zeros(len(X), dtype=np.intp)))

    def output_names(self) -> list[tuple[str, str]]:
        """For each output, the label that a low value favours and the one that a high value does."""
        return []

    def to_onnx(self, graph: Graph, X: str, decisions: str, asked: Asked) -> None:
        """Add a node for each of `outputs`, and for `probabilities` if they are asked for."""
        raise NotImplementedError

    # Scoring

    @property
    def fullest(self) -> Asked:
        """All that a report needs of an answer."""
        return Asked()

    def judged(self, answers: Answers, y: Floats) -> Evidence:
        return {"truth": y} | {name: answers[name] for name in self.outputs}

    def evidence(self, decided: Decided, y: Floats) -> Evidence:
        return self.judged(self.answer(decided, self.fullest), y)

    def totals(self, evidence: Evidence) -> Floats:
        """Sums over the rows, from which the report's main figures are exact however many there are."""
        raise NotImplementedError

    def measure(self, metric: str, evidence: Evidence, weights: Floats | None = None) -> float:
        raise NotImplementedError

    def report(self, tally: Tally, strangers: list[str], groups: Ints | None = None) -> Measured:
        raise NotImplementedError
