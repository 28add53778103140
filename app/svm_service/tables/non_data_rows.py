"""Finding the rows of a file that are not data: empty ones, repeats of the header, titles, notes and totals.

A subtotal adds up the rows since the one before it. Rows of data do that by chance too, as 1, 2, 3 does, so each match
earns points for what chance would not explain: many digits, blanks or means beside them, a label like "North Total".
"""

import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from svm_service.cells import numbers
from svm_service.cells.missing import is_missing_number
from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.svm.arrays import Flags, Floats
from svm_service.tables.batches import FileBatch, RowIssue, as_floats
from svm_service.tables.header import repeats_header

ROUNDING = 0.005  # the share by which a total may differ from the sum of its rows, which were rounded one by one
SEARCHED_ROWS = 20_000  # a table with no subtotal among these is taken to have none
_MAX_COLUMNS = 12
_MAX_CHANCE_MATCHES = 200
_MAX_LEVELS = 200  # earlier subtotals from which a total of subtotals may start
_POINTS_FOR_A_ROW = 3
_POINTS_FOR_A_TABLE = 6
_MIN_UNDER_A_LONE_TOTAL = 5
HEADER_REPEAT = RowIssue("repeats the header", Warnings.header_repeated)
_SUBTOTAL = RowIssue("holds totals: it adds up the rows next to it", Warnings.totals_skipped)
_TOTAL_WORDS = "totals?|totaal|totale|sum|summe|gesamt|average|mean|合计|总计|合計|итого"
_TOTAL = rf"(?i)^\s*((\S+ ){{0,2}}(sub-?)?({_TOTAL_WORDS})|(sub-?)?({_TOTAL_WORDS})( \S+){{1,2}})\s*:?\s*$"
_SURE_TOTAL = re.compile(r"(sub[- ]?|grand )totals?\b.*", re.IGNORECASE)
_FOOTER_ROWS = 5
_YEAR = re.compile(r"(19|20)\d\d")
_MAX_GAPS = 20  # more empty lines are a habit of the file, or of cells that span lines
_MAX_ROWS_CHECKED = 1000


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


