"""Leakage, which makes a held-out score look better than it is: groups, and copies of rows, on both sides."""

import math

import numpy as np

from svm_service.cells.names import suggests_identifier
from svm_service.dataset.dataset import Dataset
from svm_service.errors import counted
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.encoder import Rows, fingerprints
from svm_service.schemas import Notice
from svm_service.svm.arrays import Floats, Hashes, Ints, occurrences

_MIN_GROUPS = 20
_MAX_COLUMNS_CHECKED = 200
_MAX_CELLS_COMPARED = 200_000

_MIN_SHARE = 0.05  # of rows, below which copies mislead too little to matter
_NEAR = 0.1  # a near copy's distance, as a share of that to the next nearest row
_MAX_PROBES = 300


def repeat_notices(held_out: Rows, trained_on: Hashes) -> list[Notice]:
    """Its `share` is that of the repeats beyond chance. Where columns have few values, fresh rows repeat too."""
    is_repeat = occurrences(fingerprints(held_out), trained_on) > 0
    if not (count := int(is_repeat.sum())):
        return []
    message = (
        f"{count:,} of the {counted(len(is_repeat), 'held-out row')} ({is_repeat.mean():.1%}) repeat a training row, "
        "which can flatter the score."
    )
    some = held_out.values[:: 1 + held_out.values.size // _MAX_CELLS_COMPARED]
    by_chance = 1 - np.exp(-len(trained_on) * duplicate_probabilities(some))
    share = max(0.0, float(is_repeat.mean() - by_chance.mean()))
    return [Warnings.duplicate_rows(message).model_copy(update={"share": share})]


def group_leak_notices(data: Dataset, train: Ints, test: Ints) -> list[Notice]:
    """Warn of a column, such as a customer id, whose rows share their target and fall on both sides of the split."""
    if data.target is None or not data.task.needs_target or len(test) < 10:
        return []
    columns = [column for column in data.loaded.possible_targets if column is not data.target]
    # Columns named like identifiers come first, then those that are not numbers, then those that are not features.
    columns.sort(key=lambda column: (not suggests_identifier(column.name), column.is_numbers, column in data.features))
    for column in columns[:_MAX_COLUMNS_CHECKED]:
        if _could_be_group(column, data) and (share := _leaked_share(column, data, train, test)):
            message = (
                f"Rows with the same {column.name!r} nearly always share their {data.target.name!r}, and {share:.0%} "
                f"of the held-out rows have such a row in training. If new values of it will come, the score "
                f"flatters: give group={column.name}."
            )
            return [Warnings.possible_group_leak(message, columns=[column.name], options={"group": column.name})]
    return []


def _could_be_group(column: Column, data: Dataset) -> bool:
    if column.is_numbers:
        return column.is_integer and column.sample_distinct >= _MIN_GROUPS and not column.unit
    kind = data.features.get(column)  # texts and lists of tags share their words with others, unlike ids
    return column.distinct >= _MIN_GROUPS and not (kind and kind.has_vocabulary)


def _leaked_share(column: Column, data: Dataset, train: Ints, test: Ints) -> float:
    """The share of held-out rows whose value in this column is also in training, or 0 if that is no leak.

    It is a leak if that share is at least half, and rows with the same value have much closer targets than by chance.
    """
    groups = column.value_codes
    train_row_of_group = np.full(groups.max() + 2, -1)
    train_row_of_group[groups[train]] = train
    train_row_of_group[-1] = -1  # missing values have the code -1, and are not a group
    train_rows = train_row_of_group[groups[test]]
    is_seen = train_rows >= 0
    if is_seen.mean() < 0.5:
        return 0.0

    def distance(rows: Ints, others: Ints) -> float:
        return data.task.target_distance(data.y[rows], data.y[others])

    by_chance = distance(train, np.random.default_rng(0).permutation(train))
    if distance(test[is_seen], train_rows[is_seen]) >= 0.2 * by_chance:
        return 0.0
    # A real measurement can predict the target too, but then neighbouring values have similar targets, unlike ids.
    in_value_order = train_row_of_group[train_row_of_group >= 0]
    by_chance = distance(in_value_order, np.random.default_rng(0).permutation(in_value_order))
    is_smooth = distance(in_value_order[1:], in_value_order[:-1]) <= 0.6 * by_chance
    return 0.0 if column.is_numbers and is_smooth and not suggests_identifier(column.name) else float(is_seen.mean())


def duplicate_probabilities(values: Floats) -> Floats:
    """For each row, the probability that a fresh row equals it, going by the other rows and independent columns."""
    chances = np.ones(len(values))
    for column in values.T:
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        chances *= (counts[codes] - 1) / max(len(values) - 1, 1)
    return chances


def has_many_repeats(fingerprints: Hashes) -> bool:
    return bool((np.diff(np.sort(fingerprints)) == 0).sum() >= _MIN_SHARE * len(fingerprints))


def copy_groups(fingerprints: Hashes, strata: Ints, some_values: Floats) -> Ints | None:
    """A group for each row that it shares with its copies, or None if the columns have few enough values to repeat."""
    if len(fingerprints) * np.median(duplicate_probabilities(some_values)) > 0.1:
        return None
    # Copies with different classes stay apart, so that the folds can still be stratified.
    return np.unique(fingerprints + strata.astype(np.uint64), return_inverse=True)[1]


def has_near_copies(originals: Floats, rows: Floats) -> bool:
    """Whether more `originals` nearly equal one of the `rows` than chance explains, as after rounding."""
    rows = np.unique(rows, axis=0)
    if len(rows) < 10:
        return False
    originals = originals[:: 1 + len(originals) // _MAX_PROBES]
    found = _share_near(originals, rows, 0)
    by_chance = _share_near(rows[:: 1 + len(rows) // _MAX_PROBES], rows, 1)
    return found > by_chance + _MIN_SHARE + 4 * math.sqrt(2 * by_chance / min(len(originals), len(rows)))


def _share_near(probes: Floats, rows: Floats, skipped: int) -> float:
    """`skipped` is 1 if the probes are among the rows. An exact copy does not count: its fingerprint finds it."""
    near = 0
    for probe in probes:
        first, second = np.partition(((rows - probe) ** 2).sum(axis=1), [skipped, skipped + 1])[skipped : skipped + 2]
        near += bool(0 < first < _NEAR**2 * second)
    return near / len(probes)
