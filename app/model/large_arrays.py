"""Keeping a model of many classes and words small: most of its weights are zero, and the others need few digits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from app.arrays import Floats
from app.svm.machine import LinearMachine, Machine

_PACKED_FROM = 2**22  # cells
_MOST_EXACT = 2_500_000  # weights that are not zero, which is 20 MB
_BITS = 8  # of the largest weight of a usual class


def rounded_if_large(machine: Machine) -> tuple[Machine, float | None]:
    """With the step that its weights were rounded to, if they were."""
    if not (isinstance(machine, LinearMachine) and is_worth_packing(machine.weights)):
        return machine, None
    if np.count_nonzero(machine.weights) <= _MOST_EXACT:
        return machine, None
    largest = np.median(np.maximum(machine.weights.max(axis=1), -machine.weights.min(axis=1)))
    step = 2.0 ** (math.floor(math.log2(largest)) - _BITS)
    rounded = machine.weights / step
    np.rint(rounded, out=rounded)
    rounded *= step
    return replace(machine, weights=rounded), step


def is_worth_packing(weights: Floats) -> bool:
    return weights.size >= _PACKED_FROM


def packed(weights: Floats) -> tuple[Any, Any, float]:
    """With no loss: a bit for each cell, the values where it is set, and the unit that they count."""
    by_term = weights.T.ravel()
    is_set = by_term != 0
    values = by_term[is_set]
    unit = float(np.abs(values).min(initial=1.0))
    with np.errstate(all="ignore"):
        short = (values / unit).astype(np.int16)
    is_exact = np.array_equal(short * unit, values)
    return np.packbits(is_set), short if is_exact else values, unit if is_exact else 1.0


def unpacked(mask: Any, values: Any, unit: float, shape: tuple[int, int]) -> Floats:
    if math.prod(shape) > 8 * len(mask):
        raise ValueError("a mask is too short")
    by_term = np.zeros(math.prod(shape))
    by_term[np.unpackbits(mask, count=len(by_term)).view(bool)] = unit * values
    return by_term.reshape(shape[::-1]).T