class NonDataRows:
    def __init__(self, header: list[str] | None, width: int, number_places: list[int]) -> None:
        self._header = header
        self._width = width
        self._number_places = number_places
        # The name of a total stands in the first column, or else in the first with text.
        self._total_name_places = {0, next((place for place in range(width) if place not in {*number_places[:50]}), 0)}
        self._total_names_seen = 0
        self._rows_seen = 0
        self._other_line = 0
        self._other_table: RowIssue | None = None  # once it has begun
        self._subtotals = Subtotals(width, number_places, _TOTAL)

    def marked(self, batches: Iterator[FileBatch]) -> Iterator[FileBatch]:
        """The batches with empty rows removed, and every other non-data row recorded in `issues`."""
        waiting: list[FileBatch] = []
        for batch in batches:
            waiting.append(batch)
            if len(waiting) > 2 and len(marked := self._mark(waiting.pop(0), is_last=False)):
                yield marked
        if waiting:
            # The last two batches are joined, because a footer may begin before the very last one.
            last = type(waiting[0]).join(waiting)
            last.issues = {line: issue for batch in waiting for line, issue in batch.issues.items()}
            if len(marked := self._mark(last, is_last=True)):
                yield marked

    def _mark(self, batch: FileBatch, is_last: bool) -> FileBatch:
        has_only_first_cell = self._rows_where_all(
            batch, range(self._width - 1, 0, -1), lambda place: _is_blank(batch, place)
        )
        if has_only_first_cell.any() and (is_empty := has_only_first_cell & _is_blank(batch, 0)).any():
            issues = batch.issues
            batch = batch.take(np.flatnonzero(~is_empty))
            batch.issues = issues
            has_only_first_cell = has_only_first_cell[~is_empty]
        if len(batch) and self._width > 1:
            self._mark_headers(batch)
            self._mark_notes(batch, has_only_first_cell, is_last)
            self._mark_totals(batch, is_last)
            self._mark_subtotals(batch, is_last)
            self._mark_other_table(batch)
        return batch

    def _mark_other_table(self, batch: FileBatch) -> None:
        """After an empty line comes a row of names that are not the header's. All from there on is left out."""
        start = int(np.searchsorted(batch.lines, self._other_line))
        if self._other_table is None:
            gaps = np.flatnonzero(np.diff(batch.lines) > 1) + 1
            below = (row for gap in gaps.tolist() for row in range(gap, min(gap + 3, len(batch) - 1)))
            start = (
                next((row for row in below if self._is_other_header(batch, row)), -1) if len(gaps) <= _MAX_GAPS else -1
            )
            if start < 0:
                return
            text = f"is of another table, whose header is {quoted(batch.row(start, self._width), 4)}"
            self._other_table = RowIssue(text, Warnings.several_tables)
        batch.issues |= dict.fromkeys(batch.lines[start:].tolist(), self._other_table)

    def _is_other_header(self, batch: FileBatch, row: int) -> bool:
        cells = batch.row(row, self._width)
        filled = {place: cell for place, cell in enumerate(cells) if cell}
        if not self._header or len(filled) < 2 or repeats_header(self._header, cells):
            return False
        names = [cell for cell in filled.values() if not _YEAR.fullmatch(cell)]
        if not names or any(numbers.is_quantity(cell) or is_missing_number(cell) or "\n" in cell for cell in names):
            return False
        surprises = 0
        following = batch.row(row + 1, self._width)
        has_numbers = all(numbers.is_number(following[place]) for place in self._number_places)
        for place, cell in list(filled.items())[:50]:
            above = batch.texts(place)[:row].to_pylist()
            is_category = place not in self._number_places and len(set(above)) <= len(above) / 5
            goes_on = is_category and following[place] in above and has_numbers
            if cell in above or goes_on or (_YEAR.fullmatch(cell) and any(map(_YEAR.fullmatch, above))):
                return False
            surprises += place in self._number_places or is_category
        return surprises > len(filled) / 2 or surprises >= 3

    def _rows_where_all(self, batch: FileBatch, places: range | list[int], test: Callable[[int], Flags]) -> Flags:
        """Flags the rows that pass `test` in every one of these columns."""
        holds = np.ones(len(batch), dtype=bool)
        for place in places:
            holds &= test(place)
            if not holds.any():
                break
        return holds

    def _mark_headers(self, batch: FileBatch) -> None:
        header = self._header
        if header is None:
            return

        def equals_heading(place: int) -> Flags:
            cells = pc.utf8_trim_whitespace(batch.texts(place))
            return np.asarray(pc.equal(pc.utf8_lower(cells), header[place].lower()))

        # Only rows with no number in the first number column need a closer look.
        if self._number_places and not np.isnan(batch.numbers(self._number_places[:1])).any():
            return
        for row in np.flatnonzero(self._rows_where_all(batch, range(self._width), equals_heading)):
            batch.issues[int(batch.lines[row])] = HEADER_REPEAT
        if len(self._number_places) > 1:
            has_words = self._rows_where_all(
                batch, self._number_places, lambda place: _matches(batch, place, r"^\s*\pL")
            )
            for row in np.flatnonzero(has_words)[:_MAX_ROWS_CHECKED].tolist():
                cells = batch.row(row, self._width)
                names = [cells[place] for place in self._number_places]
                are_column_names = len(set(names)) == len(names) and not any(map(is_missing_number, names))
                if are_column_names and not repeats_header(header, cells) and not any(map(numbers.is_quantity, cells)):
                    issue = RowIssue(
                        f"looks like the header of another table: {quoted(cells, 4)}", Warnings.several_tables
                    )
                    if {*map(str.casefold, cells)} == {*map(str.casefold, header)}:
                        issue = RowIssue("begins or lies in a stretch whose header has the columns in another order")
                        self._other_table = self._other_table or issue
                        self._other_line = self._other_line or int(batch.lines[row])
                    batch.issues.setdefault(int(batch.lines[row]), issue)

    def _mark_notes(self, batch: FileBatch, has_only_first_cell: Flags, is_last: bool) -> None:
        """Mark titles and footnotes, which are rows with text in the first cell and nothing else.

        With only two columns it may be data that lacks a value, so it must also precede a repeated header or be in the
        footer.
        """
        rows = np.flatnonzero(has_only_first_cell)
        if not len(rows):
            return
        footer_start = len(batch) - int(np.argmin(has_only_first_cell[::-1])) if not has_only_first_cell.all() else 0
        cells = batch.cells(0, rows)
        for row, code in zip(rows.tolist(), cells.codes.tolist(), strict=True):
            text = cells.values[code]
            if not isinstance(text, str) or numbers.is_quantity(text) or is_missing_number(text):
                continue
            line = int(batch.lines[row])
            is_footer = is_last and row >= footer_start and len(batch) - footer_start <= _FOOTER_ROWS
            heads_section = row + 1 < len(batch) and batch.issues.get(int(batch.lines[row + 1])) == HEADER_REPEAT
            is_invalid_as_data = line in batch.issues or self._number_places[:1] == [0]
            is_note = self._width > 2 and (is_invalid_as_data or len(self._number_places) > 0)
            if heads_section or is_note or (is_footer and is_invalid_as_data):
                warning = Warnings.footer_skipped if is_footer else Warnings.title_skipped
                batch.issues[line] = RowIssue(f"holds only a note or a title, {quoted([text.strip()])}", warning)

    def _mark_totals(self, batch: FileBatch, is_last: bool) -> None:
        """Mark the rows named like "Total" that sum their neighbours, end the file, or say subtotal or grand total."""
        for place in self._total_name_places if self._number_places else ():
            if place in self._number_places and not np.isnan(batch.numbers([place])).any():
                continue
            rows = np.flatnonzero(_matches(batch, place, _TOTAL))
            self._total_names_seen += len(rows)
            if not 0 < len(rows) <= min(_MAX_ROWS_CHECKED, len(batch) / 3):
                continue
            values = np.nan_to_num(batch.numbers(self._number_places[:50]))
            names = batch.texts(place).take(rows).to_pylist()
            starts = [0, *rows + 1]
            ends = [*rows[1:], len(batch)]
            add_up = [
                _is_sum(values[row], values[start:row]) or _is_sum(values[row], values[row + 1 : end])
                for start, row, end in zip(starts, rows, ends, strict=False)
            ]
            # One mistyped figure does not make a row of data of a total, if the others of its kind add up.
            do_most_add_up = sum(add_up) > max(1, len(rows) / 2)
            for row, name, adds_up in zip(rows.tolist(), names, add_up, strict=True):
                is_closing_total = is_last and row >= len(batch) - _FOOTER_ROWS and names.count(name) == 1
                is_closing_total &= self._total_names_seen <= _FOOTER_ROWS and bool(
                    re.fullmatch(_TOTAL_WORDS, name.lower().strip(" :"))
                )
                if adds_up or do_most_add_up or is_closing_total or _SURE_TOTAL.fullmatch(name.strip()):
                    batch.issues[int(batch.lines[row])] = RowIssue(
                        f"holds totals, {quoted([name])}", Warnings.totals_skipped
                    )

    def _mark_subtotals(self, batch: FileBatch, is_last: bool) -> None:
        skipped = [line for line, issue in batch.issues.items() if not issue.is_data]
        totals = [line for line in skipped if batch.issues[line].code is Warnings.totals_skipped]
        is_total = np.isin(batch.lines, totals)
        is_skipped = np.isin(batch.lines, skipped)
        rows = self._subtotals.find(batch, is_total, is_skipped, is_last)
        self._rows_seen += len(batch)
        # A pivot table puts each subtotal above its rows. That is looked for where one batch holds the whole table.
        if is_last and not rows and self._number_places and 4 < len(batch) == self._rows_seen <= SEARCHED_ROWS:
            backwards = np.arange(len(batch))[::-1]
            search = Subtotals(self._width, self._number_places, _TOTAL)
            rows = backwards[search.find(batch.take(backwards), is_total[::-1], is_skipped[::-1], False)].tolist()
        for row in rows:
            batch.issues[int(batch.lines[row])] = _SUBTOTAL


def _is_sum(total: Floats, rows: Floats) -> bool:
    sums = rows.sum(axis=0)
    return len(rows) > 1 and bool(np.isclose(sums, total, ROUNDING)[sums != 0].sum() >= max(1, len(sums) / 2))


def _is_blank(batch: FileBatch, place: int) -> Flags:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(batch.texts(place)), ""))


def _matches(batch: FileBatch, place: int, pattern: str) -> Flags:
    texts = batch.texts(place)
    distinct = pc.unique(texts)  # often only a few, and a pattern costs more than a hash
    matching = distinct.filter(pc.match_substring_regex(distinct, pattern))
    return np.asarray(pc.is_in(texts, matching)) if len(matching) else np.zeros(len(texts), dtype=bool)
