"""A later file's columns, bound to those of a trained model."""

from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from app.errors import BadData, ServiceError, counted, quoted
from app.leash import Leash
from app.model import numbers
from app.model.batch import Batch, Style
from app.model.columns import Category
from app.model.columns.feature import UNSEEN
from app.model.columns.vector import index_in
from app.model.encoder import Rows, read_as_vectors
from app.model.model import Model
from app.model.names import level_key
from app.options import ReadOptions
from app.schemas import Notice
from app.settings import TableLimits
from app.tables.formats import open_table
from app.tables.table import Hints, Table

# The other overrides live on in the encoder and in the hints.
_REMEMBERED = ("delimiter", "sheet", "skip_rows", "format")


@dataclass(frozen=True)
class Binding:
    model: Model
    table: Table
    features: list[int]  # each feature's column in the file
    target: int | None
    indices: list[int] | None = None  # for a LIBSVM model and another format: the number of each of those columns

    def read(self, batch: Batch) -> Rows:
        if self.indices is None:
            return self.model.encoder.read(batch, self.features)
        return read_as_vectors(batch, self.features, np.array(self.indices), np.arange(len(batch))[:, None], len(batch))


def open_for(
    model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits, leash: Leash | None = None
) -> Binding:
    """The overrides that the model was trained with are tried first, and kept if they show its columns."""
    given = model.facts.given

    def opened(**overrides: Any) -> Table:
        return open_table(
            file, options.model_copy(update=overrides), limits, _hints(model), given.get("encoding"), leash
        )

    remembered = {name: given[name] for name in _REMEMBERED if name in given and getattr(options, name) is None}
    attempts = [remembered]
    if "skip_rows" in remembered:
        attempts.append({name: value for name, value in remembered.items() if name != "skip_rows"})
    for overrides in filter(None, attempts):
        with suppress(BadData):
            table = opened(**overrides)
            has_names = table.header is not None and any(model.locate(table.names))
            # Without a header, nothing would show that the skipped lines were rows.
            if has_names or (not model.facts.options["header"] and "skip_rows" not in overrides):
                return bind(model, table)
    return bind(model, opened())


def outgrown_overrides(model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits) -> set[str]:
    """Those that the model was trained with, and that do not suit the way in which this file was saved."""
    given = model.facts.given
    names = given.keys() & {*_REMEMBERED, "decimal", "encoding"}
    try:
        table = open_for(model, file, options, limits).table if names else None
    except ServiceError:
        table = None  # its columns are new, so nothing shows how it should be read
    file.seek(0)
    used = table.options.model_dump() | table.resolved if table else given
    return {name for name in names if used[name] != given[name]}


def _hints(model: Model) -> Hints:
    features = model.encoder.features
    categories = [feature for feature in features if isinstance(feature, Category)]

    def judge(cells: list[str]) -> bool | None:
        cells = list(dict.fromkeys(cell.strip() for cell in cells))
        places = model.locate(cells)
        named = [cells[place] for feature in features if (place := places[feature.position]) is not None]
        if len(named) == len(features) or not all(map(numbers.is_number, named)):
            return True
        codes = (code for feature in categories[:50] for code in feature.read(list(cells[:50]), Style()))
        is_data = any(isinstance(code, int) and code != UNSEEN for code in codes)
        return False if is_data else None

    only_column = features[0].name if len(features) == 1 else None
    return Hints(judge, model.facts.options["decimal"], only_column, model.encoder.all_numbers)


def bind(model: Model, table: Table) -> Binding:
    """Match columns by name or, where either file has no header, by position."""
    if model.encoder.takes_vectors:
        return _bind_vectors(model, table)
    if table.format == "libsvm":
        raise BadData("missing_column", "This model was not trained on a LIBSVM file. Send a table of its columns.")
    features = model.encoder.features
    label = model.columns.index(model.facts.target) if model.facts.target else None
    if table.header is not None:
        places = model.locate(table.names)
        found = [place for feature in features if (place := places[feature.position]) is not None]
        if len(found) == len(features):
            return Binding(model, table, found, None if label is None else places[label])
        if model.facts.options["header"] or found:
            missing = [feature.name for feature in features if places[feature.position] is None]
            detail = f"The file lacks {quoted(missing)}. Its columns are {quoted(table.names, 30)}."
            raise BadData("missing_column", detail)
        message = "The model's columns have no names, so this file's were matched by position."
        table.note(Notice(code="matched_by_position", message=message))
    return Binding(model, table, *_by_position(model, table, label))


def _by_position(model: Model, table: Table, label: int | None) -> tuple[list[int], int | None]:
    positions = [feature.position for feature in model.encoder.features]
    trained = len(model.columns)
    width = len(table.names)
    classes = {level_key(name) for name in model.facts.classes}
    if width == trained:
        cells = {level_key(row[label]) for row in table.sample} if label is not None and classes else set()
        if len(cells) > 2 and not cells & classes and all(map(numbers.is_number, cells)):
            raise BadData(
                "wrong_feature_count",
                f"Column {(label or 0) + 1} should be the label, but holds other numbers. Send the training file's "
                f"columns in order, or only the features {quoted(model.encoder.names)}.",
            )
        return positions, label
    if label is not None:
        place_of = {position: place for place, position in enumerate(sorted([*positions, label]))}
        without_dropped = [place_of[position] for position in positions], place_of[label]
        # Either the label or the one dropped column may be missing. The label's classes tell which.
        if width == len(place_of) and (
            width != trained - 1 or all(level_key(row[place_of[label]]) in classes for row in table.sample)
        ):
            return without_dropped
        if width == trained - 1:
            return [position - (position > label) for position in positions], None
    if width == len(positions):
        return list(range(width)), None
    raise BadData(
        "wrong_feature_count",
        f"The file has {counted(width, 'column')} with no names that the model knows. It needs the "
        f"{len(positions)} features {quoted(model.encoder.names)}, or the training file's {trained} columns.",
    )


def _bind_vectors(model: Model, table: Table) -> Binding:
    if table.format == "libsvm":
        return Binding(model, table, [1], 0)
    indices = {place: index for place, name in enumerate(table.names) if (index := index_in(name)) is not None}
    if not indices or (table.header is None and len(table.names) != model.encoder.width):
        raise BadData("missing_column", "This model takes a LIBSVM file, or a table with columns named x1, x2, ...")
    return Binding(model, table, list(indices), model.locate(table.names)[0], list(indices.values()))
