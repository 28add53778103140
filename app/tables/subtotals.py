"""Finding subtotals by their sums, whatever they are called.

A subtotal adds up the rows since the one before it. Rows of data do that by chance too, as 1, 2, 3 does, so each match
earns points for what chance would not explain: many digits, blanks or means beside them, a label like "North Total".
"""

import math
import re
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from app.arrays import Flags, Floats
from app.tables.arrow_columns import as_floats
from app.tables.batches import FileBatch

ROUNDING = 0.005  # the share by which a total may differ from the sum of its rows, which were rounded one by one
SEARCHED_ROWS = 20_000  # a table with no subtotal among these is taken to have none
_MAX_COLUMNS = 12
_MAX_CHANCE_MATCHES = 200
_MAX_LEVELS = 200  # earlier subtotals from which a total of subtotals may start
_POINTS_FOR_A_ROW = 3
_POINTS_FOR_A_TABLE = 6
_MIN_UNDER_A_LONE_TOTAL = 5


class Subtotals:
    def __init__(self, width: int, number_places: list[int], total_pattern: str) -> None:
        self._number_places = _ends_of(number_places)
        self._other_places = _ends_of(sorted({*range(width)} - {*number_places}))
        self._total_pattern = total_pattern
        self._sums = np.zeros(len(self._number_places))  # of the data rows since the last subtotal
        self._peaks = self._sums.copy()  # the largest of those rows' values
        self._count = 0  # of those rows
        self._group_sums: list[Floats] = []
        # Subtotals look alike, so matches support each other only if the same cells of theirs are blank.
        self._points_by_blanks: dict[bytes, list[int]] = {}
        self._matched: set[float] = set()  # a repeating pattern earns nothing by matching the same sums again
        self._is_convinced = False
        self._rows_seen = 0
        self._chance_matches = 0

    def find(self, batch: FileBatch, is_total: Flags, is_skipped: Flags, is_last: bool) -> list[int]:
        """The batch's rows that are subtotals. `is_total` marks those already known by name."""
        has_given_up = self._rows_seen >= SEARCHED_ROWS or self._chance_matches > _MAX_CHANCE_MATCHES
        if not self._number_places or (has_given_up and not self._is_convinced):
            return []
        self._rows_seen += len(batch)
        cells = _Cells(batch, self._number_places, self._other_places)
        values = np.where(is_skipped[:, None], 0, np.nan_to_num(cells.values, posinf=0, neginf=0)).clip(-1e100, 1e100)
        found = []
        at = 0
        step = 64
        while at < len(batch) and (self._is_convinced or self._chance_matches <= _MAX_CHANCE_MATCHES):
            some = values[at : at + step]
            sums_above = self._sums + np.cumsum(some, axis=0) - some
            is_match = _adds_up(some, sums_above).any(axis=1) | is_total[at : at + step]
            is_match[0] |= self._count == 0 and bool(self._group_sums)
            row = at + (int(is_match.argmax()) if is_match.any() else len(some))
            self._add(values[at:row])
            at = row
            step = 64 if is_match.any() else 2 * step
            if not is_match.any():
                continue
            at += 1
            if is_total[row]:
                self._close_group()
            elif self._is_total_of_subtotals(values[row]):
                found.append(row)
            elif self._count and self._is_subtotal(cells, row, is_last and at == len(batch)):
                found.append(row)
                self._close_group()
            elif not is_skipped[row]:
                self._chance_matches += self._count > 0
                self._add(values[row:at])
        return found if self._is_convinced else []

    def _add(self, rows: Floats) -> None:
        self._sums = self._sums + rows.sum(axis=0)
        self._peaks = np.maximum(self._peaks, np.abs(rows).max(axis=0, initial=0))
        self._count += len(rows)

    def _close_group(self) -> None:
        if self._count:
            self._group_sums.append(self._sums)
        self._sums = np.zeros_like(self._sums)
        self._peaks = np.zeros_like(self._sums)
        self._count = 0

    def _is_total_of_subtotals(self, values: Floats) -> bool:
        if self._count or len(self._group_sums) < 2:
            return False
        sums = np.cumsum(self._group_sums[: -_MAX_LEVELS - 1 : -1], axis=0)[1:]
        is_match = _adds_up(values, sums).sum(axis=1) > np.count_nonzero(values) / 2
        if not is_match.any() and len(self._group_sums) > _MAX_LEVELS and values.any():
            is_grand = (np.abs(values) >= np.abs(sums[-1])).any()  # spares most rows the sum of every group
            is_match = np.array([is_grand and _adds_up(values, np.sum(self._group_sums, axis=0)).any()])
        self._is_convinced |= bool(is_match.any()) and bool(self._points_by_blanks)
        return bool(is_match.any())

    def _is_subtotal(self, cells: "_Cells", row: int, ends_table: bool) -> bool:
        values = cells.values[row]
        adds_up = _adds_up(values, self._sums)
        # A subtotal may also repeat its group's key, or give a mean.
        is_explained = adds_up | np.isnan(values) | (values == cells.values[max(row - 1, 0)]) | (values == self._sums)
        is_mean = (np.abs(values - self._sums / self._count) <= 0.01 * np.abs(values)) & ~is_explained
        is_explained |= is_mean
        # Where signs are mixed, a sum stays as small as its terms, and matches one of them by chance.
        is_telling = adds_up & (np.abs(values) > self._peaks) & (self._count > 1)
        digits = dict(zip(values[is_telling].tolist(), self._sums[is_telling].tolist(), strict=True))
        points = sum(_matching_digits(*pair) for pair in digits.items()) - 2 * int((~is_explained).sum())
        if points < -2:  # beyond what blanks and a name could make up for
            return False
        blanks = cells.new_blanks(row, self._count)
        is_named = cells.is_named_as_total(row, self._total_pattern)
        if not (blanks or is_named or is_explained.all()):
            return False  # a full row with figures of its own, such as a payout for the sales above it
        if self._is_convinced and not is_named and np.isnan(values).tobytes() not in self._points_by_blanks:
            return False
        points += min(blanks + int(is_mean.sum()), 2) + 3 * is_named
        if points < _POINTS_FOR_A_ROW - (self._is_convinced and blanks > 0):
            return False
        if not self._is_convinced and self._matched.isdisjoint(digits):
            self._matched.update(digits)
            alike = self._points_by_blanks.setdefault(np.isnan(values).tobytes(), [])
            alike.append(points)
            is_lone_total = ends_table and self._count >= _MIN_UNDER_A_LONE_TOTAL
            self._is_convinced = (len(alike) > 1 or is_named or is_lone_total) and sum(alike) >= _POINTS_FOR_A_TABLE
        return True


