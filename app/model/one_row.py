"""One row through a small linear model in plain Python, which takes less time than starting NumPy's loops."""

from collections.abc import Sequence
from operator import le, mul, sub
from typing import Any

from app.model.batch import NUMBER_TYPES
from app.model.machine import LinearMachine, class_pairs
from app.model.model import Model
from app.model.tasks import Classification, Regression

_MOST_WEIGHTS = 200


class OneRow:
    """A shortcut. A property test holds it equal to `Model.answer`."""

    def __init__(self, model: Model, machine: LinearMachine) -> None:
        encoder = model.encoder
        self._lowest = encoder.lowest.tolist()
        self._highest = encoder.highest.tolist()
        self._centre = encoder.centre.tolist()
        self._planes = list(zip((machine.weights / encoder.spread).tolist(), machine.bias.tolist(), strict=True))
        self._classes = model.task.labels
        self._pairs = class_pairs(len(self._classes))
        self._cut = getattr(model.task, "cut", 0.0)

    @classmethod
    def of(cls, model: Model) -> "OneRow | None":
        machine = model.machine
        is_small = isinstance(machine, LinearMachine) and machine.weights.size <= _MOST_WEIGHTS
        is_plain = model.encoder.all_numbers and not model.encoder.missing
        if is_small and is_plain and isinstance(model.task, Classification | Regression):
            assert isinstance(machine, LinearMachine)
            return cls(model, machine)
        return None

    def answer(self, row: Sequence[Any]) -> dict[str, Any] | None:
        """None unless every value is an ordinary number."""
        if not (
            NUMBER_TYPES.issuperset(map(type, row))
            and all(map(le, self._lowest, row))
            and all(map(le, row, self._highest))
        ):
            return None
        if len(self._planes) == 1:
            ((weights, bias),) = self._planes
            score = sum(map(mul, weights, map(sub, row, self._centre))) + bias
            return {"label": self._classes[score >= self._cut], "score": score} if self._classes else {"value": score}
        centred = list(map(sub, row, self._centre))
        decisions = [sum(map(mul, weights, centred)) + bias for weights, bias in self._planes]
        wins = [0] * len(self._classes)
        for (earlier, later), decision in zip(self._pairs, decisions, strict=True):
            wins[later if decision >= 0 else earlier] += 1
        winner = wins.index(max(wins))
        own = (d if pair[1] == winner else -d for pair, d in zip(self._pairs, decisions, strict=True) if winner in pair)
        return {"label": self._classes[winner], "score": min(own)}
