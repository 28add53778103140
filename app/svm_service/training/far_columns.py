"""Columns that lie further from a model's baseline than drift would take them: in another unit, empty, or recoded."""

import numpy as np

from svm_service.errors import figure, quoted
from svm_service.features.date import Date
from svm_service.features.encoder import Rows
from svm_service.features.number import Number
from svm_service.model.baseline import FIRST_BIN, GAP_BIN, MAX_COLUMNS, UNSEEN_BIN, drift_inputs
from svm_service.model.model import Model
from svm_service.scoring.drift import Wording, largest_move, wordings_of
from svm_service.svm.arrays import Floats

_FAR = 0.6  # the share of rows that moved across one value; a shift of 1.7 standard deviations moves so many
_MORE_MISSING = 0.3  # the rise in the share of gaps or of unseen values
_MANY_LEVELS = 50  # past which new ones keep coming, as with customers
_OUTSIDE = 0.05  # the share of rows beyond the old range by its whole width
_FACTORS = 1.03 ** np.arange(-470, 471)  # from a millionth to a million
_OTHER_UNIT = 1.9  # the least factor; from pounds to kilograms it is 2.2


def far_columns(model: Model, whole: Rows, recent: Rows, exempt: set[str]) -> list[str]:
    """A clause for each such column. `recent` are those of the `whole` table's rows that are new to the model.

    Recent rows may be of one season, and so keep to a part of the old range. Only in the whole table does that count.
    """
    baseline = model.baseline
    if baseline is None:
        return []
    recent_values = drift_inputs(model.encoder, recent)
    counts = [baseline.counts, baseline.count(drift_inputs(model.encoder, whole), 0), baseline.count(recent_values, 0)]
    histograms = zip(
        baseline.edges, recent_values.T, *(np.split(own, baseline.starts[1:]) for own in counts), strict=False
    )
    clauses: dict[str, str] = {}
    for feature in model.encoder.features[:MAX_COLUMNS]:
        for wording, (edges, values, before, overall, now) in zip(wordings_of(feature), histograms, strict=False):
            if feature.name in exempt or not before.sum():
                continue
            noise = float(np.sqrt(1 / before.sum() + 1 / now.sum()))
            before, overall, now = (own / own.sum() for own in (before, overall, now))
            edges = edges[: len(before) - FIRST_BIN - 1]
            if isinstance(feature, Date):  # later dates are no fault
                clause = _more_missing(wording, before, now, noise, GAP_BIN)
            else:
                clause = _fault(wording, edges, values, before, now, noise)
                if not clause and isinstance(feature, Number):
                    clause = _unit_of_rare_amounts(feature, values)
                if not clause and _moved_share(wording, before, overall) > _FAR + noise:
                    clause = largest_move(wording, edges, before, overall)
            if clause:
                clauses.setdefault(feature.name, f"in {quoted([feature.name])} {clause}")
    return list(clauses.values())


def _fault(wording: Wording, edges: Floats, values: Floats, before: Floats, now: Floats, noise: float) -> str | None:
    clause = _more_missing(wording, before, now, noise, GAP_BIN) or _more_missing(
        wording, before, now, noise, UNSEEN_BIN
    )
    known = np.sort(values[np.isfinite(values)])
    if clause or wording.names or not len(known) or not before[FIRST_BIN:].sum():
        return clause
    below = np.cumsum(before[FIRST_BIN:-1]) / before[FIRST_BIN:].sum()
    if factor := _change_of_unit(edges, below, known, noise):
        return f"the {wording.noun} are about {factor:g} times what they were, as if in another unit"
    # The outermost edges lie beyond the range by its width. A positive column can also be far too near 0.
    lowest = (2 * edges[0] + edges[-1]) / 3
    outside = now[FIRST_BIN] + now[-1] + (lowest > 0) * np.mean((known > 0) & (known < lowest / 4))
    if outside > _OUTSIDE and outside * len(values) >= 5 and len(edges) > 4:
        return f"{outside:.0%} of the values lie far outside the old range"
    if (known == 0).mean() > 0.99 and len(edges) > 10:
        return "nearly all values are 0"
    return None


def _unit_of_rare_amounts(feature: Number, values: Floats) -> str | None:
    """For a column such as arrears, which is nearly always 0, so that its deciles say nothing of its amounts."""
    amounts = np.abs(values[np.isfinite(values) & (values != 0)])
    largest = max(abs(feature.low), abs(feature.high))
    if feature.fill != 0 or len(amounts) < 5 or not largest:
        return None
    if (outside := np.mean(amounts > 2 * largest)) > 0.3:
        return f"{outside:.0%} of the values other than 0 are over twice the old maximum"
    # The root mean square of the old amounts, were they as frequent as these. It is known if they were standardised.
    was = np.hypot(feature.centre, feature.spread) / np.sqrt(len(amounts) / len(values))
    if feature.centre and len(amounts) >= 20 and amounts.max() < min(was, largest) / 10:
        return f"the largest value went from {figure(largest)} to {figure(amounts.max())}, as if in another unit"
    return None


def _more_missing(wording: Wording, before: Floats, now: Floats, noise: float, kind: int) -> str | None:
    allowed = 0.8 if kind == UNSEEN_BIN and len(wording.names) > _MANY_LEVELS else _MORE_MISSING
    if now[kind] - before[kind] <= allowed + noise:
        return None
    return f"{'gaps' if kind == GAP_BIN else wording.unseen} went from {before[kind]:.0%} to {now[kind]:.0%} of rows"


def _moved_share(wording: Wording, before: Floats, now: Floats) -> float:
    """The largest move across one edge or, for categories, into or out of one of them."""
    change = (now - before)[FIRST_BIN:]
    return float(np.abs(change if wording.names else np.cumsum(change)).max())


def _change_of_unit(edges: Floats, below: Floats, known: Floats, noise: float) -> float | None:
    """The factor that brings the old distribution onto the new one, if there is one and it is far from 1."""
    # An edge lies a hair beside its value, and rounding in another unit could put that value on either side.
    scaled = np.outer(_FACTORS, edges)
    least, most = (np.searchsorted(known, scaled + sign * 0.03 * np.abs(scaled)) / len(known) for sign in (-1, 1))
    distances = np.maximum(least - below, below - most).clip(min=0).max(axis=1)
    is_near = (_FACTORS < _OTHER_UNIT) & (_FACTORS > 1 / _OTHER_UNIT)
    best = distances.min()
    if (
        best > 0.03 + noise
        or distances[is_near].min() < best + 0.01 + noise / 2
        or distances[len(_FACTORS) // 2] < 0.1 + 2 * noise
    ):
        return None
    return float(f"{np.median(_FACTORS[distances <= best]):.2g}")
