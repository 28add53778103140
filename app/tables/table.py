"""A whole table in memory, column by column."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from app.errors import BadData, counted, quoted
from app.model.machine import Flags, Floats, Ints
from app.schemas import Notice
from app.settings import MB
from app.tables import numbers
from app.tables.blocks import Block, BlockReader
from app.tables.layout import Layout
from app.tables.records import used_width

_BLOCK_CHARACTERS = 2 * MB
_MAX_FOOTER_LINES = 5


@dataclass(frozen=True)
class Text:
    """A column's cells: its distinct spellings, and which one each row has."""

    codes: Ints
    levels: list[str]

    @classmethod
    def of(cls, cells: NDArray[Any]) -> "Text":
        codes, levels = pd.factorize(cells)
        return cls(codes.astype(np.int32), [level.strip() for level in levels])

    def numbers(self, layout: Layout) -> tuple[Floats, Flags]:
        """Each row's number or NaN, and whether it holds a word instead."""
        values, words = numbers.parse(self.levels, layout.decimal)
        if words.any() and not layout.decimal_given and numbers.is_number(self.levels[int(words.argmax())]):
            # Tables pasted together can have one column in the other style.
            other = numbers.parse(self.levels, numbers.other_mark(layout.decimal))
            if not other[1].any():
                values, words = other
        return values[self.codes], words[self.codes]


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Column:
    """Cells as numbers and as text. Plain numbers skip the text until something needs it."""

    def __init__(self, layout: Layout, position: int, parts: list[NDArray[Any]], reread: Callable[[int], Text]) -> None:
        self.name, self.position = layout.names[position], position
        self.named = bool(layout.header and layout.header[position])
        self.layout, self._reread = layout, reread
        if all(part.dtype == object for part in parts):
            self.text = Text.of(_joined(parts))
            return
        parsed = [
            Text.of(part).numbers(layout) if part.dtype == object else (part, np.zeros(len(part), dtype=bool))
            for part in parts
        ]
        self._parsed = _joined([p[0] for p in parsed]), _joined([p[1] for p in parsed])

    @cached_property
    def text(self) -> Text:
        return self._reread(self.position)

    @cached_property
    def _parsed(self) -> tuple[Floats, Flags]:
        return self.text.numbers(self.layout)

    @property
    def values(self) -> Floats:
        """NaN wherever the cell is not a number."""
        return self._parsed[0]

    @property
    def words(self) -> Flags:
        """Where a cell is neither a number nor a gap."""
        return self._parsed[1]

    def cell(self, row: int) -> str:
        return self.text.levels[int(self.text.codes[row])]


@dataclass(frozen=True)
class Table:
    layout: Layout
    columns: list[Column]
    lines: Ints  # of each row in the file
    notices: list[Notice]
    complete: bool


def read_table(
    layout: Layout,
    as_text: Set[int] = frozenset(),
    progress: Callable[[float], None] = lambda fraction: None,
    max_characters: float = np.inf,
) -> Table:
    """Read every row. `as_text` names columns whose spelling will be needed, to spare a second read."""
    as_numbers = _plain_number_columns(layout) - as_text
    reader = BlockReader(layout, _BLOCK_CHARACTERS, as_numbers)
    parts: list[list[NDArray[Any]]] = [[] for _ in layout.names]
    line_parts: list[Ints] = []
    footer: list[tuple[int, str, str]] = []
    complete = True
    whole = reader.all_at_once() if layout.source.size < max_characters else None
    for block in [whole] if whole else reader:
        sound = _sound_rows(block, footer)
        line_parts.append(block.lines[:sound])
        for place, cells in enumerate(block.columns):
            part = cells[:sound]
            if part.dtype == object and place in as_numbers:
                values, words = Text.of(part).numbers(layout)
                part = part if words.any() else values
            parts[place].append(part)
        progress(min(reader.read / layout.source.size, 1.0))
        if reader.read > max_characters:
            complete = False
            break
    lines = _joined(line_parts or [np.empty(0, dtype=np.intp)])
    if not len(lines):
        raise _broken(*footer[0][:2]) if footer else BadData("no_rows", "The file has no rows of data.")

    def reread(position: int) -> Text:
        cells = []
        for block in BlockReader(layout, _BLOCK_CHARACTERS, as_numbers - {position}):
            cells.append(block.columns[position].copy())
            if block.lines[-1] >= lines[-1]:
                break
        return Text.of(np.concatenate(cells)[: len(lines)])

    # Each column's parts are let go as it is joined, so the table is never held twice.
    parts.reverse()
    columns = [Column(layout, position, parts.pop(), reread) for position in range(len(layout.names))]
    notices = layout.notices + reader.notices
    if footer:
        first = f"line {footer[0][0]}: {quoted([footer[0][2]])}"
        message = f"Skipped {counted(len(footer), 'line')} below the table, from {first}."
        notices.append(Notice(code="footer_skipped", message=message))
    return Table(layout, columns, lines, notices, complete)


def _plain_number_columns(layout: Layout) -> set[int]:
    """The columns that pandas can parse by itself. A short file is simply read as text."""
    if layout.source.size < _BLOCK_CHARACTERS // 8:
        return set()
    plain = set("0123456789+-eE " + layout.decimal)
    found = set()
    for place, cells in enumerate(zip(*layout.sample[:200], strict=False)):
        filled = [cell for cell in cells if not numbers.is_number_gap(cell)]
        if filled and set("".join(filled)) <= plain and all(map(numbers.is_number, filled[:10])):
            found.add(place)
    return found


def _sound_rows(block: Block, footer: list[tuple[int, str, str]]) -> int:
    """How many of a block's rows are data. Only a few one-cell notes at the very end may be faulty."""
    sound = 0 if footer else min(block.faults, default=len(block.lines))
    for row in range(sound, len(block.lines)):
        cells = [str(column[row]) for column in block.columns]
        footer.append((int(block.lines[row]), block.faults.get(row, ""), cells[0]))
        is_note = row in block.faults and used_width(cells) == 1 and not numbers.is_number(cells[0])
        if not is_note or len(footer) > _MAX_FOOTER_LINES:
            raise _broken(*footer[0][:2])
    return sound


def _broken(line: int, fault: str) -> BadData:
    return BadData("broken_row", f"Line {line} {fault}. Mend that line, or give `delimiter` if the separator is wrong.")
