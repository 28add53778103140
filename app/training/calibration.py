"""Gathering decisions on rows that their fit did not see, from which a task learns probabilities or intervals."""

from collections.abc import Callable

import numpy as np

from app.errors import BadData
from app.model.machine import Kernel
from app.model.matrix import Floats, Ints
from app.model.tasks.task import Task
from app.svm.certificate import Progress
from app.svm.fit import Fit
from app.training.budget import OutOfTimeError
from app.training.fitting import Fitter, Sample, Setting, decide_in_blocks
from app.training.stages import part_of

FOLDS = 5
_TOLERANCE = 1e-3
_WIDE_TOLERANCE = 1e-2  # for text, whose scores settle long before its gap does
_MOST_ROWS = 50_000  # of one fold


def calibrate(
    fitter: Fitter, setting: Setting, sample: Sample, final: Fit, read: Callable[[Ints], Floats], progress: Progress
) -> Task:
    """`read` gives the values of some of the table's rows."""
    task = setting.task
    if task.knows_every_row:
        return calibrated_on(task, final, sample)
    tolerance = _WIDE_TOLERANCE if final.solver == "coordinate" else _TOLERANCE
    folds = sample.splitter.folds(FOLDS)
    digests: list[Floats] = []
    seen = np.empty(0, dtype=np.intp)
    for number, fold in enumerate(folds):
        if not task.wants_more_folds(sample.y[seen]):
            break
        try:
            fit = fitter.fit(setting, sample.take(fold.train), part_of(progress, number, len(folds)), tolerance)
        except OutOfTimeError:
            if not digests:
                raise
            break
        except BadData:
            continue  # step-search may find nothing on a fold
        test = fold.test[:: 1 + len(fold.test) // _MOST_ROWS]
        held = sample.take(test)
        digests += [task.digest(decided, y) for decided, y in decide_in_blocks(task, fit, held, read(held.rows))]
        seen = np.append(seen, test)
    if not digests:
        # With no fold to spare, the task gets no rows, and falls back on what it would assume.
        decided, y = next(decide_in_blocks(task, final, sample, read(sample.rows)))
        digests = [task.digest(decided, y)[:0]]
    weights = None if sample.weights is None else sample.weights[seen]
    return task.calibrated(np.concatenate(digests), sample.y[seen], weights, Kernel())


def calibrated_on_unseen(task: Task, fit: Fit, unseen: Sample, read: Callable[[Ints], Floats]) -> Task:
    """From training rows that a budget kept out of the fit."""
    blocks = decide_in_blocks(task, fit, unseen, read(unseen.rows))
    digest = np.concatenate([task.digest(decided, y) for decided, y in blocks])
    return task.calibrated(digest, unseen.y, unseen.weights, Kernel())


def calibrated_on(task: Task, fit: Fit, sample: Sample) -> Task:
    """From the rows that the fit itself is given."""
    digest = np.concatenate([task.digest(decided, y) for decided, y in decide_in_blocks(task, fit, sample)])
    return task.calibrated(digest, sample.y, sample.weights, getattr(fit.machine, "kernel", Kernel()))
