"""Rows of a file that are no data: empty ones, repeats of the header, titles, notes and totals."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from app.arrays import Flags
from app.cells import numbers
from app.cells.gaps import is_number_gap
from app.codes.warnings import Warnings
from app.errors import quoted
from app.tables.batches import FileBatch, RowIssue
from app.tables.header import repeats

HEADER_REPEAT = RowIssue("repeats the header", Warnings.header_repeated)
_TOTAL_WORDS = "totals?|totaal|totale|sum|summe|gesamt|average|mean|合计|总计|合計|итого"
_TOTAL = rf"(?i)^\s*((\S+ ){{0,2}}(sub-?)?({_TOTAL_WORDS})|(sub-?)?({_TOTAL_WORDS})( \S+){{1,2}})\s*:?\s*$"
_SURE_TOTAL = re.compile(r"(sub[- ]?|grand )totals?\b.*", re.IGNORECASE)
_LAST_ROWS = 5
_MOST_CHECKED = 1000


class NonDataRows:
    def __init__(self, header: list[str] | None, width: int, number_places: list[int]) -> None:
        self._header = header
        self._width = width
        self._numbers = number_places
        # The name of a total stands in the first column, or else in the first with text.
        self._name_places = {0, next((place for place in range(width) if place not in {*number_places[:50]}), 0)}
        self._total_words = 0

    def tidied(self, batches: Iterator[FileBatch]) -> Iterator[FileBatch]:
        """Without their empty rows, and with the other odd ones among their faults."""
        waiting: list[FileBatch] = []
        for batch in batches:
            waiting.append(batch)
            if len(waiting) > 2 and len(tidy := self._tidy(waiting.pop(0), is_last=False)):
                yield tidy
        if waiting:
            # The last two go together, because the very last may hold only a row or two.
            last = type(waiting[0]).join(waiting)
            last.issues = {line: issue for batch in waiting for line, issue in batch.issues.items()}
            if len(tidy := self._tidy(last, is_last=True)):
                yield tidy

    def _tidy(self, batch: FileBatch, is_last: bool) -> FileBatch:
        is_lone = self._everywhere(batch, range(self._width - 1, 0, -1), lambda place: _is_blank(batch, place))
        if is_lone.any() and (is_empty := is_lone & _is_blank(batch, 0)).any():
            issues = batch.issues
            batch = batch.take(np.flatnonzero(~is_empty))
            batch.issues = issues
            is_lone = is_lone[~is_empty]
        if len(batch) and self._width > 1:
            self._mark_headers(batch)
            self._mark_notes(batch, is_lone, is_last)
            self._mark_totals(batch, is_last)
        return batch

    def _everywhere(self, batch: FileBatch, places: range | list[int], test: Callable[[int], Flags]) -> Flags:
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

        def is_heading(place: int) -> Flags:
            cells = pc.utf8_trim_whitespace(batch.texts(place))
            return np.asarray(pc.equal(pc.utf8_lower(cells), header[place].lower()))

        # Only rows with no number in the first number column need a closer look.
        if self._numbers and not np.isnan(batch.numbers(self._numbers[:1])).any():
            return
        for row in np.flatnonzero(self._everywhere(batch, range(self._width), is_heading)):
            batch.issues[int(batch.lines[row])] = HEADER_REPEAT
        if len(self._numbers) > 1:
            has_words = self._everywhere(batch, self._numbers, lambda place: _matches(batch, place, r"^\s*\pL"))
            for row in np.flatnonzero(has_words)[:_MOST_CHECKED].tolist():
                cells = batch.row(row, self._width)
                names = [cells[place] for place in self._numbers]
                is_named = len(set(names)) == len(names) and not any(map(is_number_gap, names))
                if is_named and not repeats(header, cells) and not any(map(numbers.is_quantity, cells)):
                    issue = RowIssue(
                        f"looks like the header of another table: {quoted(cells, 4)}", Warnings.several_tables
                    )
                    batch.issues.setdefault(int(batch.lines[row]), issue)

    def _mark_notes(self, batch: FileBatch, is_lone: Flags, is_last: bool) -> None:
        """A row with one word. In a table of two columns it may be data, unless its place says otherwise."""
        rows = np.flatnonzero(is_lone)
        if not len(rows):
            return
        end = len(batch) - int(np.argmin(is_lone[::-1])) if not is_lone.all() else 0
        cells = batch.cells(0, rows)
        for row, code in zip(rows.tolist(), cells.codes.tolist(), strict=True):
            text = cells.values[code]
            if not isinstance(text, str) or numbers.is_quantity(text) or is_number_gap(text):
                continue
            line = int(batch.lines[row])
            is_below = is_last and row >= end and len(batch) - end <= _LAST_ROWS
            heads_section = row + 1 < len(batch) and batch.issues.get(int(batch.lines[row + 1])) == HEADER_REPEAT
            is_out_of_place = line in batch.issues or self._numbers[:1] == [0]
            is_sentence = self._width > 2 and (is_out_of_place or len(self._numbers) > 0)
            if heads_section or is_sentence or (is_below and is_out_of_place):
                warning = Warnings.footer_skipped if is_below else Warnings.title_skipped
                batch.issues[line] = RowIssue(f"holds only a note or a title, {quoted([text.strip()])}", warning)

    def _mark_totals(self, batch: FileBatch, is_last: bool) -> None:
        for place in self._name_places if self._numbers else ():
            if place in self._numbers and not np.isnan(batch.numbers([place])).any():
                continue
            rows = np.flatnonzero(_matches(batch, place, _TOTAL))
            self._total_words += len(rows)
            if not 0 < len(rows) <= min(_MOST_CHECKED, len(batch) / 3):
                continue
            values = np.nan_to_num(batch.numbers(self._numbers[:50]))
            names = batch.texts(place).take(rows).to_pylist()
            for start, row, name in zip([0, *rows + 1], rows.tolist(), names, strict=False):
                sums = values[start:row].sum(axis=0)
                adds_up = row - start > 1 and np.isclose(sums, values[row])[sums != 0].sum() >= max(1, len(sums) / 2)
                is_only_and_last = is_last and row >= len(batch) - _LAST_ROWS and names.count(name) == 1
                is_only_and_last &= self._total_words <= _LAST_ROWS and bool(
                    re.fullmatch(_TOTAL_WORDS, name.lower().strip(" :"))
                )
                if adds_up or is_only_and_last or _SURE_TOTAL.fullmatch(name.strip()):
                    batch.issues[int(batch.lines[row])] = RowIssue(
                        f"holds totals, {quoted([name])}", Warnings.totals_skipped
                    )


def _is_blank(batch: FileBatch, place: int) -> Flags:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(batch.texts(place)), ""))


def _matches(batch: FileBatch, place: int, pattern: str) -> Flags:
    texts = batch.texts(place)
    distinct = pc.unique(texts)  # often only a few, and a pattern costs more than a hash
    matching = distinct.filter(pc.match_substring_regex(distinct, pattern))
    return np.asarray(pc.is_in(texts, matching)) if len(matching) else np.zeros(len(texts), dtype=bool)
