"""One row through a small linear model in plain Python, which takes less time than starting NumPy's loops."""

from collections.abc import Sequence
from operator import le, mul, sub
from typing import Any

from app.cells.batch import NUMBER_TYPES
from app.model.model import Model
from app.svm.machine import LinearMachine
from app.tasks.answerer import RowAnswerer

_MAX_WEIGHTS = 200


class OneRow:
    """A faster `Model.answer` for a single row of numbers. A property test checks that the two agree."""

    def __init__(self, model: Model, machine: LinearMachine, answerer: RowAnswerer) -> None:
        encoder = model.encoder
        self._lowest = encoder.lowest.tolist()
        self._highest = encoder.highest.tolist()
        self._centre = encoder.centre.tolist()
        self._hyperplanes = list(zip((machine.weights / encoder.spread).tolist(), machine.bias.tolist(), strict=True))
        self._answerer = answerer

    @classmethod
    def of(cls, model: Model) -> "OneRow | None":
        """The shortcut for this model, or None unless it is a small linear model whose features are all numbers."""
        machine = model.machine
        if not isinstance(machine, LinearMachine) or machine.weights.size > _MAX_WEIGHTS:
            return None
        if not model.encoder.all_numbers or model.encoder.missing:
            return None
        answerer = model.answerer.row_answerer()
        return cls(model, machine, answerer) if answerer else None

    def answer(self, row: Sequence[Any]) -> dict[str, Any] | None:
        """The row's answer, or None if a value is not a number in its feature's usual range."""
        if not (
            NUMBER_TYPES.issuperset(map(type, row))
            and all(map(le, self._lowest, row))
            and all(map(le, row, self._highest))
        ):
            return None
        if len(self._hyperplanes) == 1:
            ((weights, bias),) = self._hyperplanes
            return self._answerer([sum(map(mul, weights, map(sub, row, self._centre))) + bias])
        centred = list(map(sub, row, self._centre))
        return self._answerer([sum(map(mul, weights, centred)) + bias for weights, bias in self._hyperplanes])
