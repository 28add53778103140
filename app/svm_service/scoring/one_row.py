"""Shortcuts for one usual row, mostly in plain Python, which takes less time than starting NumPy's loops."""

from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import compress
from operator import add, getitem, le, mul, sub, truediv
from typing import Any, NamedTuple

import numpy as np

from svm_service.cells.batch import NUMBER_TYPES, Style
from svm_service.features.encoder import Encoder, Rows
from svm_service.features.feature import BadCell
from svm_service.features.number import Number
from svm_service.model.model import Model
from svm_service.svm.arrays import Floats, is_sparse
from svm_service.svm.blend import MAX_DENSE_TERMS, Blend, as_curves
from svm_service.svm.machine import KernelMachine, LinearMachine
from svm_service.tasks.answers import RowAnswerer

_MAX_WEIGHTS = 200
_MAX_KERNEL_CELLS = 20_000
_MAX_REMEMBERED = 5000
_LONGEST_CELL = 100
_SHORT_TYPES = {str, int, float, bool}

Decide = Callable[[Sequence[float]], list[float]]  # from a row as it was sent to its decision values


class _Known(NamedTuple):
    value: float
    places: list[int]  # of the terms that are not zero
    terms: list[float]
    rest: Any  # see `Feature.read_with_rest`


class OneRow:
    """A faster `Model.predict` for a single row of numbers. A property test checks that the two agree."""

    def __init__(self, model: Model, decide: Decide, answerer: RowAnswerer) -> None:
        self._lowest = model.encoder.lowest.tolist()
        self._highest = model.encoder.highest.tolist()
        self._decide = decide
        self._answerer = answerer

    @classmethod
    def of(cls, model: Model) -> "OneRow | None":
        """The shortcut for this model, or None unless it is small, and its features are all numbers."""
        machine = model.machine
        encoder = model.encoder
        answerer = None
        if encoder.holds_numbers and not encoder.missing and len(machine.bias) <= _MAX_WEIGHTS:
            answerer = model.task.row_answerer()
        if answerer and len(machine.bias) * encoder.width <= _MAX_WEIGHTS and (parts := as_curves(machine)):
            return cls(model, _additive(*parts, encoder) if parts[1] else _linear(parts[0], encoder), answerer)
        if answerer and encoder.all_numbers and isinstance(machine, KernelMachine) and _is_small_and_radial(machine):
            return cls(model, _radial(machine, encoder.centre, encoder.spread), answerer)
        return None

    def answer(self, row: Sequence[Any]) -> dict[str, Any] | None:
        """The row's answer, or None if a value is not a number in its feature's usual range."""
        if not _are_usual(row, self._lowest, self._highest):
            return None
        return self._answerer(self._decide(row))


