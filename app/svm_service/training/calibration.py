"""Gathering decisions on rows that their fit did not see, from which a task learns probabilities or intervals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svm_service.errors import BadData
from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.certificate import Progress, part_of
from svm_service.svm.committee import Committee
from svm_service.svm.fit import Fit
from svm_service.svm.machine import KernelMachine
from svm_service.tasks.metrics import Results, joined, subset
from svm_service.tasks.registry import trainer_of
from svm_service.tasks.task import Task
from svm_service.training.budget import OutOfTimeError
from svm_service.training.fitting import Candidate, Fitter, decide_in_blocks, results_on
from svm_service.training.sample import Sample
from svm_service.training.source import SourceTable

FOLDS = 5
_CROSS_PARTS = 4
_TOLERANCE = 1e-3
_WIDE_TOLERANCE = 1e-2  # for coordinate descent on wide rows, whose scores settle long before its gap does
_FEW_ROWS = 500
_MAX_ROWS_IN_ALL_FOLDS = 20_000
_MAX_ROWS = 50_000  # of one fold
_ENOUGH_TO_FIT = 300_000
_ROWS_PER_TERM = 500  # of the rarest class


class Unseen(NamedTuple):
    """What calibrated a task: some rows of the table, and their `calibration_inputs` by fits that did not see them."""

    rows: Ints
    inputs: Floats


Calibrated = tuple[Task, Unseen | None]


def calibrate(
    fitter: Fitter,
    candidate: Candidate,
    sample: Sample,
    final: Fit,
    source: SourceTable,
    progress: Progress,
) -> Calibrated:
    task = candidate.task
    trainer = trainer_of(task)
    tolerance = _WIDE_TOLERANCE if final.solver == "coordinate" else _TOLERANCE
    # A fit of fewer rows finds more rows odd. On a small table, five folds would set too lenient a cut.
    folds = sample.splitter.folds(3 * FOLDS if trainer.is_tied_to_encoder and len(sample.y) < _FEW_ROWS else FOLDS)
    if trainer.is_tied_to_encoder and isinstance(final.machine, KernelMachine | Committee):
        candidate = replace(candidate, gamma=final.machine.kernel.gamma)  # another width would shift all scores
    # With a small C, a wrong label still looks wrong to the fit that learned it. With a large one it does not.
    may_memorise = candidate.C > 1 or source.options.auto
    wants_all_folds = may_memorise and len(sample.y) <= _MAX_ROWS_IN_ALL_FOLDS and not trainer.is_tied_to_encoder
    inputs: list[Floats] = []
    seen = np.empty(0, dtype=np.intp)
    for number, fold in enumerate(folds):
        if not (wants_all_folds or trainer.needs_more_calibration_rows(sample.y[seen])):
            break
        test = fold.test[:: 1 + len(fold.test) // _MAX_ROWS]
        train = sample.take(fold.train if trainer.is_tied_to_encoder else _enough_of(fold.train, sample, candidate))
        held = sample.take(test)
        # With a larger C, fewer rows give scores on the scale of them all.
        own = replace(candidate, C=candidate.C * len(fold.train) / len(train.y))
        if trainer.is_tied_to_encoder:
            train, held = source.encoded_anew(train, held, candidate.kernel)
            own = replace(own, task=trainer.prepare(train.y, train.weights, train.encoder, train.X, source.options))
        try:
            fit = fitter.fit(own, train, part_of(progress, number, len(folds)), tolerance)
        except OutOfTimeError:
            if not inputs:
                raise
            break
        except BadData:
            continue  # step-search may find nothing on a fold
        inputs += [inputs_of(own.task, fit, held, source.values_to_calibrate(held))]
        seen = np.append(seen, test)
        del train, held  # or they would lie beside the next fold's
    if not inputs and trainer.is_tied_to_encoder:
        return calibrated_on(task, final, sample)
    if not inputs:
        # With no fold to spare, the task gets no rows, and falls back on what it would assume.
        block, y = next(decide_in_blocks(task, final, sample, source.values_to_calibrate(sample)))
        inputs = [trainer.calibration_inputs(block, y)[:0]]
    weights = None if sample.weights is None else sample.weights[seen]
    unseen = Unseen(sample.rows[seen], np.concatenate(inputs))
    return trainer.calibrate(unseen.inputs, sample.y[seen], weights, final.machine), unseen


def _enough_of(rows: Ints, sample: Sample, candidate: Candidate) -> Ints:
    """As many as bring a linear machine so near its limit that a copy of more would only cost memory."""
    if candidate.kernel != "linear" or len(rows) <= _ENOUGH_TO_FIT or sample.y.ndim > 1:
        return rows
    splitter = sample.splitter.take(rows)
    rarest = np.unique(splitter.strata, return_counts=True)[1].min()
    return rows[splitter.sample(max(_ENOUGH_TO_FIT, _ROWS_PER_TERM * sample.X.shape[1] * len(rows) // rarest))]


def calibrated_on(task: Task, fit: Fit, sample: Sample, values: Floats | None = None) -> Calibrated:
    """From the decisions of one fit on one sample. `values` are its rows as they were read."""
    unseen = Unseen(sample.rows, inputs_of(task, fit, sample, values))
    return trainer_of(task).calibrate(unseen.inputs, sample.y, sample.weights, fit.machine), unseen


def cross_calibrated_results(task: Task, fit: Fit, sample: Sample) -> Results:
    """Results with cross-fitted probabilities: each row's are calibrated on the rows of other groups."""
    groups = np.arange(len(sample.y)) if sample.splitter.groups is None else sample.splitter.groups
    _, members = np.unique(groups, return_inverse=True)
    parts = np.random.default_rng(0).permutation(members.max() + 1)[members] % _CROSS_PARTS
    inputs = inputs_of(task, fit, sample, None)
    results = []
    for part in np.unique(parts):
        others = parts != part
        weights = None if sample.weights is None else sample.weights[others]
        calibrated = trainer_of(task).calibrate(inputs[others], sample.y[others], weights, fit.machine)
        calibrated = trainer_of(calibrated).without_extras()  # some parts may have too few rows for intervals
        results.append(results_on(calibrated, fit, sample.take(np.flatnonzero(~others))))
    return subset(joined(results), np.argsort(np.argsort(parts, kind="stable")))


def inputs_of(task: Task, fit: Fit, sample: Sample, values: Floats | None) -> Floats:
    blocks = decide_in_blocks(task, fit, sample, values)
    return np.concatenate([trainer_of(task).calibration_inputs(block, y) for block, y in blocks])
