"""What the known columns do to a series, such as a promotion's lift.

It is taken out of the past, so that the windows show the series without it, and is put back into the forecast.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from svm_service.features.encoder import Encoder, Rows
from svm_service.features.feature import Feature
from svm_service.features.number import Number
from svm_service.forecast.history import History
from svm_service.svm.arrays import Floats, Ints, dense

_MOST_EFFECT = 3.0  # in logarithms, or in a series' own sizes
_BLOCK = 2**16
_RECENT = 100  # periods, that tell a series' size


def terms_of(features: list[Feature], values: Floats) -> Floats:
    if not features:
        return np.empty((len(values), 0))
    return dense(Encoder(features).encode(Rows(values.astype(float)))).clip(-10, 10)


def known_terms(features: list[Feature], values: Floats) -> Floats:
    """With the logarithms of positive numbers, since a price acts by its ratio."""
    logarithms = [
        np.log(np.nan_to_num(own.astype(float), nan=feature.fill).clip(min=feature.low / 10))
        for feature, own in zip(features, values.T, strict=True)
        if isinstance(feature, Number) and feature.low > 0
    ]
    return np.column_stack([terms_of(features, values), *(5 * own for own in logarithms)])


@dataclass(frozen=True)
class Adjusted:
    """A history less the effects. They are factors if no value is negative, and otherwise multiples of its size."""

    raw: History
    features: list[Feature]
    weights: Floats  # of `known_terms`; empty with no known columns
    are_factors: bool

    @cached_property
    def sizes(self) -> Floats:
        sizes = np.array([np.abs(self.raw.values[self.raw.of(k)][-_RECENT:]).mean() for k in self._series])
        return np.where(sizes > 0, sizes, 1.0)

    @property
    def _series(self) -> range:
        return range(len(self.raw.lengths))

    @cached_property
    def _effects(self) -> Floats:
        raw = self.raw
        effects = np.empty(len(raw.values), np.float32)
        for at in range(0, len(effects), _BLOCK):
            effects[at : at + _BLOCK] = known_terms(self.features, raw.known[at : at + _BLOCK]) @ self.weights
        is_unknown = ~raw.has_row
        for series in self._series:
            span = slice(raw.starts[series], raw.starts[series] + raw.lengths[series] + raw.horizon)
            recent = effects[raw.of(series)][~is_unknown[raw.of(series)]][-_RECENT:]
            effects[span] -= recent.mean() if len(recent) else 0.0
        effects[is_unknown] = 0.0
        return np.asarray(effects.clip(-_MOST_EFFECT, _MOST_EFFECT))

    @cached_property
    def history(self) -> History:
        raw = self.raw
        if not self.features:
            return raw
        if self.are_factors:
            return replace(raw, values=raw.values * np.exp(-self._effects))
        return replace(raw, values=raw.values - self._effects * np.repeat(self.sizes, raw.lengths + raw.horizon))

    def restored(self, values: Floats, series: Ints, places: Ints) -> Floats:
        if not self.features:
            return values
        effects = self._effects[places]
        return np.asarray(values * np.exp(effects) if self.are_factors else values + effects * self.sizes[series, None])

    def changes(self, series: Ints, places: Ints, lag: int) -> tuple[Floats, Floats]:
        """What the weights are fitted to: how the known terms moved over `lag` periods, and how the series did."""
        now, before = (self.raw.values[at] / self.sizes[series] for at in (places, places - lag))
        moves = np.log(now + 0.05) - np.log(before + 0.05) if self.are_factors else now - before
        terms = [known_terms(self.features, self.raw.known[at]) for at in (places, places - lag)]
        return terms[0] - terms[1], moves[:, None]