class OneRowEncoder:
    """A faster `Encoder.read` and `encode`. It remembers what each category or date became."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._is_number = [isinstance(feature, Number) for feature in encoder.features]
        self._others = [k for k, is_number in enumerate(self._is_number) if not is_number]
        self._lowest, self._highest = (ends[self._is_number].tolist() for ends in (encoder.lowest, encoder.highest))
        self._number_terms = encoder.starts[self._is_number].tolist()
        self._scaling = encoder.centre.tolist(), encoder.spread.tolist()
        self._known: dict[tuple[int, type, Any], _Known] = {}

    @classmethod
    def of(cls, model: Model) -> "OneRowEncoder | None":
        encoder = model.encoder
        takes_dense_rows = isinstance(model.machine, LinearMachine | Blend) and "sure" not in model.task.fields
        is_plain = not encoder.missing and not any(feature.is_sparse for feature in encoder.features)
        is_suited = is_plain and encoder.width <= MAX_DENSE_TERMS and (takes_dense_rows or not encoder.is_sparse)
        return cls(encoder) if is_suited else None

    def read(self, row: list[Any]) -> Rows | None:
        """None unless every cell is a usual value, which needs no warning."""
        numbers = list(compress(row, self._is_number))
        if not _are_usual(numbers, self._lowest, self._highest):
            return None
        centres, spreads = self._scaling
        values = row.copy()
        places = self._number_terms.copy()
        terms = list(map(truediv, map(sub, numbers, centres), spreads))
        rests = {}
        for k in self._others:
            cell = row[k]
            if type(cell) not in _SHORT_TYPES or (type(cell) is str and len(cell) > _LONGEST_CELL):
                return None
            if (known := self._known.get((k, type(cell), cell)) or self._learn(k, cell)) is None:
                return None
            values[k] = known.value
            places += known.places
            terms += known.terms
            if known.rest is not None:
                rests[k] = known.rest
        X = np.zeros((1, self._encoder.width))
        X.put(places, terms)
        return Rows(np.array([values], float), rests, is_in_range=True, encoded=X)

    def _learn(self, k: int, cell: Any) -> _Known | None:
        encoder = self._encoder
        feature = encoder.features[k]
        (value,), rest = feature.read_with_rest([cell], Style())
        if isinstance(value, BadCell) or not encoder.lowest[k] <= value <= encoder.highest[k]:
            return None
        _, places, terms = feature.encode(np.array([value], float), rest)
        if len(self._known) >= _MAX_REMEMBERED:
            self._known.clear()
        known = _Known(value, (places + encoder.starts[k]).tolist(), terms.tolist(), rest)
        self._known[k, type(cell), cell] = known
        return known


def _are_usual(numbers: Sequence[Any], lowest: list[float], highest: list[float]) -> bool:
    return (
        NUMBER_TYPES.issuperset(map(type, numbers)) and all(map(le, lowest, numbers)) and all(map(le, numbers, highest))
    )


def _linear(machine: LinearMachine, encoder: Encoder) -> Decide:
    origin = encoder.centre.tolist()
    weights = machine.weights[:, encoder.starts] / encoder.spread  # a term that marks a missing value is 0 here
    hyperplanes = list(zip(weights.tolist(), machine.bias.tolist(), strict=True))

    def decide(row: Sequence[float]) -> list[float]:
        centred = list(map(sub, row, origin))
        return [sum(map(mul, weights, centred)) + bias for weights, bias in hyperplanes]

    return decide


def _additive(linear: LinearMachine, curves: dict[int, tuple[Floats, Floats]], encoder: Encoder) -> Decide:
    knots, outputs = [], [([], [], bias) for bias in linear.bias.tolist()]  # type: ignore[var-annotated]
    for term, centre, spread in zip(encoder.starts.tolist(), encoder.centre, encoder.spread, strict=True):
        own, heights = curves.get(term, (np.zeros(1), np.zeros((len(outputs), 1))))
        knots.append((own * spread + centre).tolist())
        slopes = np.pad(np.diff(heights) / np.diff(own), ((0, 0), (1, 1)))
        at_centre = np.hstack([heights[:, :1], heights]) - slopes * np.append(0, own)
        for (all_slopes, all_heights, _), *line in zip(
            outputs, slopes + linear.weights[:, [term]], at_centre, strict=True
        ):
            all_slopes.append((line[0] / spread).tolist())
            all_heights.append(line[1].tolist())
    origin = encoder.centre.tolist()

    def decide(row: Sequence[float]) -> list[float]:
        pieces = list(map(bisect, knots, row))
        centred = list(map(sub, row, origin))
        return [
            sum(map(mul, map(getitem, slopes, pieces), centred), sum(map(getitem, heights, pieces), bias))
            for slopes, heights, bias in outputs
        ]

    return decide


def _is_small_and_radial(machine: KernelMachine) -> bool:
    if not machine.kernel.type.is_radial or machine.warp or is_sparse(machine.vectors):
        return False
    count, width = machine.vectors.shape
    return bool(count > 0 and width <= _MAX_WEIGHTS and count * (width + len(machine.bias)) <= _MAX_KERNEL_CELLS)


def _radial(machine: KernelMachine, centre: Floats, spread: Floats) -> Decide:
    lifted = machine.lifted_vectors
    origin = (centre + machine.centre * spread).tolist()
    spreads = spread.tolist()
    coefficients = machine.coefficients_by_output()
    biases = machine.bias.tolist()
    apply = machine.kernel.apply

    def decide(row: Sequence[float]) -> list[float]:
        scaled = list(map(truediv, map(sub, row, origin), spreads))
        squared_distances = lifted.dot([*scaled, 1.0, sum(map(mul, scaled, scaled))])
        return list(map(add, coefficients.dot(apply(squared_distances)).tolist(), biases))

    return decide
