"""How the answer moves with one column: its partial dependence, over the training rows that the model keeps."""

from typing import Any

import numpy as np

from app.arrays import Floats, Ints, dense
from app.cells.batch import Cell, ListBatch
from app.cells.names import match_names
from app.codes.errors import Errors
from app.columns.feature import spanning_values
from app.columns.vector import VectorEncoder
from app.errors import BadData, quoted
from app.model.model import Model
from app.schemas import Scores
from app.tasks.answerer import Answers, Extras, RowBlock

_MAX_ROWS = 300
_MIN_ROWS = 20
_MAX_MULTIPLICATIONS = 3e7  # for each of the column's values


def effects_of(model: Model, column: str) -> dict[str, Any]:
    """The fields of a reply."""
    encoder = model.encoder
    (place,) = match_names([column], encoder.inputs)
    if place is None:
        raise Errors.unknown_column(
            f"The model does not use {quoted([column])}. It takes {quoted(encoder.inputs, 30)}.", [column], ["column"]
        )
    start = int(encoder.input_starts[place])
    values, terms = _grid(model, place, start)
    rows = _some_rows(model)
    X = dense(model.sample[rows]).copy()
    weights = _weights(model, rows)
    extras = _extras(model)
    means = []
    for own in terms:
        X[:, start : start + len(own)] = own
        answers = model.answerer.answer(RowBlock(np.empty(0), X, model.machine.decide(X)), extras)
        measure, by_row = _measured(model, answers)
        means.append(np.average(by_row, axis=0, weights=weights))
    curves = np.array(means).T
    fields = {"column": encoder.inputs[place], "measure": measure, "values": values}
    if curves.ndim == 1:
        favoured = model.task.labels[-1] if model.task.labels else None
        return fields | {"label": favoured, "effects": curves.tolist()}
    by_label = dict(zip(model.task.labels, curves.tolist(), strict=True))
    label = model.task.operating_point["positive"] or model.task.labels[int(np.ptp(curves, axis=1).argmax())]
    return fields | {"label": label, "effects": by_label[label], "by_label": by_label}


def _grid(model: Model, place: int, start: int) -> tuple[list[Cell], Floats]:
    """The values to try, and the terms of each."""
    encoder = model.encoder
    if isinstance(encoder, VectorEncoder):
        spread = encoder.term_scaling[1][start]
        numbers = spanning_values(dense(model.sample[:, [start]])[:, 0] * spread)
        return numbers.tolist(), numbers[:, None] / spread
    feature = encoder.features[place]
    span = slice(start, start + feature.width)
    if not (values := feature.grid(dense(model.sample[:, span]), model.term_means[span] * model.facts.rows.train)):
        raise Errors.no_effects(
            f"{feature.name!r} has no few values to compare. A prediction with explain=true shows what counted in it.",
            [feature.name],
        )
    alone = type(encoder)([feature])
    return values, dense(alone.encode(alone.read(ListBatch(list(values), 1, str), [0])))


def _some_rows(model: Model) -> Ints:
    count = model.sample.shape[0]
    work = model.encoder.width * (model.machine.comparisons + len(model.machine.bias)) + len(model.task.labels) ** 3
    most = int(np.clip(_MAX_MULTIPLICATIONS / work, _MIN_ROWS, _MAX_ROWS))
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _weights(model: Model, rows: Ints) -> Floats | None:
    """The sample has about as many rows of each class, so a rare one must count for less."""
    if not isinstance(model.held_out, Scores):
        return None
    classes = model.sample_targets[rows].astype(np.intp)
    supports = np.array([model.held_out.per_class[name].support + 0.5 for name in model.task.labels])
    return np.asarray(supports[classes] / np.bincount(classes)[classes])


def _extras(model: Model) -> Extras:
    try:
        model.answerer.check_supports(Extras(probabilities=True))
    except BadData:
        return Extras()
    return Extras(probabilities=True)


def _measured(model: Model, answers: Answers) -> tuple[str, Floats]:
    """What is averaged, for each row: one number, or one for each label."""
    if "probabilities" in answers:
        return "probability", answers["probabilities"]
    if "labels" in answers:
        return "share", answers["labels"]
    if len(model.task.labels) > 2:
        return "share", np.eye(len(model.task.labels))[answers["label"]]
    return model.answerer.score_field, answers[model.answerer.score_field]
