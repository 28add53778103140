"""Opening a file for a trained model, and matching its columns to the model's."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, cast

import numpy as np

from svm_service.cells import numbers
from svm_service.cells.batch import Batch, Style
from svm_service.cells.levels import level_key
from svm_service.cells.names import label_rank
from svm_service.errors import BadData, ServiceError, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.category import Category
from svm_service.features.encoder import Rows
from svm_service.features.feature import UNSEEN
from svm_service.features.number import Number
from svm_service.features.text import Text
from svm_service.features.vector import VectorEncoder, index_in
from svm_service.limits import Cancellation, TableLimits
from svm_service.model.model import Model
from svm_service.schemas.options import ReadOptions
from svm_service.scoring.row_reader import read_numbered_columns
from svm_service.svm.arrays import Ints
from svm_service.tables.formats import open_table
from svm_service.tables.table import Hints, Table

# The reading options given in training that are tried on later files. The rest act through the encoder or as hints.
_REUSED_OPTIONS = ("delimiter", "sheet", "skip_rows", "format")


@dataclass(frozen=True)
class Binding:
    """A model, a file, and where in that file the model's features and target are."""

    model: Model
    table: Table
    features: list[int]  # each feature's column in the file
    target: int | None
    by: tuple[int, ...] = field(default=(), kw_only=True)  # the columns by which a report is broken down

    @property
    def number_places(self) -> set[int]:
        """The file's columns that the model reads as numbers."""
        encoder = self.model.encoder
        pairs = zip(self.features, encoder.features, strict=False)
        places = (
            {*self.features} if encoder.takes_matrix else {place for place, feature in pairs if not feature.is_textual}
        )
        if self.target is not None and self.model.task.column_type == "number":
            places.add(self.target)
        return places

    @property
    def names(self) -> list[str]:
        """The file's columns, as the model calls them. Those of a file with no header go by position."""
        names = list(self.table.names)
        for place, name in zip(self.features, self.model.encoder.names, strict=True):
            names[place] = name
        return names

    def read(self, batch: Batch) -> Rows:
        return self.model.encoder.read(batch, self.features)


def bind_named(model: Model, table: Table) -> Binding:
    """Match columns by name or, where either file has no header, by position."""
    if table.label_place is not None:
        raise Errors.missing_column("This model was not trained on a LIBSVM file. Send a table of its columns.")
    features = model.encoder.features
    label = model.columns.index(model.facts.target) if model.facts.target else None
    if table.header is not None:
        # The model may know the columns by one row of a header that has several.
        for names in (table.names, *table.other_names):
            places = model.locate(names)
            found = [place for feature in features if (place := places[feature.position]) is not None]
            if len(found) == len(features):
                return Binding(model, table, found, None if label is None else places[label])
        places = model.locate(table.names)
        if model.facts.options["header"] or any(places[feature.position] is not None for feature in features):
            missing = [feature.name for feature in features if places[feature.position] is None]
            detail = f"The file lacks {quoted(missing)}. Its columns are {quoted(table.names, 30)}."
            raise Errors.missing_column(detail, missing)
        named = [place for place, name in enumerate(table.names) if label_rank(name) is not None and len(name) > 1]
        found, target = _by_position(model, table, label)
        if misplaced := [table.names[place] for place in named if place in found and target not in named]:
            raise Errors.missing_column(
                f"The model's columns have no names, so they go by position, but {quoted(misplaced)} stands where a "
                "feature should. Send the columns in the training file's order.",
                misplaced,
            )
        message = "The model's columns have no names, so this file's were matched by position."
        table.add_notice(Warnings.matched_by_position(message))
    elif model.facts.options["header"] and table.sample:
        # A first row that was taken for data, or was said to be, may still name the columns.
        first = model.locate(list(dict.fromkeys(table.sample[0])))
        expected, _ = _by_position(model, table, label)
        if (
            all(first[feature.position] is not None for feature in features)
            and [first[f.position] for f in features] != expected
        ):
            raise Errors.missing_column(
                "The first row names the model's columns, in another order. Give header=true.",
                options={"header": "true"},
            )
    return Binding(model, table, *_by_position(model, table, label))