class _Cells:
    """The columns of a batch that are looked at. The texts are only read once a sum matches."""

    def __init__(self, batch: FileBatch, number_places: list[int], other_places: list[int]) -> None:
        self._batch = batch
        self._other_places = other_places
        self.values = batch.numbers(number_places)
        for k in np.flatnonzero(np.isnan(self.values).mean(axis=0) > 0.01).tolist():
            self.values[:, k] = np.where(
                np.isnan(self.values[:, k]), self._formatted(number_places[k]), self.values[:, k]
            )

    def _formatted(self, place: int) -> Floats:
        """Numbers such as $1,200 or (35), without a look at each cell."""
        decimal = self._batch.style.of_column(place).decimal or "."
        signed = pc.replace_substring(self._batch.texts(place), "(", "-")
        bare = pc.replace_substring_regex(signed, rf"[^-0-9\{decimal}]", "")
        return np.asarray(as_floats(bare, decimal)[0].to_numpy(zero_copy_only=False))

    @cached_property
    def _texts(self) -> list[list[str]]:
        return [pc.utf8_trim_whitespace(self._batch.texts(place)).to_pylist() for place in self._other_places]

    def new_blanks(self, row: int, count: int) -> int:
        """In how many columns the row is blank, though the `count` rows above it are filled."""
        above = slice(max(row - min(count, 20), 0), row)
        blank_numbers = np.isnan(self.values[row]) & ~np.isnan(self.values[above]).any(axis=0)
        return int(blank_numbers.sum()) + sum(not texts[row] and all(texts[above]) for texts in self._texts)

    def is_named_as_total(self, row: int, total_pattern: str) -> bool:
        """Whether a label has a word for total, or adds any word to the label above, as "Pohjoinen yhteensä" does."""
        for texts in self._texts:
            label = texts[row][:200]
            above = texts[row - 1] if row else ""
            if label != above and label and re.match(total_pattern, label):
                return True
            if label != above and above and above in label:
                before, _, after = label.partition(above)
                if not (before[-1:] + after[:1]).isalnum() or not label.isascii():
                    return True
        return False


def _ends_of(places: list[int]) -> list[int]:
    """Labels stand on the left of a table, and amounts mostly on its right."""
    return places if len(places) <= _MAX_COLUMNS else [*places[:4], *places[4 - _MAX_COLUMNS :]]


def _adds_up(values: Floats, sums: Floats) -> Flags:
    return np.asarray((np.abs(values - sums) <= ROUNDING * np.abs(values)) & (values != 0))


def _matching_digits(value: float, total: float) -> int:
    digits = len(f"{abs(value):.9e}".partition("e")[0].replace(".", "").rstrip("0"))
    error = max(abs(value - total) / abs(value), 1e-7)
    return min(digits, int(-math.log10(error)) - 1)
