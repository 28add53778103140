"""Fitting the committee by which auto=true finds anomalies."""

import math
import time

import numpy as np

from app.arrays import Floats, Matrix, dense, is_sparse, squared_lengths
from app.columns.far_values import columns_of, middle_range
from app.svm.certificate import Progress
from app.svm.committee import Committee, scaled
from app.svm.fit import Fit, SolverConfig, fit_machine
from app.svm.kernels import Kernel
from app.svm.machine import KernelMachine
from app.tasks.task import Task
from app.tasks.trainer import Trainer
from app.training.sample import Sample

MEMBERS = 100
_MEMBER_ROWS = 24
_WIDTH = 0.5  # of the kernel, in usual distances from a member's row to its nearest other one
_MIDDLE_WIDTH = 3.3  # the middle 90% of a standard Gaussian


def fit_committee(trainer: Trainer[Task], sample: Sample, tolerance: float, seed: int, progress: Progress) -> Fit:
    started = time.perf_counter()
    random = np.random.default_rng(seed)
    size = min(_MEMBER_ROWS, len(sample.y))
    chances = None if sample.weights is None else sample.weights / sample.weights.sum()
    drawn = [random.choice(len(sample.y), size, replace=chances is not None, p=chances) for _ in range(MEMBERS)]
    scales = _scales(sample)
    members = [scaled(sample.X[rows], scales) for rows in drawn]
    kernel = Kernel("rbf", 1 / (_WIDTH**2 * _usual_squared_distance(members)))
    problems = trainer.problems(sample.y[:size], None, 1.0)
    fits = []
    for number, X in enumerate(members):
        progress(number / MEMBERS)
        fits.append(fit_machine(_without_empty_terms(X), problems, SolverConfig(kernel, tolerance, threads=1)))
    alphas = np.array([fit.solutions[0].alpha for fit in fits])
    shares = (alphas / alphas.sum(axis=1, keepdims=True)).reshape(-1, 1)
    vectors = scaled(sample.X[np.concatenate(drawn)], scales)
    pooled = KernelMachine(kernel, vectors, np.array([len(shares)]), shares, np.zeros(1))
    return Fit(
        machine=Committee(pooled, MEMBERS, scales, 1.0, np.zeros(1)),
        solver="smo",
        objective=sum(fit.objective for fit in fits),
        gap=max(fit.gap for fit in fits),
        converged=all(fit.converged for fit in fits),
        iterations=sum(fit.iterations for fit in fits),
        margin=math.inf,
        support=np.unique(np.array(drawn)[alphas > 0]),
        seconds=time.perf_counter() - started,
        solutions=[],
    )


def _scales(sample: Sample) -> Floats:
    """By each measurement's middle, and not by its deviation, which makes much of any rare value."""
    has_range = sample.encoder.has_range
    widths = np.ravel(dense(sample.X.max(axis=0)) - dense(sample.X.min(axis=0)))
    for term, values in columns_of(sample.X, has_range):
        low, high = middle_range(values)
        widths[term] = high - low or widths[term]
    return _MIDDLE_WIDTH / np.where(has_range & (widths > 0), widths, _MIDDLE_WIDTH)


def _usual_squared_distance(members: list[Matrix]) -> float:
    """From a row to the nearest different row of its member."""
    nearest = []
    for X in members:
        lengths = squared_lengths(X)
        sums = lengths + lengths[:, None]
        squares = sums - 2 * dense(X @ X.T)
        nearest.append(np.where(squares > 1e-12 * sums, squares, np.inf).min(axis=1))
    found = np.concatenate(nearest)
    return float(np.median(found[found < np.inf])) if (found < np.inf).any() else 1.0


def _without_empty_terms(X: Matrix) -> Floats:
    """The rows as dense ones, which are as far from each other."""
    return dense(X[:, np.union1d(X.indices, [0])] if is_sparse(X) else X)