def _by_position(model: Model, table: Table, label: int | None) -> tuple[list[int], int | None]:
    """The places of the features and of the target, if present, inferred from the file's number of columns.

    `label` is the target's position in the training file.
    """
    positions = [feature.position for feature in model.encoder.features]
    training_width = len(model.columns)
    width = len(table.names)
    classes = {level_key(name) for name in model.facts.classes}
    if width == training_width:
        cells = {level_key(row[label]) for row in table.sample} if label is not None and classes else set()
        if len(cells) > 2 and not cells & classes and all(map(numbers.is_number, cells)):
            raise Errors.wrong_feature_count(
                f"Column {(label or 0) + 1} should be the label, but holds other numbers. Send the training file's "
                f"columns in order, or only the features {quoted(model.encoder.names)}."
            )
        return positions, label
    if label is not None:
        place_of = {position: place for place, position in enumerate(sorted([*positions, label]))}
        without_dropped = [place_of[position] for position in positions], place_of[label]
        # Either the label or the one dropped column may be missing. The label's classes tell which.
        if width == len(place_of) and (
            width != training_width - 1 or all(level_key(row[place_of[label]]) in classes for row in table.sample)
        ):
            return without_dropped
        if width == training_width - 1:
            return [position - (position > label) for position in positions], None
    if width == len(positions):
        return list(range(width)), None
    raise Errors.wrong_feature_count(
        f"The file has {counted(width, 'column')} with no names that the model knows. It needs the "
        f"{len(positions)} features {quoted(model.encoder.names)}, or the training file's {training_width} columns."
    )


@dataclass(frozen=True)
class _NumberedBinding(Binding):
    indices: Ints  # the number in the name of each column in `features`

    @property
    def names(self) -> list[str]:
        return list(self.table.names)

    def read(self, batch: Batch) -> Rows:
        return read_numbered_columns(cast(VectorEncoder, self.model.encoder), batch, self.features, self.indices)


def bind_numbered(model: Model, table: Table) -> Binding:
    if table.label_place is not None:
        return Binding(model, table, [model.encoder.features[0].position], table.label_place)
    indices = {place: index for place, name in enumerate(table.names) if (index := index_in(name)) is not None}
    if not indices or (table.header is None and len(table.names) != model.encoder.width):
        raise Errors.missing_column("This model takes a LIBSVM file, or a table with columns named x1, x2, ...")
    return _NumberedBinding(model, table, list(indices), model.locate(table.names)[0], np.array([*indices.values()]))


def open_for(
    model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits, cancellation: Cancellation | None = None
) -> Binding:
    """Open a file and match its columns to the model's.

    The reading options given in training are tried first, and dropped if the model's columns are not found with them.
    """
    given = model.facts.given

    def opened(**overrides: Any) -> Table:
        return open_table(file, options, limits, _hints(model), model.facts.usual_encoding, cancellation, overrides)

    reused = {name: given[name] for name in _REUSED_OPTIONS if name in given and getattr(options, name) is None}
    attempts = [reused]
    if "skip_rows" in reused:
        attempts.append({name: value for name, value in reused.items() if name != "skip_rows"})
    for overrides in filter(None, attempts):
        with suppress(BadData):
            table = opened(**overrides)
            has_names = table.header is not None and any(model.locate(table.names))
            # `skip_rows` is reused only if a header confirms it. Otherwise it could silently drop rows of data.
            if has_names or (not model.facts.options["header"] and "skip_rows" not in overrides):
                return bind(model, table)
    return bind(model, opened())


def unsuitable_read_options(model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits) -> set[str]:
    """The names of the reading options that were given in training, but do not suit this file."""
    given = model.facts.given
    names = given.keys() & {*_REUSED_OPTIONS, "decimal", "encoding"}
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

    def is_header(cells: list[str]) -> bool | None:
        cells = list(dict.fromkeys(cell.strip() for cell in cells))
        places = model.locate(cells)
        named = [cells[place] for feature in features if (place := places[feature.position]) is not None]
        if len(named) == len(features) or not all(map(numbers.is_number, named)):
            return True
        codes = (code for feature in categories[:50] for code in feature.read(list(cells[:50]), Style()))
        is_data = any(isinstance(code, int) and code != UNSEEN for code in codes)
        return False if is_data else None

    only_column = features[0].name if len(features) == 1 else None
    holds_text = isinstance(features[0], Text)
    tag_columns = tuple(feature.name for feature in features if feature.reads_lists)
    decimal = model.facts.options["decimal"]
    own_marks = {f.name: f.decimal for f in features if isinstance(f, Number) and f.decimal != (decimal or ".")}
    nullable = tuple(feature.name for feature in features if feature.has_missing)
    holds_numbers = model.encoder.holds_numbers
    columns = tuple(model.columns)
    return Hints(is_header, decimal, only_column, holds_text, holds_numbers, tag_columns, own_marks, columns, nullable)


def bind(model: Model, table: Table) -> Binding:
    binding = (bind_numbered if isinstance(model.encoder, VectorEncoder) else bind_named)(model, table)
    table.require(binding.features)
    for feature, place in zip(model.encoder.features, binding.features, strict=False):
        if isinstance(feature, Number) and table.format != "xlsx":  # where a percentage is known by its format
            for notice in feature.fraction_notices(row[place] for row in table.sample):
                table.add_notice(notice)
    return binding
