"""A new file's columns, bound to those of a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from app.errors import BadData, counted, quoted
from app.model import metrics
from app.model.encoder import UNSEEN, Feature, unseen_notice
from app.model.machine import Floats, Ints
from app.model.model import Model
from app.model.names import level_key, match_names
from app.options import LabelOptions, ReadOptions
from app.schemas import Notice, Scores
from app.settings import TableLimits
from app.tables import numbers
from app.tables.dataset import find_column
from app.tables.labels import read_labels
from app.tables.layout import Layout, infer_layout
from app.tables.profile import Profile
from app.tables.source import Source
from app.tables.table import Table, Text, read_table
from app.tables.vocabulary import label_rank

_MAX_UNKNOWN_LABELS = 20


@dataclass(frozen=True)
class Binding:
    features: list[int]  # each feature's column in the file
    target: int | None


def layout_for(model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits) -> Layout:
    def judge(cells: list[str]) -> bool | None:
        cells = list(dict.fromkeys(cell.strip() for cell in cells))
        places = model.locate(cells)
        found = [places[feature.position] for feature in model.encoder.features]
        named = [cells[place] for place in found if place is not None]
        if len(named) == len(found) or not all(map(numbers.is_number, named)):
            return True
        known = (f.code(cell) >= 0 for f in model.encoder.features if f.levels for cell in cells[:50])
        return False if any(known) else None

    source = Source(file, options.encoding, limits.max_upload_mb)
    if len(model.encoder.features) == 1 and options.delimiter is None:
        with source.text() as stream:
            heading, _, below = stream.read(2**14).lstrip("\ufeff\n").partition("\n")
        # A file of one column has no separator to find, only spaces or decimal commas that look like one.
        if not heading.rstrip().endswith(tuple(",;|")) and match_names(model.encoder.names, [heading]) == [0]:
            options = options.model_copy(
                update={"delimiter": ";" if model.encoder.all_numbers and "," in below else ","}
            )
    # The training file settles numbers such as 1,234, if this file does not.
    return infer_layout(source, options, limits, judge, model.facts.options["decimal"])


def bind(model: Model, layout: Layout) -> Binding:
    """Match columns by name or, where either file has no header, by position."""
    features, trained, width = model.encoder.features, len(model.columns), len(layout.names)
    label = model.columns.index(model.facts.target)
    positions = [feature.position for feature in features]
    if layout.header is not None:
        places = model.locate(layout.names)
        found = [place for position in positions if (place := places[position]) is not None]
        if len(found) == len(features):
            return Binding(found, places[label])
        if model.facts.options["header"] or found:
            missing = [feature.name for feature in features if places[feature.position] is None]
            raise BadData(
                "missing_column", f"The file lacks {quoted(missing)}. Its columns are {quoted(layout.names, 30)}."
            )
        message = "The model's columns have no names, so this file's were matched by position."
        layout.notices.append(Notice(code="matched_by_position", message=message))
    used, known = sorted([*positions, label]), {level_key(name) for name in model.facts.classes}
    if width == trained:
        cells = {level_key(row[label]) for row in layout.sample}
        if len(cells) > 2 and not cells & known and all(map(numbers.is_number, cells)):
            raise BadData(
                "wrong_feature_count",
                f"Column {label + 1} should be the label, but holds other numbers. Send the training file's columns "
                f"in order, or only the features {quoted(model.encoder.names)}.",
            )
        return Binding(positions, label)
    # Either the label or the one dropped column is missing. The label's classes tell which.
    if width == trained - 1 == len(used) and all(level_key(row[used.index(label)]) in known for row in layout.sample):
        return Binding([used.index(position) for position in positions], used.index(label))
    if width == trained - 1:
        return Binding([position - (position > label) for position in positions], None)
    if width == len(used):
        return Binding([used.index(position) for position in positions], used.index(label))
    if width == len(features):
        return Binding(list(range(width)), None)
    raise BadData(
        "wrong_feature_count",
        f"The file has {counted(width, 'column')} with no names that the model knows. It needs the "
        f"{len(features)} features {quoted(model.encoder.names)}, or the training file's {trained} columns.",
    )


def category_codes(feature: Feature, text: Text) -> tuple[Floats, list[str]]:
    """Each row's code under a feature, and the values that it does not know."""
    codes = np.array([feature.code(level) for level in text.levels], dtype=float)
    return codes[text.codes], [text.levels[k] for k in np.flatnonzero(codes == UNSEEN)]


