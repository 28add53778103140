"""What a model has learned: W and b, its top terms, each column's importance and effect, and a plot of two classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from svm_service.cells.batch import Cell, ListBatch
from svm_service.cells.names import match_names
from svm_service.errors import BadData, quoted
from svm_service.errors.codes import Errors
from svm_service.features.feature import spanning_values
from svm_service.features.vector import VectorEncoder
from svm_service.limits import Cancellation
from svm_service.model.model import Model
from svm_service.schemas import Importance, PlotPoint, Scores, Term
from svm_service.schemas.options import Extras
from svm_service.svm.arrays import Entries, Floats, Ints, compressed, dense, is_sparse
from svm_service.svm.machine import LinearMachine
from svm_service.tasks.answers import Answers, RowBlock
from svm_service.tasks.classification.task import Classification

_MAX_WEIGHTS = 1_000_000
_TOP_TERMS = 20
_IMPORTANCE_ROWS = 300
_MAX_ROWS = 300
_MIN_ROWS = 20
_MAX_MULTIPLICATIONS = 3e7  # for each of the column's values
_ON_MARGIN = 1e-3


def describes_weights(model: Model) -> bool:
    """Whether the model's description includes W and b.

    A very large W is left out, except for a classifier of numbers and categories, where programs rely on it.
    """
    if not isinstance(model.machine, LinearMachine):
        return False
    is_plain = all(feature.type in ("number", "category") for feature in model.encoder.features)
    return model.machine.weights.size <= _MAX_WEIGHTS or (is_plain and isinstance(model.task, Classification))


def weight_blocks(model: Model) -> Iterator[Floats]:
    """The rows of W in the file's own units, a few at a time."""
    assert isinstance(model.machine, LinearMachine)
    _, spreads = model.encoder.term_scaling
    step = max(1, 2**16 // len(spreads))
    for at in range(0, len(model.machine.bias), step):
        yield np.ascontiguousarray(model.machine.weights[at : at + step] / spreads)


def weight_fields(model: Model) -> dict[str, Any]:
    """The description's other fields about W: its columns' names, b, and each term's standard deviation."""
    assert isinstance(model.machine, LinearMachine)
    centres, spreads = model.encoder.term_scaling
    return {
        "terms": model.encoder.terms,
        "b": (model.machine.bias - model.machine.weights @ (centres / spreads)).tolist(),
        "term_spreads": (model.term_deviations * spreads).tolist(),
    }


def top_terms(model: Model) -> dict[str, list[Term]] | None:
    """The terms of largest weight for each class, or for a higher and a lower value.

    None unless the model is linear, and either has text or is too large for its description to include W.
    """
    encoder = model.encoder
    if not isinstance(model.machine, LinearMachine) or (describes_weights(model) and not encoder.has_vocabulary):
        return None
    is_shown = np.ones(encoder.width, dtype=bool)
    for feature, start in zip(encoder.features, encoder.starts, strict=True):
        is_shown[start + feature.readable_width : start + feature.width] = False
    terms = encoder.terms
    most = min(_TOP_TERMS, encoder.width)
    top = {}
    for name, signs in model.task.directions().items():
        outputs = np.flatnonzero(signs)
        weights = signs[outputs] @ model.machine.weights[outputs] / len(outputs) * is_shown
        cutoff = np.partition(weights, -most)[-most]
        best = np.flatnonzero((weights >= cutoff) & (weights > 0))
        # Words that always come together tie, and then go in alphabetical order.
        ranked = sorted(zip((-weights[best]).tolist(), (terms[k] for k in best), strict=True))[:most]
        top[name] = [Term(term=term, weight=-negated) for negated, term in ranked]
    return top


def importance(model: Model) -> list[Importance]:
    """Each input's share of the contributions to the scores of the sample rows, which come from all classes."""
    encoder = model.encoder
    if len(encoder.inputs) == 1:
        return [Importance(name=encoder.inputs[0], importance=1.0)]
    most = max(10, min(_IMPORTANCE_ROWS, 2**24 // encoder.width))
    sample = model.sample[:: 1 + model.sample.shape[0] // most]
    step = model.block_rows(Extras(explain=True))
    magnitudes = np.zeros(len(encoder.inputs))
    for at in range(0, sample.shape[0], step):
        X = sample[at : at + step]
        by_term = model.task.explain(model.machine, dense(X), model.machine.decide(X), model.term_means).contributions
        magnitudes += np.abs(np.add.reduceat(by_term, encoder.input_starts, axis=1)).sum(axis=0)
    shares = np.nan_to_num(magnitudes / (magnitudes.sum() or 1.0))
    ranked = np.argsort(-shares, kind="stable")[: encoder.most_listed]
    return [Importance(name=encoder.inputs[k], importance=shares[k]) for k in ranked]


def effects_of(model: Model, column: str, cancellation: Cancellation) -> dict[str, Any]:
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
    is_kept = np.ones(encoder.width)
    is_kept[start : start + terms.shape[1]] = 0
    others = model.sample[rows] * is_kept
    weights = _weights(model, rows)
    extras = _extras(model)
    means = []
    for encoded in terms:
        cancellation.check()
        (places,) = np.nonzero(encoded)
        cells = np.indices((len(rows), len(places))).reshape(2, -1)
        column_terms = compressed(Entries(cells[0], start + places[cells[1]], encoded[places[cells[1]]]), others.shape)
        X = (others + column_terms).tocsr() if is_sparse(others) else others + dense(column_terms)
        answers = model.task.answer(RowBlock(np.empty(0), X, model.machine.decide(X)), extras)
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
    first_terms = dense(model.sample[:, [start]])[:, 0]
    if not (values := feature.grid(first_terms, model.term_means[span] * model.facts.rows.train)):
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
        model.task.check_supports(Extras(probabilities=True))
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
    return model.task.score_field, answers[model.task.score_field]


def project(model: Model, first: str | None, second: str | None) -> dict[str, Any]:
    if model.has_stand_ins:
        raise Errors.no_training_rows("This version was imported, and an export holds no training rows to plot.")
    outputs = model.task.class_pairs
    classes = model.task.labels
    if not isinstance(model.task, Classification):
        raise Errors.no_classes(f"A plot shows two classes, and this model's task is {model.task.name}.")
    if unknown := [name for name in (first, second) if name is not None and name not in classes]:
        raise Errors.unknown_class(
            f"{quoted(unknown)} is not among the classes {quoted(classes)}.", options=["first", "second"]
        )
    # The first classes stand in for any that were not named.
    named = [classes.index(name) for name in (first, second) if name is not None]
    earlier, later = sorted(list(dict.fromkeys([*named, 0, 1]))[:2])
    pair = (classes[earlier], classes[later])
    output_weights = np.zeros(len(outputs))
    if pair in outputs:
        output_weights[outputs.index(pair)] = 1.0
    else:
        output_weights[[earlier, later]] = -0.5, 0.5  # each class stands against the rest
    wanted = np.flatnonzero(np.isin(model.sample_targets, (earlier, later)))
    X = model.sample[wanted]
    codes = model.sample_targets[wanted].astype(np.intp)
    scores = np.concatenate(
        [model.machine.decide(X[at : at + 16]) @ output_weights for at in range(0, len(wanted), 16)]
    )
    # PCA by the Gram matrix, which stays small however many terms there are.
    gram = dense(X @ X.T)
    y_axis = "Main direction of the rows (first principal component)"
    if isinstance(model.machine, LinearMachine):
        w = output_weights @ model.machine.weights
        gram -= np.outer(X @ w, X @ w) / (w @ w or 1.0)
        y_axis = "Main direction at right angles to W"
    gram -= gram.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(gram - gram.mean(axis=1, keepdims=True))
    heights = eigenvectors[:, -1] * np.sqrt(max(eigenvalues[-1], 0.0))
    is_support = (np.where(codes == later, scores, -scores) <= 1 + _ON_MARGIN) | (model.task.loss == "squared")
    return {
        "classes": pair,
        "x_axis": "Score: the boundary is at 0, the margins at -1 and 1",
        "y_axis": y_axis,
        "points": [
            PlotPoint(x=x, y=y, label=classes[code], support=bool(support))
            for x, y, code, support in zip(scores, heights, codes, is_support, strict=True)
        ],
    }
