"""What a model has learned, for its description: W and b, its top terms, and each column's importance."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.arrays import Floats, dense
from app.model.model import Model
from app.schemas import Importance, Term
from app.svm.machine import LinearMachine
from app.tasks.answerer import Extras
from app.tasks.classification.record import Classification

_MAX_WEIGHTS = 1_000_000
_TOP_TERMS = 20
_IMPORTANCE_ROWS = 300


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
    for name, signs in model.answerer.directions().items():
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
        by_term = model.answerer.explain(
            model.machine, dense(X), model.machine.decide(X), model.term_means
        ).contributions
        magnitudes += np.abs(np.add.reduceat(by_term, encoder.input_starts, axis=1)).sum(axis=0)
    shares = np.nan_to_num(magnitudes / (magnitudes.sum() or 1.0))
    ranked = np.argsort(-shares, kind="stable")[: encoder.most_listed]
    return [Importance(name=encoder.inputs[k], importance=shares[k]) for k in ranked]
