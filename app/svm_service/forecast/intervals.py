"""How far forecasts err, as backtests showed it: by step, and in each window's own scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svm_service.svm.arrays import Floats

_LEVELS = np.linspace(0, 1, 1001)
_LEAST_GROWTH = 0.03  # of the width, as a power of the step


@dataclass(frozen=True)
class Intervals:
    spreads: Floats  # for each step, rising
    quantiles: Floats  # of the errors over their spread

    @classmethod
    def of(cls, errors: Floats, independent: float) -> Self:
        """`errors` are origins x steps with NaN, and are worth so many `independent` ones."""
        steps = np.arange(1, errors.shape[1] + 1)
        is_known = np.isfinite(errors)
        if not is_known.any():
            return cls(np.sqrt(steps), np.linspace(-2, 2, len(_LEVELS)))
        sizes = np.abs(np.where(is_known, errors, 0.0))
        counts = is_known.sum(axis=0)
        means = sizes.clip(max=np.quantile(sizes[is_known], 0.98)).sum(axis=0) / counts.clip(min=1)
        growth = 0.5  # a random walk's
        if np.count_nonzero(used := means > 0) > 1:
            found = np.polyfit(np.log(steps[used]), np.log(means[used]), 1, w=np.sqrt(counts / steps**0.5)[used])[0]
            growth = float(np.clip(found + (0.3 - found) * 5 / (5 + independent), _LEAST_GROWTH, 1.0))
        spreads = steps**growth
        # Few errors miss the tails, as Student's t has it.
        return cls(spreads, np.quantile((errors / spreads)[is_known], _LEVELS) * (1 + 1 / independent))

    def around(self, values: Floats, scales: Floats, share: float, floor: float | None) -> tuple[Floats, Floats]:
        low, high = np.interp([(1 - share) / 2, (1 + share) / 2], _LEVELS, self.quantiles)
        widths = scales * self.spreads
        lows = values + min(low, 0.0) * widths
        return lows if floor is None else lows.clip(min=floor), values + max(high, 0.0) * widths
