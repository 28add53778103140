"""Whether a new forecaster may take the place of the active one."""

import numpy as np

from svm_service.cells.levels import level_key
from svm_service.cells.names import match_names
from svm_service.errors import figure, quoted
from svm_service.forecast.model import Forecaster
from svm_service.svm.arrays import Floats

_MAX_COMPARED = 500  # series
_OTHER_VALUES = 1.4  # the factor by which the same periods may differ
_OTHER_LEVEL = 8.0  # and by which later ones may
_RECENT = 60


def breaking_changes(new: Forecaster, old: Forecaster) -> list[str]:
    """What callers of the old one would notice at once."""
    found = []
    if match_names([new.facts.target], [old.facts.target]) != [0]:
        found.append(f"it forecasts {new.facts.target!r}, not {old.facts.target!r}")
    if len(new.columns.series) != len(old.columns.series):
        found.append(f"its series go by {quoted(new.columns.series) or 'nothing'}")
    if new.history.horizon < old.history.horizon:
        found.append(f"its horizon is {new.history.horizon}, not {old.history.horizon}")
    names = [feature.name for feature in new.columns.known]
    places = match_names(names, [feature.name for feature in old.columns.known])
    if added := [name for name, place in zip(names, places, strict=True) if place is None]:
        found.append(f"it needs the future of {quoted(added)}")
    return found


def signs_of_breakage(new: Forecaster, old: Forecaster, old_name: str) -> list[str]:
    """A sentence for each. There are none if this is another table altogether."""
    numbers = {frozenset(map(level_key, key)): number for number, key in enumerate(new.keys)}
    live = np.flatnonzero(old.history.is_live).tolist()
    pairs = [(numbers.get(frozenset(map(level_key, old.keys[k]))), k) for k in live]
    shared = [(ours, theirs) for ours, theirs in pairs if ours is not None]
    if not shared or match_names([new.facts.target], [old.facts.target]) != [0]:
        return []
    ours, theirs = new.layout.periods, old.layout.periods
    if ours.name != theirs.name:
        return [f"Beside {old_name}, its step is {ours.name}, not {theirs.name}."]
    clauses = []
    ends = [int((model.history.firsts + model.history.lengths).max()) - 1 for model in (new, old)]
    if ours.times(np.array(ends[:1])) < theirs.times(np.array(ends[1:]) - 1) + 1e-9:
        clauses.append(f"its history ends at {ours.shown(ends[0])}, not at {theirs.shown(ends[1])} or later")
    elif (kept := sum(bool(new.history.is_live[number]) for number, _ in shared)) < len(live) / 2:
        clauses.append(f"it forecasts only {kept:,} of the {len(live):,} series")
    # A model holds only as much history as a forecast looks at, so a long table may well be cut to its later years.
    if (length := new.history.typical_length) < old.history.typical_length / 2:
        clauses.append(f"a typical series has only {length:,} periods, so the earlier history seems to be lacking")
    same, later = [], []
    for number, old_number in shared[:: 1 + len(shared) // _MAX_COMPARED]:
        (times, values), (old_times, old_values) = _observed(new, number), _observed(old, old_number)
        _, at, old_at = np.intersect1d(times, old_times, return_indices=True)
        with np.errstate(all="ignore"):
            same.append(np.abs(values[at]).sum() / np.abs(old_values[old_at]).sum())
            recent = np.abs(values[times > old_times[-1]][-_RECENT:])
            later.append(recent.sum() / len(recent) / np.abs(old_values[-_RECENT:]).mean())
    for ratios, limit, what in ((same, _OTHER_VALUES, "the same periods"), (later, _OTHER_LEVEL, "the new periods")):
        if len(known := np.array(ratios)[np.isfinite(ratios)]) and not 1 / limit < np.median(known) < limit:
            clauses.append(f"the values of {what} are {figure(float(np.median(known)))} times as large")
            break
    return [f"Beside {old_name}, {clause}." for clause in clauses]


def _observed(model: Forecaster, series: int) -> tuple[Floats, Floats]:
    history = model.history
    within = np.flatnonzero(history.is_observed[history.of(series)])
    within = within if len(within) else np.arange(history.lengths[series])
    return model.layout.periods.times(history.firsts[series] + within), history.values[history.of(series)][within]
