"""Checks on whether a held-out score can be believed."""

import numpy as np

from app.errors import counted, quoted
from app.model.columns import Column, Text, Vector
from app.model.encoder import Encoder
from app.model.matrix import Flags, Floats, Hashes, Ints
from app.model.vocabulary import names_identifier
from app.schemas import Notice
from app.tables.dataset import Dataset
from app.training.encoding import read_rows

_SAMPLE = 5000
_FEWEST_ROWS = 20
_FEWEST_ENTITIES = 20
_MOST_SUSPECTS = 200


def times_among(hashes: Hashes, ordered: Hashes) -> Ints:
    return np.searchsorted(ordered, hashes, "right") - np.searchsorted(ordered, hashes, "left")


def repeat_notices(repeats: Flags) -> list[Notice]:
    count = int(repeats.sum())
    message = (
        f"{count:,} of the {counted(len(repeats), 'held-out row')} ({count / max(len(repeats), 1):.1%}) repeat a "
        "training row, which can flatter the score."
    )
    return [Notice(code="duplicate_rows", message=message)] if count else []


def unscored_notices(classes: list[str], y: Floats) -> list[Notice]:
    unscored = [name for code, name in enumerate(classes) if not (y == code).any()]
    message = f"Not scored: {quoted(unscored)}. No held-out row has such a class, because it is small or by the split."
    return [Notice(code="class_too_small", message=message)] if unscored else []


def column_leak_notices(data: Dataset, encoder: Encoder, train: Ints) -> list[Notice]:
    if len(train) < _FEWEST_ROWS or len(encoder.features) == 1:
        return []
    rng = np.random.default_rng(0)
    count = min(len(train), _SAMPLE, max(200, 2**21 // len(encoder.features)))
    rows = np.sort(rng.choice(train, count, replace=False))
    # Shuffled, so that rows with equal values are not neighbours merely by file order.
    order = rng.permutation(count)
    return data.task.leak_notices(read_rows(data, encoder, rows).values[order], encoder, data.y[rows][order])


def group_leak_notices(data: Dataset, train: Ints, test: Ints) -> list[Notice]:
    """Name the column that is most like an entity, such as a customer, whose rows share their target."""
    if data.target is None or not data.task.needs_target or len(test) < 10:
        return []
    columns = [column for column in data.loaded.columns if column is not data.target and not Vector.recognises(column)]
    # The likeliest names first, and then the columns that the model does not use.
    columns.sort(key=lambda column: (not names_identifier(column.name), column.is_numbers, column in data.features))
    for column in columns[:_MOST_SUSPECTS]:
        if _could_be_entity(column, data) and (share := _share_given_away(column, data, train, test)):
            message = (
                f"Rows with the same {column.name!r} nearly always share their {data.target.name!r}, and {share:.0%} "
                f"of the held-out rows have such a row in training. If new values of it will come, the score "
                f"flatters: give group={column.name}."
            )
            return [Notice(code="possible_group_leak", message=message)]
    return []


def _could_be_entity(column: Column, data: Dataset) -> bool:
    if column.is_numbers:
        return column.is_whole and column.glance_distinct >= _FEWEST_ENTITIES and not column.unit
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
        differences = data.y[rows] - data.y[others]
        return float(np.mean(differences != 0 if data.task.labels else differences**2))

    by_chance = distance(train, np.random.default_rng(0).permutation(train))
    if distance(test[has_mate], mates[has_mate]) >= 0.2 * by_chance:
        return 0.0
    # A measurement can tell the target too, but then so do its neighbouring values.
    in_order = known_row[known_row >= 0]
    by_chance = distance(in_order, np.random.default_rng(0).permutation(in_order))
    is_smooth = distance(in_order[1:], in_order[:-1]) <= 0.6 * by_chance
    return 0.0 if column.is_numbers and is_smooth and not names_identifier(column.name) else float(has_mate.mean())
