"""From a batch's cells to the solver's matrix, in two steps, with warnings about unusual cells.

`read` turns each cell into one number: a number as it is, a category's code, a date's seconds, NaN for a missing value.
`encode` turns those into terms. For speed, all number columns take both steps together, with the same result.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from svm_service.cells.batch import Batch, Cells, ListBatch, Style, text_of
from svm_service.cells.numbers import LARGEST
from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import CustomMissing
from svm_service.features.feature import BadCell, Feature, RowError
from svm_service.features.number import Number
from svm_service.features.text import Text
from svm_service.schemas import Notice
from svm_service.svm.arrays import (
    Entries,
    Flags,
    Floats,
    Hashes,
    Ints,
    Matrix,
    compressed,
    stacked,
)

# X is sparse if it has at least this many terms, and less than this share of them is filled in a row.
_SPARSE_FROM = 200
_SPARSE_BELOW = 0.1
Failures = list[list[str]]  # for each row that could not be scored, the columns at fault
_MAX_QUOTED = 1000


@dataclass
class Rows:
    """Rows after `Encoder.read` and before `Encoder.encode`."""

    values: Floats  # rows x features
    cells_by_feature: dict[int, Any] = field(default_factory=dict)  # for the features that need their cells
    errors: dict[int, list[RowError]] = field(default_factory=dict)  # by row
    is_in_range: bool = False  # known to have no missing value, and nothing outside its usual range
    encoded: Floats | None = None  # their terms, if those are known already

    def __len__(self) -> int:
        return len(self.values)

    def failed_columns(self, row: int) -> list[str]:
        return [error.column for error in self.errors.get(row, ())]

    def take(self, rows: slice | Ints) -> "Rows":
        cells_by_feature = {k: cells[rows] for k, cells in self.cells_by_feature.items()}
        return Rows(self.values[rows], cells_by_feature, is_in_range=self.is_in_range)

    @property
    def size(self) -> int:
        """How many numbers and characters it holds, as a measure of its memory."""
        sizes = (
            sum(map(len, cells)) if cells.dtype == object else cells.size for cells in self.cells_by_feature.values()
        )
        return self.values.size + sum(sizes)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        cells_by_feature = {k: stacked([part.cells_by_feature[k] for part in parts]) for k in parts[0].cells_by_feature}
        return cls(np.concatenate([part.values for part in parts]), cells_by_feature)


class Encoder:
    def __init__(self, features: Sequence[Feature], missing: Sequence[str] = ()) -> None:
        self.features = list(features)
        self.missing = tuple(missing)
        self.names = [feature.name for feature in features]
        widths = [feature.width for feature in features]
        self.width = sum(widths)
        self.starts = np.cumsum([0, *widths[:-1]])  # each feature's first term
        self._numbers = [k for k, feature in enumerate(features) if isinstance(feature, Number)]
        self._others = [k for k, feature in enumerate(features) if not isinstance(feature, Number)]
        self._durations = [k for k in self._numbers if features[k].type == "duration"]
        self._marked = [k for k in self._numbers if widths[k] > 1]  # their second term is 1 for a missing value
        self._marking_terms = self.starts[self._marked] + 1
        self._number_terms = self.starts[self._numbers]
        self.joined_texts = {k: text for k, text in enumerate(features) if isinstance(text, Text) and text.is_joined}
        self.holds_numbers = not self._others  # and no other kind
        self.all_numbers = self.holds_numbers and not self._marked  # and each has one term
        self.takes_matrix = not any(feature.is_textual for feature in features)  # every input is a number
        self.has_vocabulary = any(feature.has_vocabulary for feature in features)
        self.holds_documents = any(feature.holds_documents for feature in features)
        filled = sum(feature.width if feature.type == "array" else 1 for feature in features)
        self.is_sparse = is_mostly_zeros(self.width, filled) or any(feature.is_sparse for feature in features)
        numbers = [feature for feature in features if isinstance(feature, Number)]
        self._readable = {
            k: ends for k, it in zip(self._numbers, numbers, strict=True) if (ends := it.plausible or it.held)
        }
        self.fill = np.array([feature.fill for feature in numbers])
        self.centre = np.array([feature.centre for feature in numbers])
        self.spread = np.array([feature.spread for feature in numbers])
        self.lowest, self.highest = np.array([feature.usual_range for feature in features], dtype=float).T.copy()

    @property
    def terms(self) -> list[str]:
        return [term for feature in self.features for term in feature.terms]

    @cached_property
    def inputs(self) -> list[str]:
        return [name for feature in self.features for name in feature.inputs]

    @property
    def input_starts(self) -> Ints:
        """Each input's first term."""
        return self.starts

    @property
    def most_listed(self) -> int:
        """How many inputs a reply may list one by one."""
        return len(self.features)

    @cached_property
    def has_range(self) -> Flags:
        """For each term, whether it is a measurement."""
        return np.repeat([feature.has_range for feature in self.features], [feature.width for feature in self.features])

    @property
    def term_scaling(self) -> tuple[Floats, Floats]:
        """For each term, the centre and the spread that undo its scaling."""
        centres, spreads = zip(*(feature.term_scaling for feature in self.features), strict=True)
        return np.concatenate(centres), np.concatenate(spreads)

    @property
    def directions(self) -> Floats:
        """For each term: 1 if the answer may only rise with it, -1 if it may only fall, and else 0."""
        directions = np.zeros(self.width)
        directions[self.starts] = [it.direction if isinstance(it, Number) else 0 for it in self.features]
        return directions

    def for_kernel(self, kernel: str) -> "Encoder":
        if kernel in ("linear", "additive", "auto"):  # curves and a blend's parts hold a date themselves
            return self
        return type(self)([feature.for_kernel() for feature in self.features], self.missing)

    def read(self, batch: Batch, places: Sequence[int]) -> Rows:
        """`places` holds each feature's column in the batch."""
        missing = CustomMissing(self.missing + batch.style.missing)
        doubtful = self._durations if batch.style.is_workbook else []
        if self.holds_numbers:
            rows = Rows(batch.numbers(places))
            if (
                not (missing.numbers or doubtful)
                and ((self.lowest <= rows.values) & (rows.values <= self.highest)).all()
            ):
                rows.is_in_range = True
                return rows
        else:
            rows = Rows(np.full((len(batch), len(places)), np.nan))
            if self._numbers:
                rows.values[:, self._numbers] = batch.numbers([places[k] for k in self._numbers])
        is_unread = ~(np.abs(rows.values) <= LARGEST)
        for k in doubtful:
            is_unread[:, k] = True
        for k, (low, high) in self._readable.items():
            is_unread[:, k] |= (rows.values[:, k] < low) | (rows.values[:, k] > high)
        if missing.numbers:
            is_unread |= np.isin(rows.values, missing.numbers)
        for k in np.flatnonzero(is_unread.any(axis=0)).tolist():
            unread = np.flatnonzero(is_unread[:, k])
            style = batch.style.of_column(places[k])
            cells = batch.cells(places[k], None if len(unread) == len(batch) else unread)
            self._read_cells(rows, k, unread, missing.blank(cells, style.decimal), style)
        return rows

    def _read_cells(self, rows: Rows, k: int, unread: Ints, cells: Cells, style: Style) -> None:
        """Read the `unread` rows of feature k cell by cell, and store their values and errors in `rows`."""
        feature = self.features[k]
        found, rest = feature.read_with_rest(cells.values, style)
        if not (feature.has_missing or style.fills_any_missing):
            absent = BadCell(Errors.missing_value, "has no value. None was missing in training, so it is not filled in")
            is_absent = [
                cell is None or cell != cell or (cell == "" and not feature.is_textual) for cell in cells.values
            ]
            found = [absent if lacks else value for lacks, value in zip(is_absent, found, strict=True)]
        bad = {code: value for code, value in enumerate(found) if isinstance(value, BadCell)}
        rows.values[unread, k] = np.array([np.nan if code in bad else v for code, v in enumerate(found)])[cells.codes]
        for at in np.flatnonzero(np.isin(cells.codes, list(bad))).tolist() if bad else ():
            code, fault = bad[int(cells.codes[at])]
            rows.errors.setdefault(int(unread[at]), []).append(
                RowError(code, feature.name, f"{feature.name!r} {fault}.")
            )
        if rest is not None:
            rows.cells_by_feature[k] = rest[cells.codes]

    def encode(self, rows: Rows) -> Matrix:
        if rows.encoded is not None:
            return rows.encoded
        numbers = rows.values if self.holds_numbers else rows.values[:, self._numbers]
        if not rows.is_in_range:
            numbers = np.where(np.isnan(numbers), self.fill, numbers)
        scaled = numbers - self.centre
        scaled /= self.spread
        if self.all_numbers:
            return scaled
        by_feature = {k: self.features[k].encode(rows.values[:, k], rows.cells_by_feature.get(k)) for k in self._others}
        if texts := self.joined_texts:
            by_feature.update(zip(texts, texts[min(texts)].of_unit_length([by_feature[k] for k in texts]), strict=True))
        parts = [entries._replace(columns=entries.columns + self.starts[k]) for k, entries in by_feature.items()]
        is_missing = np.isnan(rows.values[:, self._marked]) if self._marked else None
        if is_missing is not None and is_missing.any():
            absent, marked = np.nonzero(is_missing)
            parts.append(Entries(absent, self._marking_terms[marked], np.ones(len(absent))))
        if not self.is_sparse:
            X = np.zeros((len(rows), self.width))
            X[:, self._number_terms] = scaled
            for part in parts:
                X[part.rows, part.columns] = part.values
            return X
        if self._numbers:
            places = np.indices(scaled.shape).reshape(2, -1)
            parts.append(Entries(places[0], self._number_terms[places[1]], scaled.ravel()))
        X = compressed(Entries(*map(np.concatenate, zip(*parts, strict=True))), (len(rows), self.width))
        X.sort_indices()
        return X

    def row_schema(self, is_shown: Flags | None) -> dict[str, Any]:
        """The part of a row's JSON Schema that describes its fields, with a typical row as the example.

        With `is_shown`, it names only the categories, tags and words of those terms, and rounds ranges.
        """
        properties = {}
        example = {}
        for feature, start in zip(self.features, self.starts, strict=True):
            shown = None if is_shown is None else is_shown[start : start + feature.width]
            details, example[feature.name] = feature.json_schema(shown)
            types = details["type"] if isinstance(details["type"], list) else [details["type"]]
            properties[feature.name] = details | ({"type": [*types, "null"]} if feature.has_missing else {})
        return {"properties": properties, "required": self.names, "examples": [example]}

    def typical_row(self) -> Rows:
        cells = [feature.json_schema()[1] for feature in self.features]
        return self.read(ListBatch(cells, len(cells), str), range(len(cells)))

    def decode(self, terms: Floats) -> dict[str, Any]:
        """A JSON row that would be encoded as these terms, or as near as the column kinds can tell."""
        parts = np.split(terms, self.starts[1:])
        return {feature.name: feature.decode(part) for feature, part in zip(self.features, parts, strict=True)}

    def restore(self, X: Matrix) -> list[dict[str, Any]]:
        """JSON rows that are as near as can be to those that were encoded, even where no reply may show that much."""
        parts = (X[:, start : start + feature.width] for feature, start in zip(self.features, self.starts, strict=True))
        columns = [feature.restore(part) for feature, part in zip(self.features, parts, strict=True)]
        return [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]

    def empty_rows(self, rows: Rows) -> Ints:
        """Those that say nothing: every value is missing, and some column is not one whose blank means 0 or no tags."""
        if rows.is_in_range or all(feature.blank_is_a_value for feature in self.features):
            return np.empty(0, dtype=np.intp)
        return np.flatnonzero(np.isnan(rows.values).all(axis=1))

    def is_unusual(self, rows: Rows) -> Flags:
        """Rows x features: whether each value lies outside its feature's `usual_range`."""
        return np.asarray((rows.values < self.lowest) | (rows.values > self.highest))


