"""Fitting one candidate to some of the training rows. Tuning, calibration and the final fit all come through here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.date import Date
from svm_service.features.encoder import Encoder
from svm_service.features.number import Number
from svm_service.features.tags import Tags
from svm_service.limits import MB, TableLimits, usable_cores
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Floats, Matrix
from svm_service.svm.certificate import Progress
from svm_service.svm.curves import AdditiveSpace, Terms
from svm_service.svm.fit import Fit, SolverConfig, fit_machine
from svm_service.svm.kernels import KERNELS, Kernel
from svm_service.svm.machine import rows_per_block
from svm_service.svm.solvers.kernel_matrix import factor_bytes
from svm_service.svm.threads import one_blas_thread
from svm_service.svm.warp import KernelSpace, Warp
from svm_service.tasks.answers import RowBlock
from svm_service.tasks.metrics import Results, joined
from svm_service.tasks.targets import Targets
from svm_service.tasks.task import Task
from svm_service.training.budget import largest
from svm_service.training.committee import fit_committee
from svm_service.training.memory import planned_memory_mb, room_for_rows
from svm_service.training.sample import Sample

_SHARE_OF_MEMORY = 0.4  # for the factor of a kernel matrix
_ROWS_FOR_CURVES = 30_000  # from which an additive machine learns its knots and penalties
_COLUMN_WEIGHT = 0.3  # of one column's term for a word, beside the term that the columns share


@dataclass(frozen=True, eq=False)
class Candidate:
    task: Task
    kernel: str  # `auto` for a blend
    gamma: float | str  # for the laplace and learned kernels, `scale` means the gamma fitted with their space
    C: float
    is_committee: bool = False  # of many small one-class machines

    @property
    def is_linear(self) -> bool:
        """In its terms or in their pieces, so that its size does not grow with the rows."""
        return self.kernel in ("linear", "additive")


class Fitter:
    def __init__(self, options: TrainOptions, limits: TableLimits) -> None:
        self._options = options
        self._limits = limits
        self.threads = limits.fit_threads or usable_cores()
        self._spaces: dict[tuple[str, bytes], KernelSpace] = {}
        self._additive: dict[tuple[int, Encoder], tuple[int, AdditiveSpace]] = {}

    def config(
        self, candidate: Candidate, sample: Sample, progress: Progress, tolerance: float | None = None
    ) -> SolverConfig:
        options = self._options
        kernel, warp = self._kernel(candidate, sample, progress)
        tolerance = tolerance or options.tolerance or KERNELS[candidate.kernel].tolerance
        solver = options.solver if candidate.kernel == "linear" else "auto"
        lift = shared_words(sample) if candidate.kernel == "linear" else None
        cache_mb = min(self._limits.kernel_cache_mb, max(16, int(room_for_rows(self._limits) / 2 / MB)))
        signs = signs_of(candidate.task, sample.encoder)
        additive = self._additive_space(candidate.task, sample, progress) if candidate.kernel == "additive" else None
        return SolverConfig(kernel, tolerance, solver, warp, self.threads, cache_mb, lift, signs, additive)

    def _additive_space(self, task: Task, sample: Sample, progress: Progress) -> AdditiveSpace:
        """It has only a few numbers for each column, so folds may share that of all rows."""
        key = id(task), sample.encoder
        count = min(len(sample.y), _ROWS_FOR_CURVES)
        if key not in self._additive or self._additive[key][0] < count / 1.5:
            some = sample.at_most(count)
            problems = task.model_copy(update={"loss": task.smooth_loss}).problems(some.y, some.weights, 1.0)
            with one_blas_thread():
                space = AdditiveSpace.learn(
                    some.X, *problems.side_by_side(), problems.is_hinge, _terms(some.encoder), lambda _: progress(0.0)
                )
            self._additive[key] = count, space
        return self._additive[key][1]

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
            targets = partial(candidate.task.standardised_targets, sample.y)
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
        task = candidate.task
        sample = replace(sample, X=task.rows_to_fit(sample.X))
        if candidate.is_committee:
            tolerance = tolerance or self._options.tolerance or KERNELS["rbf"].tolerance
            return fit_committee(task, sample, candidate.gamma, tolerance, self._options.seed, progress)
        config = self.config(candidate, sample, progress, tolerance)
        problems = task.problems(sample.y, sample.weights, candidate.C)
        if problems.is_squared and not candidate.is_linear:
            self._check_factor_fits(len(problems.make(0).y))
        return fit_machine(sample.X, problems, config, progress, start)

    def most_kernel_rows(self, task: Task, sample: Sample, wanted: int) -> int:
        """How many of the `wanted` rows a kernel fit has memory for."""
        if not task.problems(sample.y, sample.weights, 1.0).is_squared:
            return wanted
        memory = planned_memory_mb(self._limits) * MB
        return largest(lambda rows: factor_bytes(rows) <= _SHARE_OF_MEMORY * memory, 1, wanted)

    def _check_factor_fits(self, rows: int) -> None:
        limit = planned_memory_mb(self._limits)
        if (needed := factor_bytes(rows) // MB) > limit:
            raise Errors.out_of_memory(
                f"loss=squared with a kernel needs {needed:,} MB for {rows:,} rows, and has {limit:,} MB. "
                "Give loss=hinge, or auto=true with no `kernel`.",
                options={"loss": "hinge", "auto": "true", "kernel": None},
            )


def signs_of(task: Task, encoder: Encoder) -> Floats:
    """The bound on each term's weight."""
    return task.positive_sign * encoder.directions


