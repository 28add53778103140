"""One row through a small linear model in plain Python, which takes less time than starting NumPy's loops."""

from collections.abc import Sequence
from operator import le, mul, sub
from typing import Any

from app.model.encoder import Encoder
from app.model.machine import LinearMachine, class_pairs

MAX_WEIGHTS = 200
_NUMBER_TYPES = {float, int}


class OneRow:
    def __init__(self, encoder: Encoder, machine: LinearMachine, n_classes: int) -> None:
        self._lowest, self._highest = encoder.lowest.tolist(), encoder.highest.tolist()
        self._centre = encoder.centre.tolist()
        self._planes = list(zip((machine.weights / encoder.spread).tolist(), machine.bias.tolist(), strict=True))
        self._n_classes, self._pairs = n_classes, class_pairs(n_classes)

    def classify(self, row: Sequence[Any]) -> tuple[int, float] | None:
        """The winner and the score, as Model.classify gives them; None unless every value is an ordinary number."""
        if not (
            _NUMBER_TYPES.issuperset(map(type, row))
            and all(map(le, self._lowest, row))
            and all(map(le, row, self._highest))
        ):
            return None
        if self._n_classes == 2:
            ((weights, bias),) = self._planes
            score = sum(map(mul, weights, map(sub, row, self._centre))) + bias
            return score >= 0, score
        centred, wins = list(map(sub, row, self._centre)), [0] * self._n_classes
        duels = [(*pair, sum(map(mul, w, centred)) + b) for pair, (w, b) in zip(self._pairs, self._planes, strict=True)]
        for earlier, later, decision in duels:
            wins[later if decision >= 0 else earlier] += 1
        winner = wins.index(max(wins))
        return winner, min(d if later == winner else -d for earlier, later, d in duels if winner in (earlier, later))
