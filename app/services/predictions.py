"""Answers for rows in memory. This is the hot path, so replies are plain dicts in the shapes of app.schemas."""

import math
from typing import Any

import numpy as np

from app.errors import BadData, TooLarge
from app.model.machine import Floats, Ints, LinearMachine, vote
from app.model.model import Model
from app.services.models import Served

_MAX_FIGURES = 5_000_000  # probabilities and contributions in one reply


def predict(served: Served, body: Any, probabilities: bool, explain: bool, max_rows: int) -> dict[str, Any]:
    """Answer one named row, {"features": [...]} or {"instances": [...]}."""
    model = served.model
    if type(body) is not dict:
        raise BadData(
            "invalid_body", 'Send an object: the columns by name, {"features": [...]} or {"instances": [ROW, ...]}.'
        )
    # A column may itself be called "instances" or "features", but it never holds a list.
    if type(rows := body.get("instances")) is list and len(body) == 1:
        check_batch(len(rows), max_rows)
        raw, notices = served.reader.from_rows(rows, "instances[{}]: ".format)
    else:
        vector = body.get("features")
        rows, row = None, vector if type(vector) is list and len(body) == 1 else body
        raw, notices = served.reader.from_rows([row], _only_row)
    if probabilities or explain:
        answers = _detailed(model, raw, probabilities, explain)
    elif rows is None and not notices and isinstance(model.machine, LinearMachine):
        # An ordinary row has no gap to fill and cannot overflow.
        winners, scores = vote(model.machine.decide(model.encoder.encode(raw, False)), len(model.facts.classes))
        answers = [{"label": model.facts.classes[winners.item()], "score": scores.item()}]
    else:
        answers = _plain(model, *classify(model, raw))
    reply: dict[str, Any] = answers[0] if rows is None else {"predictions": answers}
    reply["model"], reply["version"] = served.name, served.version
    reply["warnings"] = [notice.model_dump() for notice in notices] if notices else notices
    return reply


def check_batch(rows: int, max_rows: int) -> None:
    if rows == 0:
        raise BadData("empty_batch", "The batch is empty. Send at least one row.")
    if rows > max_rows:
        raise TooLarge(
            "batch_too_large",
            f"The batch has {rows:,} rows, and the limit is {max_rows:,} (SVM_MAX_BATCH_ROWS). Send a CSV instead.",
        )


def classify(model: Model, raw: Floats) -> tuple[Ints, Floats]:
    with np.errstate(all="ignore"):
        winners, scores = model.classify(raw)
        _check_finite(scores)
    return winners, scores


def _only_row(number: int) -> str:
    return ""


def _check_finite(values: Floats) -> None:
    if not math.isfinite(values.sum()):
        raise BadData("not_finite", "The values are too large for this model to score. Check their units.")


def _plain(model: Model, winners: Ints, scores: Floats) -> list[dict[str, Any]]:
    classes = model.facts.classes
    return [{"label": classes[w], "score": s} for w, s in zip(winners.tolist(), scores.tolist(), strict=True)]


def _detailed(model: Model, raw: Floats, probabilities: bool, explain: bool) -> list[dict[str, Any]]:
    model.check_can(probabilities, explain)
    classes, names = model.facts.classes, model.encoder.names
    if len(raw) * (probabilities * len(classes) + explain * len(names)) > _MAX_FIGURES:
        raise TooLarge("batch_too_large", f"The reply would hold over {_MAX_FIGURES:,} figures. Send a CSV instead.")
    answers = []
    for at in range(0, len(raw), model.block_rows):
        with np.errstate(all="ignore"):
            X = model.encoder.encode(raw[at : at + model.block_rows])
            decisions = model.machine.decide(X)
            _check_finite(decisions)
        winners, scores = vote(decisions, len(classes))
        block = _plain(model, winners, scores)
        if probabilities:
            for answer, shares in zip(block, model.probabilities(decisions, winners).tolist(), strict=True):
                answer["probabilities"] = dict(zip(classes, shares, strict=True))
        if explain:
            parts = (part.tolist() for part in model.explain(X, decisions, winners))
            for answer, base, contributions, rival in zip(block, *parts, strict=True):
                by_name = dict(zip(names, contributions, strict=True))
                answer["explanation"] = {"base": base, "contributions": by_name, "against": classes[rival]}
        answers += block
    return answers
