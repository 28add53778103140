"""How many rows a fit has memory for."""

from svm_service.dataset.dataset import Dataset
from svm_service.features.array import Array, length_of
from svm_service.features.category import Category
from svm_service.features.column import Column
from svm_service.features.encoder import is_mostly_zeros
from svm_service.features.feature import Feature
from svm_service.features.number import Number
from svm_service.limits import MB, TableLimits, memory_limit

_PROGRAM_BYTES = 300 * MB  # the libraries, the compiled solvers and the reader's buffers
_BYTES_PER_ROW = 150  # targets, splits, fingerprints and the solver's vectors
_BYTES_PER_CELL = 10  # as it was read
_BYTES_PER_TERM = 16
_BYTES_PER_COPIED_TERM = 24  # a quantity's solver has each row twice, and a pair of classes copies its rows
_BYTES_FOR_PAIRS_AT_ONCE = 120  # a second solver's vectors
_BYTES_PER_FURTHER_CLASS = 16  # a row has a multiplier against each, in the fit and in a fold
_OTHER_TERMS = 24  # about those of a date, and of the tags or words in a short cell


def room_for_rows(limits: TableLimits) -> float:
    limit = memory_limit(limits.fit_memory_mb)
    return max(limit - _PROGRAM_BYTES, 0.15 * limit)


def term_count(data: Dataset, max_levels: int) -> int:
    """About as many as its columns will encode to."""

    def of(column: Column, kind: type[Feature]) -> int:
        if kind is Category:
            return min(column.distinct, max_levels)
        return 1 if issubclass(kind, Number) else length_of(column) if kind is Array else _OTHER_TERMS

    return sum(of(column, kind) for column, kind in data.features.items())


def bytes_per_row(cells: float, data: Dataset | None = None, max_levels: int = 0) -> float:
    """A long text counts as several cells. Until the columns' kinds are known, each cell counts as one term."""
    if data is None:
        return _BYTES_PER_ROW + (_BYTES_PER_CELL + _BYTES_PER_TERM) * cells
    terms = term_count(data, max_levels)
    if is_mostly_zeros(terms, len(data.features)):
        terms = 3 * len(data.features)
    further_classes = max(len(data.task.labels) - 2, 0)
    per_term = _BYTES_PER_COPIED_TERM if further_classes or data.task.name == "regression" else _BYTES_PER_TERM
    for_pairs = _BYTES_FOR_PAIRS_AT_ONCE + _BYTES_PER_FURTHER_CLASS * further_classes if further_classes else 0
    return _BYTES_PER_ROW + _BYTES_PER_CELL * cells + per_term * terms + for_pairs


def planned_memory_mb(limits: TableLimits) -> int:
    return int(memory_limit(limits.fit_memory_mb) // MB)
