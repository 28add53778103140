"""One setting fitted to some of the training rows. Tuning, calibration and the final fit all come through here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from app.machine_limits import usable_cores
from app.model.machine import Kernel, rows_per_block
from app.model.matrix import Floats, Ints, Matrix
from app.model.tasks.task import Decided, Task
from app.model.warp import Warp
from app.options import TrainOptions
from app.settings import TableLimits
from app.svm import learning, shaping
from app.svm.certificate import Progress
from app.svm.fit import Fit, Setup, default_tolerance, fit_machine, scale_gamma
from app.tables.dataset import Dataset
from app.training.rows import ChosenRows
from app.training.splits import Splitter


@dataclass(frozen=True)
class Sample:
    """Encoded rows with their targets."""

    X: Matrix
    y: Floats
    weights: Floats | None
    splitter: Splitter
    rows: Ints  # their places in the table

    @classmethod
    def of(cls, X: Matrix, data: Dataset, chosen: ChosenRows, rows: Ints) -> "Sample":
        return cls(X, data.y[rows], chosen.weights_of(rows), chosen.splitter.take(rows), rows)

    def take(self, rows: Ints) -> "Sample":
        if len(rows) == len(self.y):
            return self
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.X[rows], self.y[rows], weights, self.splitter.take(rows), self.rows[rows])


@dataclass(frozen=True, eq=False)
class Setting:
    task: Task
    kernel: str
    gamma: float | str  # with laplace and learned, `scale` is the width that they find for themselves
    C: float


class Fitter:
    def __init__(self, options: TrainOptions, limits: TableLimits) -> None:
        self._options = options
        self._limits = limits
        self.threads = limits.fit_threads or usable_cores()
        self._shapes: dict[tuple[str, bytes], tuple[Kernel, Warp | None]] = {}

    def setup(self, setting: Setting, sample: Sample, progress: Progress, tolerance: float | None = None) -> Setup:
        options = self._options
        kernel, warp = self._kernel(setting, sample, progress)
        tolerance = tolerance or options.tolerance or default_tolerance(setting.kernel)
        solver = options.solver if setting.kernel == "linear" else "auto"
        return Setup(kernel, tolerance, solver, warp, self.threads, self._limits.kernel_cache_mb)

    def _kernel(self, setting: Setting, sample: Sample, progress: Progress) -> tuple[Kernel, Warp | None]:
        gamma = setting.gamma
        if setting.kernel == "linear":
            return Kernel(), None
        if setting.kernel in ("rbf", "poly"):
            if isinstance(gamma, str):
                gamma = scale_gamma(sample.X, sample.weights) if gamma == "scale" else 1 / sample.X.shape[1]
            return Kernel(setting.kernel, gamma, self._options.degree, self._options.coef0), None  # type: ignore[arg-type]
        # A shape is kept only for the very rows that it was learned from.
        key = (setting.kernel, sample.rows.tobytes())
        if key not in self._shapes:
            if setting.kernel == "laplace":
                self._shapes[key] = shaping.laplace(sample.X)
            else:
                targets = setting.task.numeric_targets(sample.y)
                self._shapes[key] = learning.learn(sample.X, targets, self._options.seed, lambda: progress(0.0))
        kernel, warp = self._shapes[key]
        return kernel if isinstance(gamma, str) else replace(kernel, gamma=gamma), warp

    def fit(
        self,
        setting: Setting,
        sample: Sample,
        progress: Progress,
        tolerance: float | None = None,
        start: Fit | None = None,
    ) -> Fit:
        setup = self.setup(setting, sample, progress, tolerance)
        problems = setting.task.problems(sample.y, sample.weights, setting.C)
        return fit_machine(sample.X, problems, setup, progress, start)


def decide_in_blocks(
    task: Task, fit: Fit, sample: Sample, values: Floats | None = None
) -> Iterator[tuple[Decided, Floats]]:
    """Blocks of rows with their decisions and their targets. `values` are the rows as they were read."""
    machine = task.in_own_units(fit.machine)
    step = min(rows_per_block(machine), 2**14)
    for at in range(0, len(sample.y), step):
        some = slice(at, at + step)
        X = sample.X[some]
        read = np.empty((X.shape[0], 0)) if values is None else values[some]
        yield Decided(read, X, machine.decide(X)), sample.y[some]
