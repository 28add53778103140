"""Checks on whether a held-out score can be believed."""

import numpy as np

from app.arrays import Flags, Hashes, Ints
from app.cells.name_hints import names_identifier
from app.codes.warnings import Warnings
from app.columns.column import Column
from app.columns.encoder import Encoder
from app.columns.text import Text
from app.dataset.dataset import Dataset
from app.dataset.encoding import read_rows
from app.errors import counted
from app.schemas import Notice
from app.tasks.registry import target_of

_SAMPLE = 5000
_FEWEST_ROWS = 20
_FEWEST_ENTITIES = 20
_MOST_SUSPECTS = 200


def occurrences(hashes: Hashes, ordered: Hashes) -> Ints:
    return np.searchsorted(ordered, hashes, "right") - np.searchsorted(ordered, hashes, "left")


def repeat_notices(repeats: Flags) -> list[Notice]:
    count = int(repeats.sum())
    message = (
        f"{count:,} of the {counted(len(repeats), 'held-out row')} ({count / max(len(repeats), 1):.1%}) repeat a "
        "training row, which can flatter the score."
    )
    return [Warnings.duplicate_rows(message)] if count else []


def column_leak_notices(data: Dataset, encoder: Encoder, train: Ints) -> list[Notice]:
    if len(train) < _FEWEST_ROWS or len(encoder.features) == 1:
        return []
    rng = np.random.default_rng(0)
    count = min(len(train), _SAMPLE, max(200, 2**21 // len(encoder.features)))
    rows = np.sort(rng.choice(train, count, replace=False))
    # Shuffled, so that rows with equal values are not neighbours merely by file order.
    order = rng.permutation(count)
    return target_of(data.task).leak_notices(read_rows(data, encoder, rows).values[order], encoder, data.y[rows][order])


def group_leak_notices(data: Dataset, train: Ints, test: Ints) -> list[Notice]:
    """Name the column that is most like an entity, such as a customer, whose rows share their target."""
    if data.target is None or not target_of(data.task).is_required or len(test) < 10:
        return []
    columns = [column for column in data.loaded.possible_targets if column is not data.target]
    # The likeliest names first, and then the columns that the model does not use.
    columns.sort(key=lambda column: (not names_identifier(column.name), column.is_numbers, column in data.features))
    for column in columns[:_MOST_SUSPECTS]:
        if _could_be_entity(column, data) and (share := _share_given_away(column, data, train, test)):
            message = (
                f"Rows with the same {column.name!r} nearly always share their {data.target.name!r}, and {share:.0%} "
                f"of the held-out rows have such a row in training. If new values of it will come, the score "
                f"flatters: give group={column.name}."
            )
            return [Warnings.possible_group_leak(message, columns=[column.name], options={"group": column.name})]
    return []


def _could_be_entity(column: Column, data: Dataset) -> bool:
    if column.is_numbers:
        return column.is_integer and column.sample_distinct >= _FEWEST_ENTITIES and not column.unit
    return column.distinct >= _FEWEST_ENTITIES and data.features.get(column) is not Text


def _share_given_away(column: Column, data: Dataset, train: Ints, test: Ints) -> float:
    """The share of held-out rows whose entity is also in training, if that entity tells their target; else 0."""
    entities = column.identities
    known_row = np.full(entities.max() + 2, -1)
    known_row[entities[train]] = train
    known_row[-1] = -1  # a gap is no entity
    mates = known_row[entities[test]]
    has_mate = mates >= 0
    if has_mate.mean() < 0.5:
        return 0.0

    def distance(rows: Ints, others: Ints) -> float:
        return target_of(data.task).distance(data.y[rows], data.y[others])

    by_chance = distance(train, np.random.default_rng(0).permutation(train))
    if distance(test[has_mate], mates[has_mate]) >= 0.2 * by_chance:
        return 0.0
    # A measurement can tell the target too, but then so do its neighbouring values.
    in_order = known_row[known_row >= 0]
    by_chance = distance(in_order, np.random.default_rng(0).permutation(in_order))
    is_smooth = distance(in_order[1:], in_order[:-1]) <= 0.6 * by_chance
    return 0.0 if column.is_numbers and is_smooth and not names_identifier(column.name) else float(has_mate.mean())
