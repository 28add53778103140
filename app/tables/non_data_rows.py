"""Finding the rows of a file that are not data: empty ones, repeats of the header, titles, notes and totals."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from app.arrays import Flags, Floats
from app.cells import numbers
from app.cells.gaps import is_number_gap
from app.codes.warnings import Warnings
from app.errors import quoted
from app.tables.batches import FileBatch, RowIssue
from app.tables.header import repeats_header
from app.tables.subtotals import ROUNDING, SEARCHED_ROWS, Subtotals

HEADER_REPEAT = RowIssue("repeats the header", Warnings.header_repeated)
_SUBTOTAL = RowIssue("holds totals: it adds up the rows next to it", Warnings.totals_skipped)
_TOTAL_WORDS = "totals?|totaal|totale|sum|summe|gesamt|average|mean|合计|总计|合計|итого"
_TOTAL = rf"(?i)^\s*((\S+ ){{0,2}}(sub-?)?({_TOTAL_WORDS})|(sub-?)?({_TOTAL_WORDS})( \S+){{1,2}})\s*:?\s*$"
_SURE_TOTAL = re.compile(r"(sub[- ]?|grand )totals?\b.*", re.IGNORECASE)
_FOOTER_ROWS = 5
_MAX_ROWS_CHECKED = 1000


class NonDataRows:
    def __init__(self, header: list[str] | None, width: int, number_places: list[int]) -> None:
        self._header = header
        self._width = width
        self._number_places = number_places
        # The name of a total stands in the first column, or else in the first with text.
        self._total_name_places = {0, next((place for place in range(width) if place not in {*number_places[:50]}), 0)}
        self._total_names_seen = 0
        self._rows_seen = 0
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
        return batch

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
                are_column_names = len(set(names)) == len(names) and not any(map(is_number_gap, names))
                if are_column_names and not repeats_header(header, cells) and not any(map(numbers.is_quantity, cells)):
                    issue = RowIssue(
                        f"looks like the header of another table: {quoted(cells, 4)}", Warnings.several_tables
                    )
                    batch.issues.setdefault(int(batch.lines[row]), issue)

    def _mark_notes(self, batch: FileBatch, has_only_first_cell: Flags, is_last: bool) -> None:
        """Mark titles and footnotes, which are rows with text in the first cell and nothing else.

        With only two columns such a row may be data with a gap, so it must also precede a repeated header or be in the
        footer.
        """
        rows = np.flatnonzero(has_only_first_cell)
        if not len(rows):
            return
        footer_start = len(batch) - int(np.argmin(has_only_first_cell[::-1])) if not has_only_first_cell.all() else 0
        cells = batch.cells(0, rows)
        for row, code in zip(rows.tolist(), cells.codes.tolist(), strict=True):
            text = cells.values[code]
            if not isinstance(text, str) or numbers.is_quantity(text) or is_number_gap(text):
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
