"""Matching a file's columns to those of a trained model."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from app.cells import numbers
from app.cells.batch import Batch
from app.cells.levels import level_key
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.encoder import Rows
from app.errors import counted, quoted
from app.model.model import Model
from app.tasks.registry import target_of

if TYPE_CHECKING:  # it loads pyarrow, which JSON requests do without
    from app.tables.table import Table


@dataclass(frozen=True)
class Binding:
    """A model, a file, and where in that file the model's features and target are."""

    model: Model
    table: "Table"
    features: list[int]  # each feature's column in the file
    target: int | None
    by: tuple[int, ...] = field(default=(), kw_only=True)  # the columns by which a report is broken down

    @property
    def number_places(self) -> set[int]:
        """The file's columns that the model reads as numbers."""
        encoder = self.model.encoder
        pairs = zip(self.features, encoder.features, strict=False)
        places = {*self.features} if encoder.takes_matrix else {place for place, own in pairs if not own.is_textual}
        if self.target is not None and target_of(self.model.task).column_type == "number":
            places.add(self.target)
        return places

    def read(self, batch: Batch) -> Rows:
        return self.model.encoder.read(batch, self.features)


def bind_named(model: Model, table: "Table") -> Binding:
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
        message = "The model's columns have no names, so this file's were matched by position."
        table.add_notice(Warnings.matched_by_position(message))
    return Binding(model, table, *_by_position(model, table, label))


def _by_position(model: Model, table: "Table", label: int | None) -> tuple[list[int], int | None]:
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
