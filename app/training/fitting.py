"""Fitting one candidate to some of the training rows. Tuning, calibration and the final fit all come through here."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.arrays import Floats, Ints, Matrix
from app.dataset.dataset import Dataset
from app.dataset.selection import RowSelection
from app.dataset.splits import Splitter
from app.machine_limits import usable_cores
from app.options import TrainOptions
from app.settings import TableLimits
from app.svm.certificate import Progress
from app.svm.fit import Fit, SolverConfig, fit_machine
from app.svm.kernels import KERNELS, Kernel
from app.svm.machine import rows_per_block
from app.svm.warp import KernelSpace, Warp
from app.tasks.answerer import RowBlock
from app.tasks.metrics import Results, joined
from app.tasks.registry import results_of, trainer_of
from app.tasks.target import Targets
from app.tasks.task import Task


@dataclass(frozen=True)
class Sample:
    """Encoded rows with their targets."""

    X: Matrix
    y: Targets
    weights: Floats | None
    splitter: Splitter
    rows: Ints  # their row indices in the table

    @classmethod
    def of(cls, X: Matrix, data: Dataset, chosen: RowSelection, rows: Ints) -> "Sample":
        return cls(X, data.y[rows], chosen.weights_of(rows), chosen.splitter.take(rows), rows)

    def take(self, rows: Ints) -> "Sample":
        if len(rows) == len(self.y):
            return self
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.X[rows], self.y[rows], weights, self.splitter.take(rows), self.rows[rows])


@dataclass(frozen=True, eq=False)
class Candidate:
    task: Task
    kernel: str
    gamma: float | str  # for the laplace and learned kernels, `scale` means the gamma fitted with their space
    C: float


class Fitter:
    def __init__(self, options: TrainOptions, limits: TableLimits) -> None:
        self._options = options
        self._limits = limits
        self.threads = limits.fit_threads or usable_cores()
        self._spaces: dict[tuple[str, bytes], KernelSpace] = {}

    def config(
        self, candidate: Candidate, sample: Sample, progress: Progress, tolerance: float | None = None
    ) -> SolverConfig:
        options = self._options
        kernel, warp = self._kernel(candidate, sample, progress)
        tolerance = tolerance or options.tolerance or KERNELS[candidate.kernel].tolerance
        solver = options.solver if candidate.kernel == "linear" else "auto"
        return SolverConfig(kernel, tolerance, solver, warp, self.threads, self._limits.kernel_cache_mb)

    def _kernel(self, candidate: Candidate, sample: Sample, progress: Progress) -> tuple[Kernel, Warp | None]:
        options = self._options
        kernel_type = KERNELS[candidate.kernel]
        gamma = candidate.gamma
        if kernel_type.fit_space is None:
            if isinstance(gamma, str):
                gamma = kernel_type.gamma_for(gamma, sample.X, sample.weights)
            return Kernel(kernel_type.stored_name, gamma, options.degree, options.coef0), None
        # A space is reused only for the very rows that it was fitted to.
        key = (candidate.kernel, sample.rows.tobytes())
        if key not in self._spaces:
            targets = partial(trainer_of(candidate.task).standardised_targets, sample.y)
            self._spaces[key] = kernel_type.fit_space(sample.X, targets, options.seed, lambda: progress(0.0))
        space = self._spaces[key]
        return Kernel(
            space.kernel_name, space.gamma if isinstance(gamma, str) else gamma, coef0=space.coef0
        ), space.warp

    def fit(
        self,
        candidate: Candidate,
        sample: Sample,
        progress: Progress,
        tolerance: float | None = None,
        start: Fit | None = None,
    ) -> Fit:
        config = self.config(candidate, sample, progress, tolerance)
        problems = trainer_of(candidate.task).problems(sample.y, sample.weights, candidate.C)
        return fit_machine(sample.X, problems, config, progress, start)


def decide_in_blocks(
    task: Task, fit: Fit, sample: Sample, values: Floats | None = None
) -> Iterator[tuple[RowBlock, Targets]]:
    """Yield blocks of the sample's rows with their decision values, and each block's targets.

    `values` are the same rows before encoding, for a caller that needs them in the blocks.
    """
    machine = trainer_of(task).in_target_units(fit.machine)
    step = min(rows_per_block(machine), 2**14)
    for at in range(0, len(sample.y), step):
        block = slice(at, at + step)
        X = sample.X[block]
        block_values = np.empty((X.shape[0], 0)) if values is None else values[block]
        yield RowBlock(block_values, X, machine.decide(X)), sample.y[block]


def results_on(task: Task, fit: Fit, sample: Sample, values: Floats | None = None) -> Results:
    return joined([results_of(task, *block) for block in decide_in_blocks(task, fit, sample, values)])
