"""The rows that a job learns from, and the learners that fit them. `streamed.py` has the rows of a large table."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from svm_service.dataset.encoding import encode, fit_encoder, read_rows
from svm_service.features.encoder import Encoder, InputWarnings
from svm_service.features.text import Text
from svm_service.model.model import Model
from svm_service.schemas import Notice, Trial
from svm_service.svm.arrays import Floats, Ints, moments, stacked
from svm_service.svm.certificate import Progress
from svm_service.svm.fit import Fit
from svm_service.svm.machine import Machine
from svm_service.tasks.task import CalibrationRows, Task
from svm_service.training.budget import Budget, OutOfTimeError, Stages
from svm_service.training.fitting import Candidate
from svm_service.training.folds import OutOfFold
from svm_service.training.plan import Plan
from svm_service.training.sample import Sample

ENOUGH_ROWS = 20_000  # to calibrate or score with
_ROWS_FOR_VOCABULARY = 20_000
_FEWEST_ENCODED = 2000
_SHARE_FOR_ENCODING = 0.4  # of the time that is left
_COST_OF_NEW_WORDS = 3  # few rows have mostly new words, so each costs this many times what it would among many


@dataclass(frozen=True)
class Fitted:
    sample: Sample  # the rows that were fitted
    candidate: Candidate
    fit: Fit
    out_of_fold: OutOfFold | None
    task: Task  # the candidate's, calibrated on those
    streamed_rows: int | None = None  # if the machine was solved on a whole large table, of which `sample` is a part

    @property
    def rows(self) -> int:
        return self.streamed_rows or len(self.sample.y)


class TrainingRows:
    """The training rows of a table that fits in memory, encoded."""

    rows_each = 1.0  # how many of the fit's rows each row of `sample` stands for

    def __init__(self, plan: Plan, budget: Budget) -> None:
        self.plan = plan
        self.budget = budget
        self.table_rows = plan.large.rows if plan.large else plan.data.loaded.rows
        self._encode(self._affordable_rows())

    def _affordable_rows(self) -> Ints:
        """The training rows, or a sample of them if their texts would use up the budget before any fit."""
        split = self.plan.split
        if Text not in self.plan.data.features.values():
            return split.train
        count = self.budget.affordable_rows(
            lambda some: self.encoded(some, self._fit_encoder(some)),
            split.train,
            _SHARE_FOR_ENCODING * _COST_OF_NEW_WORDS,
            _FEWEST_ENCODED,
        )
        return split.train[split.splitter.take(split.train).sample(count)]

    def _fit_encoder(self, rows: Ints) -> Encoder:
        plan = self.plan
        return fit_encoder(plan.data, rows, plan.split.weights_of(rows), plan.options, plan.limits)

    def _served_encoder(self, rows: Ints) -> Encoder:
        return self._fit_encoder(rows)

    def _encode(self, rows: Ints) -> None:
        plan = self.plan
        encoder = self._served_encoder(rows)
        plan.data.loaded.tidy_up()
        self.input_warnings = InputWarnings(encoder)
        X, self.fingerprints = encode(plan.data, encoder, rows, plan.limits, self.input_warnings)
        self.sample = Sample.of(X, encoder, plan.data, plan.split, rows)

    def _with_held_out(self) -> Self:
        """A long table of text keeps its encoder: a new one would take as long as the fit, and add few words."""
        plan = self.plan
        known = self.sample
        usable = plan.split.usable
        more = copy(self)
        if len(known.rows) < _ROWS_FOR_VOCABULARY or set(plan.data.features.values()) != {Text}:
            more._encode(usable)
            return more
        further = usable[~np.isin(usable, known.rows)]
        X, fingerprints = encode(plan.data, known.encoder, further, plan.limits, self.input_warnings)
        more.fingerprints = np.append(self.fingerprints, fingerprints)
        rows = np.append(known.rows, further)
        more.sample = Sample.of(stacked([known.X, X]), known.encoder, plan.data, plan.split, rows)
        return more

    def values_of(self, rows: Ints, encoder: Encoder) -> Floats:
        """Those rows of the table as they were read, before encoding."""
        return read_rows(self.plan.data, encoder, rows).values

    def encoded(self, rows: Ints, encoder: Encoder) -> Sample:
        plan = self.plan
        return Sample.of(encode(plan.data, encoder, rows, plan.limits).X, encoder, plan.data, plan.split, rows)

    def encoded_anew(self, train: Sample, test: Sample, kernel: str) -> tuple[Sample, Sample]:
        """Both samples, by an encoder that has seen only the first."""
        encoder = self._fit_encoder(train.rows).for_kernel(kernel)
        train, test = (replace(one, X=self.encoded(one.rows, encoder).X, encoder=encoder) for one in (train, test))
        return train, test

    def task_for(self, sample: Sample) -> Task:
        return self.plan.data.task.prepare(sample.y, sample.weights, sample.encoder, sample.X, self.plan.options)

    def calibration_rows(self, scored: OutOfFold, encoder: Encoder, machine: Machine) -> CalibrationRows:
        values = self.values_of(scored.rows, encoder) if self.plan.data.task.calibrates_on_values else None
        return CalibrationRows(scored.inputs, scored.y, scored.weights, values, machine)

    def fitted(self, sample: Sample, candidate: Candidate, fit: Fit, out_of_fold: OutOfFold | None) -> Fitted:
        """Every served fit is calibrated here."""
        task = candidate.task.with_totals(sample.y, sample.weights)
        if out_of_fold is not None and sample.splitter.times is not None and candidate.is_linear:
            # How a later period drifted says little of the next. So few weights show their bias on their own rows.
            own = sample.at_most(ENOUGH_ROWS)
            task = (
                task.corrected(OutOfFold.of_fit(task, fit, own).calibration_rows()) if task.needs_calibration else task
            )
        if out_of_fold is not None:
            task = task.calibrate(self.calibration_rows(out_of_fold, sample.encoder, fit.machine))
        return Fitted(sample, candidate, fit, out_of_fold, task)

    @property
    def refit_rows(self) -> int:
        """How many rows a learner must keep time for."""
        return len(self.plan.split.usable) * self.plan.will_refit

    def fit(self, learner: "Learner") -> Fitted:
        return learner.fit(self)

    def refit(self, learner: "Learner", first: Fitted) -> "tuple[TrainingRows, Fitted] | None":
        """With the held-out rows too. None if there is no time for it."""
        split = self.plan.split
        count = len(first.sample.y)
        # If the first fit had only a sample, other rows are worth a second one only if they are the latest.
        if self.budget.left <= 0 or (count < len(split.train) and split.splitter.times is None):
            return None
        try:
            more = self._with_held_out()
            fitted = learner.refit(more, first)
        except OutOfTimeError:
            return None
        return (more, fitted) if len(fitted.sample.y) > 0.9 * count else None

    def term_moments(self, task: Task) -> tuple[Floats, Floats]:
        """Each term's mean and variance."""
        return moments(task.rows_to_fit(self.sample.X), self.sample.weights)

    def held_out_totals(self, model: Model, progress: Progress) -> tuple[Floats, int] | None:
        """A report's totals and their number of rows, if there are more held-out rows than memory holds."""
        return None

    def places_in_table(self, rows: Ints) -> Ints:
        return rows

    def notices(self, skipped: int) -> list[Notice]:
        """Those on reading and splitting the table, of whose rows so many went unused."""
        return self.plan.data.notices + self.plan.split.notices + self.input_warnings.notices()


@dataclass
class Learner(ABC):
    """A way from rows to a machine and its out-of-fold scores. `pipeline.py` lists the learners."""

    plan: Plan
    budget: Budget
    stages: Stages
    # What it has to say of its search.
    trials: list[Trial] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    @abstractmethod
    def fit(self, rows: TrainingRows) -> Fitted:
        """Choose the settings, and fit them."""

    @abstractmethod
    def refit(self, rows: TrainingRows, first: Fitted) -> Fitted:
        """Fit the same settings to more rows, which have an encoder of their own. It may run out of time."""

    @abstractmethod
    def fit_fold(self, rows: TrainingRows, first: Fitted, train: Sample, progress: Progress) -> tuple[Fit, Task]:
        """Fit the same settings to a fold of cross-validation. The task is calibrated, if its score needs that."""

    @abstractmethod
    def choices(self, fitted: Fitted) -> list[str]:
        """Sentences on what it chose."""

    def should_calibrate(self, task: Task) -> bool:
        return self.plan.options.calibrate or task.needs_calibration
