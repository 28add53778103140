"""Compiled loops with which additive machines and cells answer."""

import math

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.solvers.compiler import compiled, compiled_in_order
from svm_service.svm.solvers.tiles import MATERN, Reals, apply_kernel

UNROLLED = 4


@compiled_in_order
def expand(X: Floats, terms: Ints, lows: Floats, highs: Floats, scales: Floats) -> Floats:
    """Rows x pieces: how far along each piece its term lies."""
    along = np.empty((len(X), len(terms)))
    for row in range(len(X)):
        for piece in range(len(terms)):
            value = X[row, np.uint64(terms[piece])]
            value = value if value > lows[piece] else lows[piece]
            along[row, piece] = ((value if value < highs[piece] else highs[piece]) - lows[piece]) * scales[piece]
    return along


@compiled
def warp(X: Floats, terms: Ints, scales: Floats, bent: Ints, knots: Floats, heights: Floats) -> Floats:
    """`Warp.apply`, of some terms. It takes far less time for a row, or for a few."""
    warped = np.empty((len(X), len(terms)))
    for row in range(len(X)):
        for place, term in enumerate(terms):
            warped[row, place] = X[row, term] * scales[place]
        for curve, place in enumerate(bent):
            value = X[row, terms[place]]
            passed = 0
            for knot in range(knots.shape[1]):
                passed += knots[curve, knot] <= value
            at = max(passed - 1, 0)
            slope = scales[place]
            if 0 < passed < knots.shape[1]:
                slope = (heights[curve, passed] - heights[curve, at]) / (knots[curve, passed] - knots[curve, at])
            warped[row, place] = heights[curve, at] + slope * (value - knots[curve, at])
    return warped


@compiled
def cell_sums(
    X: Floats, cell_of_row: Floats, vectors: Reals, coefficients: Reals, biases: Floats, gamma: float, smoothness: float
) -> Floats:
    """Each row's decision values by its cell's Matern machine, in the precision of its arrays.

    `vectors` are cells x terms x vectors, with terms of zeros up to a multiple of `UNROLLED`.
    `coefficients` are cells x outputs x vectors.
    """
    sums = np.empty((len(X), biases.shape[1]))
    real = vectors.dtype.type
    values = np.empty(vectors.shape[2], vectors.dtype)
    x = np.zeros(vectors.shape[1], vectors.dtype)
    factor = real(-((gamma / math.log(2)) ** 2))
    for row in np.argsort(cell_of_row[:, 0]):  # a cell's vectors then stay in the processor's cache
        cell = int(cell_of_row[row, 0])
        for term in range(X.shape[1]):
            x[term] = min(max(X[row, term], -1e15), 1e15)
        values[:] = 0
        for term in range(0, len(x), UNROLLED):
            a, b, c, d = x[term], x[term + 1], x[term + 2], x[term + 3]
            own = vectors[cell, term : term + UNROLLED]
            for at in range(len(values)):
                p, q, r, s = a - own[0, at], b - own[1, at], c - own[2, at], d - own[3, at]
                values[at] += factor * (p * p + q * q + r * r + s * s)
        apply_kernel(values, MATERN, real(smoothness * math.log(2)))
        for output in range(sums.shape[1]):
            total = real(0)
            for at in range(len(values)):
                total += values[at] * coefficients[cell, output, at]
            sums[row, output] = total + biases[cell, output]
    return sums
