"""Fitting the committee by which auto=true finds anomalies."""

import math
import time

import numpy as np

from svm_service.features.bulk import columns_of, middle_range
from svm_service.svm.arrays import Floats, Matrix, dense, is_sparse, squared_lengths, stacked
from svm_service.svm.certificate import Progress
from svm_service.svm.committee import Committee, coordinates
from svm_service.svm.fit import Fit, SolverConfig, fit_machine
from svm_service.svm.kernels import Kernel
from svm_service.svm.machine import KernelMachine
from svm_service.tasks.task import Task
from svm_service.training.sample import Sample

MEMBERS = 100
_MEMBER_ROWS = 24
_WIDTH = 0.5  # of the kernel, in usual distances from a member's row to its nearest other one
_MIDDLE_WIDTH = 3.3  # the middle 90% of a standard Gaussian
_MAX_RELATED = 100  # terms
_ROWS_PER_RELATED = 20
_MAX_RELATED_ROWS = 20_000
_MAX_RELATIONS = 3
_THIN = 0.05  # a relation's variance, where each column's is 1
_THINNEST = 0.02  # a deviation; an exact relation would magnify rounding


def fit_committee(
    task: Task, sample: Sample, gamma: float | str, tolerance: float, seed: int, progress: Progress
) -> Fit:
    started = time.perf_counter()
    random = np.random.default_rng(seed)
    size = min(_MEMBER_ROWS, len(sample.y))
    chances = None if sample.weights is None else sample.weights / sample.weights.sum()
    drawn = [random.choice(len(sample.y), size, replace=chances is not None, p=chances) for _ in range(MEMBERS)]
    scales = _scales(sample)
    relations = _relations(sample, scales)
    members = [coordinates(sample.X[rows], scales, relations) for rows in drawn]
    kernel = Kernel("rbf", 1 / (_WIDTH**2 * _usual_squared_distance(members)) if isinstance(gamma, str) else gamma)
    problems = task.problems(sample.y[:size], None, 1.0)
    fits = []
    for number, X in enumerate(members):
        progress(number / MEMBERS)
        fits.append(fit_machine(_without_empty_terms(X), problems, SolverConfig(kernel, tolerance, threads=1)))
    alphas = np.array([fit.solutions[0].alpha for fit in fits])
    shares = (alphas / alphas.sum(axis=1, keepdims=True)).reshape(-1, 1)
    vectors = stacked(members)
    pooled = KernelMachine(kernel, vectors, np.array([len(shares)]), shares, np.zeros(1))
    return Fit(
        machine=Committee(pooled, MEMBERS, scales, relations, 1.0, np.zeros(1)),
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


def _relations(sample: Sample, scales: Floats) -> Floats:
    """Terms x the sums of measurements that hardly vary, each scaled to vary as a column does.

    A row that breaks such a relation is odd, though each of its values is usual.
    """
    terms = np.flatnonzero(sample.encoder.has_range)
    if not 2 <= len(terms) <= min(_MAX_RELATED, len(sample.y) // _ROWS_PER_RELATED) or is_sparse(sample.X):
        return np.zeros((len(scales), 0))
    Z = sample.X[:: 1 + len(sample.y) // _MAX_RELATED_ROWS, terms] * scales[terms]
    deviations = Z.std(axis=0)
    terms, Z, deviations = terms[deviations > 0], Z[:, deviations > 0], deviations[deviations > 0]
    standardised = (Z - Z.mean(axis=0)) / deviations
    variances, directions = np.linalg.eigh(standardised.T @ standardised / len(Z))
    directions = directions[:, :_MAX_RELATIONS][:, variances[:_MAX_RELATIONS] < _THIN] / deviations[:, None]
    widths = np.array([np.ptp(middle_range(values)) for values in (Z @ directions).T]) / _MIDDLE_WIDTH
    relations = np.zeros((len(scales), len(widths)))
    relations[terms] = scales[terms, None] * directions / widths.clip(min=_THINNEST)
    return relations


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
