"""Guessing which column of a table is its label."""

from app.cells.name_hints import label_rank
from app.codes.warnings import Warnings
from app.columns.column import Column
from app.columns.exclusions import CONSTANT, EMPTY, default_exclusion
from app.columns.kinds import kind_of
from app.columns.time_like import is_time_like
from app.errors import quoted
from app.schemas import Notice

FEW = 10


def is_usable(column: Column) -> bool:
    return default_exclusion(column) is None and kind_of(column).opt_in_name is None


def could_be_label(column: Column, max_classes: int) -> bool:
    if column.is_numbers and column.sample_distinct > max_classes:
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
    return Warnings.target_guessed(message, columns=[column.name], options=["target"])


def _by_position(columns: list[Column], max_classes: int) -> Column:
    usable = list(filter(is_usable, columns)) or columns
    first = usable[0]
    last = usable[-1]
    final = next(
        column for column in reversed(columns) if default_exclusion(column) is not EMPTY or column is columns[0]
    )
    is_final_constant = default_exclusion(final) is CONSTANT
    if is_final_constant and not final.is_numbers:
        return final  # one class: saying so is better than training on some other column
    first_can = could_be_label(first, max_classes) and not is_time_like(first)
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