def _terms(encoder: Encoder) -> Terms:
    features = encoder.features
    widths = [feature.width for feature in features]
    may_bend = np.zeros(encoder.width, bool)
    may_bend[encoder.starts] = [isinstance(it, Number) or (isinstance(it, Date) and it.has_trend) for it in features]
    is_indicator = np.repeat([isinstance(it, Number | Date | Category | Tags) for it in features], widths)
    return Terms(may_bend, np.repeat(np.arange(len(features)), widths), is_indicator, *encoder.term_scaling)


def decide_in_blocks(
    task: Task, fit: Fit, sample: Sample, values: Floats | None = None
) -> Iterator[tuple[RowBlock, Targets]]:
    """Yield blocks of the sample's rows with their decision values, and each block's targets.

    `values` are the same rows before encoding, for a caller that needs them in the blocks.
    """
    machine = task.in_target_units(fit.machine)
    step = min(rows_per_block(machine), 2**14)
    for at in range(0, len(sample.y), step):
        block = slice(at, at + step)
        X = sample.X[block]
        block_values = np.empty((X.shape[0], 0)) if values is None else values[block]
        yield RowBlock(block_values, X, machine.decide(X)), sample.y[block]


def results_on(task: Task, fit: Fit, sample: Sample, values: Floats | None = None) -> Results:
    return joined([task.results_of(*block) for block in decide_in_blocks(task, fit, sample, values)])


def shared_words(sample: Sample) -> Matrix | None:
    """A matrix that takes the terms to themselves, and to each word's sum over the joined texts, if there are any."""
    encoder = sample.encoder
    if not encoder.joined_texts:
        return None
    terms = np.array([encoder.starts[k] + np.arange(text.width) for k, text in encoder.joined_texts.items()], np.int32)
    weights = np.ones(encoder.width)
    weights[terms] = _COLUMN_WEIGHT
    words = np.indices(terms.shape, np.int32)[1]
    shared = csr_array((np.ones(terms.size), (terms.ravel(), words.ravel())), shape=(encoder.width, terms.shape[1]))
    is_used = np.bincount(sample.X.indices, minlength=encoder.width) > 0
    return hstack([diags_array(weights, format="csc")[:, is_used], shared], format="csr")


def inputs_of(task: Task, fit: Fit, sample: Sample) -> Floats:
    """What `Task.calibrate` needs of these rows, by this fit."""
    return np.concatenate([task.calibration_inputs(block, y) for block, y in decide_in_blocks(task, fit, sample)])
