"""Kernel values, computed a tile of rows at a time so that every loop vectorises.

Rows are stored column-major in tiles. A kernel row reads only the columns in which its own point
is not zero, so one-hot and mostly-zero tables cost only as much as their non-zero cells.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from svm_service.svm.arrays import Floats, Ints, squared_lengths
from svm_service.svm.kernels import Kernel
from svm_service.svm.solvers.compiler import compiled_in_order

TILE = 256
# Values of `Points.degree` that mark a radial kernel. A positive value is a polynomial's degree.
RBF = 0
MATERN = -1
Reals = NDArray[np.floating[Any]]  # float32 or float64


class Points(NamedTuple):
    """Rows rescaled so that K(x, z) = f(x . z + offset(x) + offset(z)).

    f is 2^t for RBF, (1 + smoothness * s) 2^-s with s = sqrt(-t) for MATERN, and else t^degree.
    """

    X: Floats
    offsets: Floats
    diagonal: Floats
    degree: int
    smoothness: float


class Tiles(NamedTuple):
    values: Reals  # tiles x columns x TILE
    offsets: Reals  # tiles x TILE


def as_points(X: Floats, kernel: Kernel) -> Points:
    rate = kernel.gamma / math.log(2)  # compiled code raises 2, not e
    match kernel.name:
        case "linear":
            X = X - centre_of(X)
            return Points(X, np.zeros(len(X)), squared_lengths(X), 1, 0.0)
        case "poly":
            X = X * math.sqrt(kernel.gamma)
            diagonal = (squared_lengths(X) + kernel.coef0) ** kernel.degree
            return Points(X, np.full(len(X), kernel.coef0 / 2), diagonal, kernel.degree, 0.0)
        case "rbf":
            return _radial_points(X, math.sqrt(2 * rate), RBF, 0.0)
        case "laplace":
            return _radial_points(X, math.sqrt(2) * rate, MATERN, 0.0)
        case "matern":
            return _radial_points(X, math.sqrt(2) * rate, MATERN, math.log(2) * kernel.coef0)
    raise NotImplementedError(f"the kernel {kernel.name!r} has no compiled form")


def _radial_points(X: Floats, scale: float, shape: int, smoothness: float) -> Points:
    X = X - centre_of(X)
    X *= scale
    return Points(X, squared_lengths(X) / -2, np.ones(len(X)), shape, smoothness)


def centre_of(X: Floats) -> Floats:
    """Each column's median in a sample. Subtracting it reduces rounding error, and makes a common value zero."""
    sample = np.sort(X[:: max(1, len(X) // 64)], axis=0)
    middle: Floats = sample[len(sample) // 2]
    return middle


def exp2(t: Any) -> Any:
    """2^t, for a t that does not make it overflow. Compiled code gets the version below: libm's would not vectorise."""
    return math.exp2(t)


@overload(exp2, jit_options={"fastmath": {"contract", "nsz"}})  # type: ignore[untyped-decorator]
def _exp2_by_polynomial(t: Any) -> Any:
    bits: Any
    real, bits, mantissa, floor, order = (
        (np.float32, np.int32, 23, -60, 6) if t == types.float32 else (np.float64, np.int64, 52, -500, 12)
    )
    taylor = tuple(real(math.log(2) ** k / math.factorial(k)) for k in range(order, -1, -1))
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    rounder = real(1.5 * 2**mantissa)

    def implementation(t: Any) -> Any:
        t = t if t > real(floor) else real(floor)
        rounded = real(t + rounder)
        fraction = t - (rounded - rounder)
        value = taylor[0]
        for k in range(1, order + 1):
            value = value * fraction + taylor[k]
        return bits(real(value).view(bits) + bits(rounded.view(bits) << mantissa)).view(real)

    return implementation


@compiled_in_order
def apply_kernel(row: Reals, degree: int, smoothness: Any) -> None:
    """Replace each t in the row by the f(t) of `Points`. `smoothness` has the row's precision."""
    zero = row.dtype.type(0)
    one = row.dtype.type(1)
    if degree == RBF:
        for i in range(len(row)):
            row[i] = exp2(row[i])
    elif degree == MATERN:
        for i in range(len(row)):
            distance = np.sqrt(max(-row[i], zero))
            row[i] = exp2(-distance) * (one + smoothness * distance)
    else:
        for i in range(len(row)):
            value = row[i]
            for _ in range(degree - 1):
                value *= row[i]
            row[i] = value


@compiled_in_order
def make_tiles(points: Points, index: Ints, like: Reals) -> Tiles:
    """Some rows in the precision of `like`, padded with zeros to whole tiles."""
    count, X = (len(index) + TILE - 1) // TILE, points.X
    values = np.zeros((count, X.shape[1], TILE), like.dtype)
    offsets = np.zeros((count, TILE), like.dtype)
    for k in range(len(index)):
        tile, place, row = np.uint64(k // TILE), np.uint64(k % TILE), np.uint64(index[k])
        offsets[tile, place] = points.offsets[row]
        for column in range(X.shape[1]):
            values[tile, column, place] = X[row, column]
    return Tiles(values, offsets)


class _NonZeros(NamedTuple):
    """The cells of some points that are not zero, padded to a multiple of four."""

    counts: Ints
    columns: Ints
    values: Reals
    offsets: Reals


@compiled_in_order
def _non_zeros(points: Points, index: Ints, like: Reals) -> _NonZeros:
    X = points.X
    shape = (len(index), X.shape[1] + 4)
    counts, offsets = np.empty(len(index), np.int64), np.empty(len(index), like.dtype)
    columns, values = np.zeros(shape, np.uint32), np.zeros(shape, like.dtype)
    for k in range(len(index)):
        count = 0
        for column in range(X.shape[1]):
            columns[k, count], values[k, count] = column, X[index[k], column]
            count += X[index[k], column] != 0
        counts[k], offsets[k] = count, points.offsets[index[k]]
    return _NonZeros(counts, columns, values, offsets)


@compiled_in_order
def add_rows(
    points: Points, sources: Ints, weights: Floats, tiles: Tiles, first: int, last: int,
    totals: Floats, cache: Reals, slots: Ints,
) -> None:  # fmt: skip
    """totals += sum_k weights[k] * K(sources[k], tile rows), over the tiles from first to last.

    Where slots[k] is not negative, that kernel row is also written to cache[slots[k]].
    """
    T, tile_offsets, degree = tiles.values, tiles.offsets, points.degree
    counts, columns, values, offsets = _non_zeros(points, sources, cache)
    row, partial = np.empty(TILE, T.dtype), np.empty(TILE, T.dtype)
    smoothness = T.dtype.type(points.smoothness)
    rounded_weights = weights.astype(T.dtype)
    for t in range(np.uint64(first), np.uint64(last)):
        for i in range(TILE):
            partial[i] = 0
        for k in range(len(sources)):
            offset, weight = offsets[k], rounded_weights[k]
            a, b, c, d = columns[k, 0], columns[k, 1], columns[k, 2], columns[k, 3]
            p, q, r, s = values[k, 0], values[k, 1], values[k, 2], values[k, 3]
            for i in range(TILE):
                row[i] = tile_offsets[t, i] + offset + p * T[t, a, i] + q * T[t, b, i] + r * T[t, c, i] + s * T[t, d, i]
            for j in range(4, counts[k], 4):
                a, b, c, d = columns[k, j], columns[k, j + 1], columns[k, j + 2], columns[k, j + 3]
                p, q, r, s = values[k, j], values[k, j + 1], values[k, j + 2], values[k, j + 3]
                for i in range(TILE):
                    row[i] = row[i] + p * T[t, a, i] + q * T[t, b, i] + r * T[t, c, i] + s * T[t, d, i]
            apply_kernel(row, degree, smoothness)
            for i in range(TILE):
                partial[i] += weight * row[i]
            if slots[k] >= 0:
                slot = np.uint64(slots[k])
                for i in range(TILE):
                    cache[slot, t, i] = row[i]
        for i in range(TILE):
            totals[t, i] += partial[i]


@compiled_in_order
def add_cached_rows(cache: Reals, slots: Ints, weights: Floats, first: int, last: int, totals: Floats) -> None:
    """totals += sum_k weights[k] * cache[slots[k]], over the tiles from first to last."""
    for k in range(len(slots)):
        slot, weight = np.uint64(slots[k]), weights[k]
        for t in range(np.uint64(first), np.uint64(last)):
            for i in range(TILE):
                totals[t, i] += weight * cache[slot, t, i]


@compiled_in_order
def square_block(points: Points, index: Ints, block: Reals) -> None:
    """Fill block[k] with the kernel values between row index[k] and all the rows in `index`."""
    tiles = make_tiles(points, index, block)
    count = len(tiles.offsets)
    unused = np.zeros((count, TILE))
    first: Any = np.int64(0)  # a literal 0 would be compiled as a case of its own
    add_rows(points, index, np.zeros(len(index)), tiles, first, count, unused, block, np.arange(len(index)))