def is_mostly_zeros(terms: int, features: int) -> bool:
    return terms >= _SPARSE_FROM and features < _SPARSE_BELOW * terms


def fingerprints(rows: Rows) -> Hashes:
    """A 64-bit hash of each row. Model files store these, so the recipe must not change."""
    values = rows.values + 0.0 if rows.is_in_range else np.where(np.isnan(rows.values), np.inf, rows.values + 0.0)
    bits = values.view(np.uint64)
    # The last bits depend on how a number was spelled, so they are rounded away.
    bits += np.uint64(2048)
    bits >>= np.uint64(12)
    bits += np.arange(1, values.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(31)
        bits *= np.uint64(multiplier)
    hashes: Hashes = (bits ^ (bits >> np.uint64(31))).sum(axis=1, dtype=np.uint64)
    return hashes


class InputWarnings:
    """Counts missing values, unseen values and values far out of range, over any number of batches."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._missing: Counter[int] = Counter()
        self._unusual: Counter[int] = Counter()
        self._first: dict[int, float] = {}
        self._cells: dict[int, list[str]] = {}

    def add_missing(self, rows: Rows) -> None:
        if not rows.is_in_range:
            self.count_missing(np.isnan(rows.values).sum(axis=0))

    def count_missing(self, counts: Ints) -> None:
        self._missing.update({k: int(counts[k]) for k in np.flatnonzero(counts).tolist()})

    def add(self, rows: Rows, batch: Batch, places: Sequence[int], is_included: Flags | None = None) -> None:
        """Count a batch's missing values and unusual values, in all rows or only in those that `is_included` marks."""
        if rows.is_in_range:
            return
        is_unusual = self._encoder.is_unusual(rows)
        if is_included is not None and not is_included.all():
            is_unusual &= is_included[:, None]
            rows = Rows(np.where(is_included[:, None], rows.values, 0.0))
        self.add_missing(rows)
        for k in np.flatnonzero(is_unusual.any(axis=0)).tolist():
            unusual = np.flatnonzero(is_unusual[:, k])
            self._unusual[k] += len(unusual)
            self._first.setdefault(k, rows.values[unusual[0], k])
            if len(cells := self._cells.get(k, [])) < _MAX_QUOTED:
                more = map(text_of, batch.cells(places[k], unusual[:_MAX_QUOTED]).values)
                self._cells[k] = list(dict.fromkeys([*cells, *more]))

    def notices(self) -> list[Notice]:
        features = self._encoder.features
        found = [
            Warnings.gaps_filled(
                f"{features[k].name!r}: filled {counted(count, 'missing value')} with {features[k].filling()}.",
                columns=[features[k].name],
            )
            for k, count in sorted(self._missing.items())
        ]
        found += [
            features[k].unusual_notice(count, self._first[k], self._cells[k]) for k, count in self._unusual.items()
        ]
        return sorted(found, key=lambda notice: notice.code != Warnings.unseen_category.name)


def duplicate_probabilities(values: Floats) -> Floats:
    """For each row, the probability that a fresh row equals it, going by the other rows and independent columns."""
    chances = np.ones(len(values))
    for column in values.T:
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        chances *= (counts[codes] - 1) / max(len(values) - 1, 1)
    return chances
