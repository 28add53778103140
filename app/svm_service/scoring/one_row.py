"""One row through a small model, mostly in plain Python, which takes less time than starting NumPy's loops."""

from collections.abc import Callable, Sequence
from operator import add, le, mul, sub, truediv
from typing import Any

from svm_service.cells.batch import NUMBER_TYPES
from svm_service.features.encoder import Encoder
from svm_service.model.model import Model
from svm_service.svm.arrays import Floats, is_sparse
from svm_service.svm.machine import KernelMachine, LinearMachine
from svm_service.tasks.answers import RowAnswerer

_MAX_WEIGHTS = 200
_MAX_KERNEL_CELLS = 20_000

Decide = Callable[[Sequence[float]], list[float]]  # from a row as it was sent to its decision values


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
        if answerer and isinstance(machine, LinearMachine) and machine.weights.size <= _MAX_WEIGHTS:
            return cls(model, _linear(machine, encoder), answerer)
        if answerer and encoder.all_numbers and isinstance(machine, KernelMachine) and _is_small_and_radial(machine):
            return cls(model, _radial(machine, encoder.centre, encoder.spread), answerer)
        return None

    def answer(self, row: Sequence[Any]) -> dict[str, Any] | None:
        """The row's answer, or None if a value is not a number in its feature's usual range."""
        if not (
            NUMBER_TYPES.issuperset(map(type, row))
            and all(map(le, self._lowest, row))
            and all(map(le, row, self._highest))
        ):
            return None
        return self._answerer(self._decide(row))


def _linear(machine: LinearMachine, encoder: Encoder) -> Decide:
    origin = encoder.centre.tolist()
    weights = machine.weights[:, encoder.starts] / encoder.spread  # a term that marks a missing value is 0 here
    hyperplanes = list(zip(weights.tolist(), machine.bias.tolist(), strict=True))

    def decide(row: Sequence[float]) -> list[float]:
        centred = list(map(sub, row, origin))
        return [sum(map(mul, weights, centred)) + bias for weights, bias in hyperplanes]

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
