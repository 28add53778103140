"""The slopes of a Gaussian process's negative log marginal likelihood, by which a kernel's space is learned."""

import math

import numpy as np

from svm_service.svm.arrays import Floats
from svm_service.svm.solvers.compiler import compiled, compiled_in_order
from svm_service.svm.solvers.tiles import Reals, exp2

_SMALL_BLOCK = 32
_FARTHEST = 20.0  # beyond this, products of kernel values would underflow, which is slow


@compiled_in_order
def _decays(distances: Reals, signal: float) -> Reals:
    decays = np.empty_like(distances)
    for at in range(len(distances)):
        decays[at] = np.float32(signal) * exp2(distances[at] * np.float32(-1 / math.log(2)))
    return decays


@compiled
def _inverse_of_lower(lower: Reals) -> Reals:
    """By blocks, so that nearly all the work is in products of matrices."""
    count = len(lower)
    inverse = np.zeros_like(lower)
    for start in range(0, count, _SMALL_BLOCK):
        end = min(start + _SMALL_BLOCK, count)
        corner = np.eye(end - start, dtype=lower.dtype)
        for row in range(end - start):
            for earlier in range(row):
                factor = lower[start + row, start + earlier]
                for column in range(earlier + 1):
                    corner[row, column] -= factor * corner[earlier, column]
            corner[row] /= lower[start + row, start + row]
        inverse[start:end, start:end] = corner
        if start:
            inverse[start:end] -= corner @ lower[start:end, :start].copy() @ inverse[:start]
    return inverse


@compiled
def likelihood_slopes(
    Z: Reals, targets: Reals, signal: float, noise: float, smoothness: float
) -> tuple[Floats, float, float, float]:
    """By the rows Z, the log signal and noise variances, and the logit of the smoothness."""
    count = len(Z)
    smooth, one = np.float32(smoothness), np.float32(1)
    r = Z @ Z.T
    lengths = np.diag(r).copy()
    for i in range(count):
        for j in range(count):
            square = lengths[i] + lengths[j] - np.float32(2) * r[i, j]
            square = square if square > 0 else np.float32(0)
            r[i, j] = np.sqrt(square if square < _FARTHEST**2 else np.float32(_FARTHEST**2))
    decay = _decays(r.reshape(-1), signal).reshape(r.shape)
    noisy = decay * (one + smooth * r)
    for i in range(count):
        noisy[i, i] += noise
    root = _inverse_of_lower(np.linalg.cholesky(noisy))
    sensitivity = root.T @ root  # so far the inverse of the noisy covariance
    solved = sensitivity @ targets
    sensitivity -= solved @ (solved.T / np.float32(solved.shape[1]))  # twice the derivative by the covariance
    by_noise = noise * np.trace(sensitivity) / 2
    by_decay = by_distance = 0.0
    totals = np.empty((count, 1), np.float32)
    for i in range(count):
        plain = distant = total = np.float32(0)
        for j in range(count):
            part, distance = sensitivity[i, j] * decay[i, j], r[i, j]
            plain += part
            distant += part * distance
            part *= (smooth - one) / (distance if distance > np.float32(1e-2) else np.float32(1e-2)) - smooth
            sensitivity[i, j] = part
            total += part
        by_decay += float(plain)
        by_distance += float(distant)
        totals[i] = total
    by_rows = (totals * Z - sensitivity @ Z).astype(np.float64)
    return by_rows, (by_decay + smoothness * by_distance) / 2, by_noise, by_distance * smoothness * (1 - smoothness) / 2
