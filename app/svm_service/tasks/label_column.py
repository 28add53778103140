"""Guessing which column of a table is its label."""

import re

from svm_service.cells.names import label_rank
from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.date import holds_dates
from svm_service.features.exclusions import CONSTANT, EMPTY, default_exclusion, is_time_like
from svm_service.features.tags import Tags
from svm_service.features.text import holds_sentences
from svm_service.schemas import Notice

FEW = 10  # up to this many distinct values are plausible as classes, whatever they look like


def is_usable(column: Column) -> bool:
    """Whether its values repeat or measure something, unlike ids, dates and sentences."""
    return default_exclusion(column) is None and not (holds_dates(column) or holds_sentences(column))


def holds_label_lists(column: Column) -> bool:
    """In a LIBSVM file, a comma in the label can mean nothing else."""
    if column.batch.vectors() is not None:
        return any("," in text for text in column.probe_texts)
    return Tags.recognises(column) or _joins_other_cells(column)


def _joins_other_cells(column: Column) -> bool:
    """As billing;urgent does beside billing, or 205,404 beside both 205 and 404. Neither passes as a list of tags."""
    texts = set(column.probe_texts)
    if any(
        re.fullmatch(r"[^;|]{1,60}([;|][^;|]{1,60})+", text) and not texts.isdisjoint(re.split("[;|]", text))
        for text in texts
    ):
        return len({part for text in texts for part in re.split("[;|]", text)}) <= len(texts)
    ids = [text.split(",") for text in texts if re.fullmatch(r"\d+(,\d+)+", text)]
    return len(ids) >= 3 and all(map(texts.issuperset, ids)) and any(len(part) > 2 for parts in ids for part in parts)


def could_be_label(column: Column, max_classes: int) -> bool:
    if column.is_numbers and column.sample_distinct > max_classes:
        return False
    return is_usable(column) and not column.is_continuous and 2 <= column.distinct <= max_classes


def likely_labels(columns: list[Column], max_classes: int) -> list[Column]:
    """The columns that could be the label: those with a usual name first, then the fewest classes."""
    plausible = [column for column in columns if could_be_label(column, max_classes)]
    return sorted(plausible, key=lambda column: (label_rank(column.name) is None, column.distinct, -column.position))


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
    """The warning that this column was taken as the label."""
    message = f"Took {column.name!r} (column {column.position + 1}) as the label, {why}. Give `target` to change that."
    return Warnings.target_guessed(message, columns=[column.name], options=["target"])


def _by_position(columns: list[Column], max_classes: int) -> Column:
    """Guess the label where no name suggests one. It is usually the last usable column, or else the first."""
    usable = list(filter(is_usable, columns)) or columns
    first = usable[0]
    last = usable[-1]
    last_filled = next(
        column for column in reversed(columns) if default_exclusion(column) is not EMPTY or column is columns[0]
    )
    ends_in_constant = default_exclusion(last_filled) is CONSTANT
    if ends_in_constant and not last_filled.is_numbers:
        return last_filled  # an error about its one class is better than training on another column
    first_is_plausible = could_be_label(first, max_classes) and not is_time_like(first)
    last_is_plausible = could_be_label(last, max_classes)
    if first_is_plausible and last_is_plausible and last.distinct > 2:
        is_only_text = [column for column in usable if not column.is_numbers] == [first]
        has_far_fewer = last.distinct > 5 and 3 * first.distinct <= last.distinct
        if last.is_numbers and last.distinct > FEW and (is_only_text or has_far_fewer):
            return first
        if has_far_fewer and not any(column.is_numbers for column in usable):
            return first
    if first_is_plausible and last.is_continuous and _is_measurement(first):
        return last
    if last_is_plausible or first_is_plausible:
        return last if last_is_plausible else first
    return last_filled if ends_in_constant else last


def _is_measurement(column: Column) -> bool:
    """Whether its numbers look like ages or areas, and not like class codes, which start at 0 or 1."""
    return column.heading is not None and column.is_numbers and column.distinct > FEW and column.numbers.min() > 1
