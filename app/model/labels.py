"""Finding a table's label column, and reading its classes."""

import math

import numpy as np

from app.errors import quoted
from app.model import numbers
from app.model.batch import text_of
from app.model.columns import kind_of
from app.model.columns.clocks import is_clock
from app.model.columns.column import Column, Levels
from app.model.columns.flaws import flaw_of
from app.model.names import SPREADSHEET_ERRORS, is_gap
from app.model.vocabulary import label_rank
from app.schemas import Notice

FEW = 10


def is_usable(column: Column) -> bool:
    return flaw_of(column) is None and kind_of(column).left_out_as is None


def could_be_label(column: Column, max_classes: int) -> bool:
    if column.is_numbers and column.glance_distinct > max_classes:
        return False
    return is_usable(column) and not column.is_continuous and 2 <= column.distinct <= max_classes


def likely_labels(columns: list[Column], max_classes: int) -> list[Column]:
    """The columns that could be the label: those with a usual name first, then the fewest classes."""
    able = [column for column in columns if could_be_label(column, max_classes)]
    return sorted(able, key=lambda column: (label_rank(column.name) is None, column.distinct, -column.position))


def find_label(columns: list[Column], max_classes: int) -> tuple[Column, list[Notice]]:
    ranks = {column: rank for column in columns if (rank := label_rank(column.name)) is not None}
    # A continuous `y` is more likely a coordinate than the label.
    named = [column for column in ranks if len(column.name) > 1 or not column.is_continuous]
    if not named:
        chosen = _by_position(columns, max_classes)
        return chosen, [guessed(chosen, "going by its place and its values")]
    chosen = min(named, key=lambda column: (ranks[column], -column.position))
    others = [column.name for column in named if column is not chosen]
    if columns[-1] not in named and could_be_label(columns[-1], max_classes):
        others.append(columns[-1].name)
    return chosen, [guessed(chosen, f"though {quoted(others)} could be it too")] if others else []


def guessed(column: Column, why: str) -> Notice:
    message = f"Took {column.name!r} (column {column.position + 1}) as the label, {why}. Give `target` to change that."
    return Notice(code="target_guessed", message=message)


def _by_position(columns: list[Column], max_classes: int) -> Column:
    usable = list(filter(is_usable, columns)) or columns
    first = usable[0]
    last = usable[-1]
    final = next(column for column in reversed(columns) if flaw_of(column) != "empty" or column is columns[0])
    is_final_constant = flaw_of(final) == "constant"
    if is_final_constant and not final.is_numbers:
        return final  # one class: saying so is better than training on some other column
    first_can = could_be_label(first, max_classes) and not is_clock(first)
    last_can = could_be_label(last, max_classes)
    if first_can and last_can and last.distinct > 2:
        is_only_text = [column for column in usable if not column.is_numbers] == [first]
        has_far_fewer = last.distinct > 5 and 3 * first.distinct <= last.distinct
        if last.is_numbers and last.distinct > FEW and (is_only_text or has_far_fewer):
            return first
        if has_far_fewer and not any(column.is_numbers for column in usable):
            return first
    if first_can and last.is_continuous and _is_a_measure(first):
        return last
    if last_can or first_can:
        return last if last_can else first
    return final if is_final_constant else last


def _is_a_measure(column: Column) -> bool:
    """Such as an age or an area. Codes for many classes start at 0 or 1."""
    return column.heading is not None and column.is_numbers and column.distinct > FEW and column.numbers.min() > 1


def read_classes(target: Column, columns: list[Column]) -> tuple[list[str], list[Notice]]:
    """The column's classes in order: by value if all are numbers, else by spelling."""
    markers = {text for text in map(text_of, target.cells.values) if is_gap(text)}
    # NA is a class unless the other labels are numbers, or the file uses it for gaps elsewhere.
    if markers and len(target.word_rows):
        markers &= _gap_spellings(columns)
    levels = Levels.of(target.cells, lambda text: text in markers or text.lower() in SPREADSHEET_ERRORS | {"", "?"})
    values = {name: numbers.parse(name, target.style.decimal or ".") for name in levels.names}
    are_numbers = not any(map(math.isnan, values.values()))
    notices = []
    if levels.merged:
        groups = "; ".join(quoted(group) for group in levels.merged[:5])
        notices.append(Notice(code="labels_merged", message=f"Merged labels that differ only in spelling: {groups}."))
    if twins := [name for name in levels.names if name.endswith(".") and name[:-1] in values]:
        message = f"{quoted(twins)} also appear without the dot, and were kept as separate classes."
        notices.append(Notice(code="similar_labels", message=message))
    return sorted(values, key=values.__getitem__) if are_numbers else sorted(values), notices


def _gap_spellings(columns: list[Column]) -> set[str]:
    spellings: set[str] = set()
    for column in columns:
        if column.is_numbers and column.gaps:
            rows = np.flatnonzero(np.isnan(column.values))[:1000]
            spellings.update(map(text_of, column.batch.cells(column.position, rows).values))
    return spellings