def raw_rows(model: Model, table: Table, places: Sequence[int], rows: Ints) -> tuple[Floats, list[Notice]]:
    """Some of a table's rows as the model's raw matrix. As in training, a stray word is a gap."""
    raw, notices = np.empty((len(rows), len(places))), []
    for k, (feature, place) in enumerate(zip(model.encoder.features, places, strict=True)):
        column = table.columns[place]
        if feature.type == "category":
            values, unseen = category_codes(feature, column.text)
            notices += [unseen_notice(feature, unseen)] if unseen else []
        else:
            values, profile = column.values, Profile(column)
            if profile.type != "number" and profile.word_count:
                row = int(column.words.argmax())
                where = f"line {table.lines[row]} has {quoted([column.cell(row)])}"
                raise BadData("not_a_number", f"{column.name!r} must hold numbers, but {where}.")
            notices += profile.type_notices(table.lines)
        raw[:, k] = values[rows]
    return raw, notices


def class_codes(model: Model, names: list[str]) -> tuple[Ints, list[str]]:
    """Each name's class in the model. Names that it lacks are numbered after its own, and listed."""
    known = {level_key(name): code for code, name in enumerate(model.facts.classes)}
    unknown = [name for name in names if level_key(name) not in known]
    known |= {level_key(name): len(model.facts.classes) + k for k, name in enumerate(unknown)}
    return np.array([known[level_key(name)] for name in names], dtype=np.intp), unknown


def evaluate(model: Model, file: IO[bytes], options: LabelOptions, limits: TableLimits) -> Scores:
    """Score a model on a labelled file."""
    layout = layout_for(model, file, options, limits)
    binding = bind(model, layout)
    target = find_column(layout.names, options.target, "target") if options.target else binding.target
    notices = []
    if target is None:
        target = _stand_in_label(model, layout, binding)
        notices.append(Notice(code="target_guessed", message=f"Took {layout.names[target]!r} as the label."))
    as_text = {binding.features[k] for k in model.encoder.categories} | {target}
    table = read_table(layout, as_text)
    profiles = [Profile(column) for column in table.columns]
    labels = read_labels(profiles[target], table, profiles, keep=model.facts.classes)
    codes, unknown = class_codes(model, labels.classes)
    if not labels.classes:
        raise BadData("no_labels", f"{layout.names[target]!r} is empty, so there is nothing to compare with.")
    if unknown:
        mismatch = (
            f"The model does not know the labels {quoted(unknown)}; its classes are {quoted(model.facts.classes)}."
        )
        if len(unknown) == len(labels.classes) or len(unknown) > _MAX_UNKNOWN_LABELS:
            raise BadData("unknown_labels", f"{mismatch} Spell the labels as in training, or give `target`.")
        notices.append(Notice(code="unknown_labels", message=f"{mismatch} Those rows count as wrong."))
    rows = np.flatnonzero(labels.codes >= 0)
    raw, remarks = raw_rows(model, table, binding.features, rows)
    winners, values = model.classify(raw)
    scores = metrics.score(codes[labels.codes[rows]], winners, values, model.facts.classes + unknown, model.commonest)
    scores.warnings[:0] = table.notices + notices + labels.notices + remarks + model.encoder.notices(raw)
    return scores


def _stand_in_label(model: Model, layout: Layout, binding: Binding) -> int:
    """The label column under another name: a usual one, or the only column that is not a feature."""
    spare = [place for place in range(len(layout.names)) if place not in binding.features]
    usual = [place for place in spare if label_rank(layout.names[place]) is not None]
    if len(usual or spare) != 1:
        raise BadData(
            "missing_column", f"The file has no label column {model.facts.target!r}. Add it, or give `target`."
        )
    return (usual or spare)[0]
