"""Whether whole numbers are quantities, or classes and codes. The rows of neighbouring quantities are alike."""

import numpy as np

from svm_service.cells.names import suggests_classes, suggests_quantity
from svm_service.features.column import Column
from svm_service.features.duration import Duration
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.label_column import FEW, is_usable
from svm_service.tasks.targets import Targets

_MAX_ROWS = 20_000
_MAX_COLUMNS = 100
_MAX_LEVELS = 12  # of a category, that are compared
_SHUFFLES = 20
_BEYOND_CHANCE = 5.0  # standard deviations
_ORDERED_BELOW = 0.5  # in roughness, as is the next
_CODES_ABOVE = 0.8
_SURELY_CODES = 0.95
_THIN_TAIL = 0.03  # of the rows
_TROUGH = 20  # times as rare; chosen by eye, so that the classes of Shuttle stay classes
_MAX_CLASSES_COMPARED = 10
_MIN_CODES = 20  # a tree or a bent line can tell fewer values apart as they are
_MIN_REPEATS = 5


def quantity_or_classes(target: Column, columns: list[Column], max_classes: int) -> tuple[bool, str]:
    """Whether the target is a quantity, and a clause that says why. Words are classes, which needs no saying."""
    if Duration.recognises(target):
        return True, "it holds durations"
    if not target.is_numbers:
        return False, ""
    if target.distinct <= 2:
        return False, "it has two values"
    if target.is_continuous or target.distinct > min(max_classes, max(FEW, 0.9 * target.rows)):
        return True, f"it holds {target.distinct:,} different numbers"
    if target.distinct == target.number_count:
        return True, "no number in it comes twice"
    if suggests_classes(target.name):
        return False, "its name suggests classes"
    if suggests_quantity(target.name) or not target.is_integer:
        return True, "its name suggests an amount" if target.is_integer else "it holds fractions"
    rows = np.flatnonzero(~np.isnan(target.values))[:: 1 + target.rows // _MAX_ROWS]
    if target.distinct <= FEW and _has_a_trough(target.values[rows]):
        return False, "some of its values are far rarer than those on either side, which a quantity's seldom are"
    others = [column for column in columns[:_MAX_COLUMNS] if column is not target and is_usable(column)]
    measures = [measures_of(column, rows) for column in others]
    found = roughness(target.values[rows], np.hstack(measures)) if measures and target.distinct > 3 else None
    is_ordered = (found or 0.0) < _SURELY_CODES or _goes_on_from_zero(target.values[rows], np.hstack(measures))
    if is_ordered and _falls_away(target.values[rows]):
        return True, "its values grow rarer towards the ends, as those of a count or a rating do"
    if found is None:
        return target.distinct > FEW, f"it holds {target.distinct:,} different whole numbers"
    if found < (_ORDERED_BELOW if target.distinct <= FEW else _CODES_ABOVE):
        return True, "rows with neighbouring values of it are alike"
    return False, "rows with neighbouring values of it are no more alike than others"


def _goes_on_from_zero(values: Floats, measures: Floats) -> bool:
    """Whether rows with 2 or more differ from those with 1 as those do from rows with 0.

    In a count of rare events, the first step outweighs all others, so its roughness says nothing.
    """
    levels = (values == 0, values == 1, values > 1)
    if not all(level.any() for level in levels):
        return False
    first, second = np.diff([measures[level].mean(axis=0) for level in levels], axis=0) / (
        measures.std(axis=0) + 1e-300
    )
    return bool(first @ second > 0)


def _has_a_trough(values: Floats) -> bool:
    counts = np.unique(values, return_counts=True)[1]
    sides = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return bool((sides > _TROUGH * (counts + 1)).any())


def _falls_away(values: Floats) -> bool:
    """Whether four or more values get rarer on each side of the commonest, but for chance, and end in a thin tail."""
    counts = np.unique(values, return_counts=True)[1]
    outwards = np.where(np.arange(len(counts) - 1) < counts.argmax(), -1, 1)
    rises = outwards * np.diff(counts) / np.sqrt(counts[1:] + counts[:-1])
    has_tail = min(counts[0], counts[-1]) < _THIN_TAIL * len(values)
    return bool(len(counts) >= 4 and has_tail and rises.max() < 2 and np.mean(rises < -2) >= 0.5)


def measures_of(column: Column, rows: Ints) -> Floats:
    if column.is_numbers:
        return ranks(column.values[rows])[:, None]
    codes = column.levels.codes[rows] + 1
    return np.equal.outer(codes, np.argsort(-np.bincount(codes), kind="stable")[:_MAX_LEVELS]) * 1.0


def ranks(values: Floats) -> Floats:
    ordered = np.sort(values)
    return np.asarray(np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right"), float)


def code_columns(columns: list[Column], y: Targets, has_classes: bool, rows: Ints) -> list[Column]:
    """Those of the number columns that act as codes in these rows, whatever their names."""
    if not (columns := list(filter(could_be_codes, columns))):
        return []
    targets = target_measures(y[rows], has_classes)
    return [column for column in columns if _acts_as_codes(column, rows, targets)]


def target_measures(y: Targets, has_classes: bool) -> Floats:
    """A few columns of numbers that stand for the targets: the commonest classes or labels, or a quantity's ranks."""
    if y.ndim > 1:
        return y[:, np.argsort(-y.sum(axis=0), kind="stable")[:_MAX_CLASSES_COMPARED]]
    if not has_classes:
        return ranks(y)[:, None]
    commonest = np.argsort(-np.bincount(y.astype(np.intp)), kind="stable")
    return np.equal.outer(y, commonest[: min(len(commonest) - 1, _MAX_CLASSES_COMPARED)]) * 1.0


def could_be_codes(column: Column) -> bool:
    is_free = not (column.is_numeric or column.direction or suggests_quantity(column.name))
    return is_free and column.sample_distinct >= _MIN_CODES and column.is_integer


def _acts_as_codes(column: Column, rows: Ints, targets: Floats) -> bool:
    """Whether rows with one value of it have like targets, and rows with the next value do not."""
    known = np.flatnonzero(~np.isnan(column.values[rows]))[:: 1 + len(rows) // (10 * _MAX_ROWS)]
    values = column.values[rows[known]]
    if len(values) < _MIN_REPEATS * max(len(np.unique(values)), _MIN_CODES):
        return False
    if _is_shaped_like_a_quantity(values):
        return False
    return (roughness(values, targets[known]) or 0.0) > _CODES_ABOVE


def _is_shaped_like_a_quantity(values: Floats) -> bool:
    """Whether people rounded many of them to a five or a ten, or they thin out smoothly on both sides as counts do."""
    distinct, counts = np.unique(values, return_counts=True)
    is_round = distinct % 5 == 0
    if 5 <= is_round.sum() <= len(distinct) - 5 and np.median(counts[is_round]) > 3 * np.median(counts[~is_round]):
        return True
    is_dense = len(distinct) > 0.7 * (np.quantile(distinct, 0.8) - distinct[0])
    return bool(is_dense and (distinct[0] == 0 or counts.argmax() > 2) and _falls_smoothly(counts))


def _falls_smoothly(counts: Ints) -> bool:
    steps = np.diff(np.sqrt(counts))  # whose noise is about 0.7, however large the counts
    outwards = np.where(np.arange(len(steps)) < counts.argmax(), -1, 1)
    return bool((outwards * steps).max() < 2.5 and counts.max() > 10 * counts[-3:].mean())


def roughness(values: Floats, measures: Floats) -> float | None:
    """How much the mean measures differ between neighbouring values, over how much they do between any two.

    It is near 0 for a quantity and near 1 for codes. None if the means differ no more than chance explains.
    """
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    measures = measures[:, measures.std(axis=0) > 0]
    if not measures.size or len(counts) > len(values) / 2:
        return None
    measures = (measures - measures.mean(axis=0)) / measures.std(axis=0)
    means = np.column_stack([np.bincount(codes, column) for column in measures.T]) / counts[:, None]
    noise = float(((measures - means[codes]) ** 2).mean()) * len(values) / (len(values) - len(counts))

    def excess(order: Ints) -> float:
        """The squared difference between one mean and the next, less what noise explains."""
        variances = 1 / counts[order[1:]] + 1 / counts[order[:-1]]
        return float(np.mean((np.diff(means[order], axis=0) ** 2).mean(axis=1) / variances)) - noise

    random = np.random.default_rng(0)
    between_any = np.mean([excess(random.permutation(len(counts))) for _ in range(_SHUFFLES)])
    if between_any <= _BEYOND_CHANCE * noise * (2 / (len(counts) - 1) / min(measures.shape[1], 4)) ** 0.5:
        return None
    return excess(np.arange(len(counts))) / float(between_any)
