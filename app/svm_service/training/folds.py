"""Folds, and what they give: scores on rows that their fit did not see, from which a task learns its probabilities."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from svm_service.dataset.splits import Fold
from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.svm.certificate import Progress, part_of
from svm_service.svm.fit import Fit
from svm_service.svm.machine import LinearMachine, Machine
from svm_service.tasks.answers import RowBlock
from svm_service.tasks.metrics import Results, joined, subset
from svm_service.tasks.targets import Targets
from svm_service.tasks.task import CalibrationRows, Task
from svm_service.training.budget import OutOfTimeError, run_together, stopping_after
from svm_service.training.fitting import inputs_of, results_on
from svm_service.training.sample import Sample

FOLDS = 5
_CROSS_PARTS = 4

_Found = TypeVar("_Found")


def run_folds(
    sample: Sample,
    folds: list[Fold],
    run: Callable[[Sample, Sample, Progress], _Found],
    progress: Progress,
    seconds: float = math.inf,
    at_once: int = 1,
) -> Iterator[tuple[Fold, _Found]]:
    """The race, a blend's search, calibration and `folds` all come here. `run` gets a fold's training and test rows.

    A fold that runs out of `seconds` is left out. One at a time, no fold starts before the caller asks for it.
    """
    in_time = stopping_after(seconds, progress)
    done: dict[int, _Found] = {}

    def run_fold(number: int, progress: Progress) -> None:
        with suppress(OutOfTimeError):
            done[number] = run(sample.take(folds[number].train), sample.take(folds[number].test), progress)

    if at_once > 1:
        run_together([partial(run_fold, number) for number in range(len(folds))], at_once, in_time)
        yield from ((folds[number], done[number]) for number in sorted(done))
        return
    for number, fold in enumerate(folds):
        run_fold(number, part_of(in_time, number, len(folds)))
        if number not in done:
            return
        yield fold, done.pop(number)


class OutOfFold(NamedTuple):
    """Some rows of the table, as fits that did not see them scored them."""

    rows: Ints
    inputs: Floats  # see `Task.calibration_inputs`
    y: Targets
    weights: Floats | None

    @classmethod
    def of_fit(cls, task: Task, fit: Fit, sample: Sample) -> "OutOfFold":
        return cls(sample.rows, inputs_of(task, fit, sample), sample.y, sample.weights)

    @classmethod
    def of_scores(cls, task: Task, scores: Floats, sample: Sample) -> "OutOfFold":
        """`scores` are rows x outputs, in the solvers' units."""
        return cls(sample.rows, task.calibration_inputs(block_of(task, scores), sample.y), sample.y, sample.weights)

    @classmethod
    def joined(cls, parts: "list[OutOfFold]") -> "OutOfFold":
        rows, inputs, y, weights = zip(*parts, strict=True)
        all_weights = None if weights[0] is None else np.concatenate(weights)
        return cls(np.concatenate(rows), np.concatenate(inputs), np.concatenate(y), all_weights)

    def take(self, rows: Ints | Flags | slice) -> "OutOfFold":
        weights = None if self.weights is None else self.weights[rows]
        return OutOfFold(self.rows[rows], self.inputs[rows], self.y[rows], weights)

    def calibrate(self, task: Task, machine: Machine | None = None) -> Task:
        return task.calibrate(self.calibration_rows(machine))

    def calibration_rows(self, machine: Machine | None = None) -> CalibrationRows:
        return CalibrationRows(self.inputs, self.y, self.weights, None, machine)


def block_of(task: Task, scores: Floats) -> RowBlock:
    """Rows of which only the scores are known, in the solvers' units."""
    outputs = scores.shape[1]
    identity = LinearMachine(np.eye(outputs), np.zeros(outputs))
    return RowBlock(scores[:, :0], None, task.in_target_units(identity).decide(scores))


def cross_calibrated_results(task: Task, fit: Fit, sample: Sample) -> Results:
    """Results with cross-fitted probabilities: each row's are calibrated on the rows of other groups."""
    groups = np.arange(len(sample.y)) if sample.splitter.groups is None else sample.splitter.groups
    _, members = np.unique(groups, return_inverse=True)
    parts = np.random.default_rng(0).permutation(members.max() + 1)[members] % _CROSS_PARTS
    scored = OutOfFold.of_fit(task, fit, sample)
    results = []
    for part in np.unique(parts):
        # Some parts may have too few rows for intervals.
        calibrated = scored.take(parts != part).calibrate(task, machine=fit.machine).without_extras()
        results.append(results_on(calibrated, fit, sample.take(np.flatnonzero(parts == part))))
    return subset(joined(results), np.argsort(np.argsort(parts, kind="stable")))
