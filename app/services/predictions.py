"""Answers for rows in memory. This is the hot path, so replies take the shapes of app.schemas without its classes."""

import math
from typing import Any

import numpy as np
import orjson

from app.errors import BadData, TooLarge
from app.model.machine import Floats, Ints, vote
from app.model.model import Model
from app.services.models import Served

_MAX_FIGURES = 5_000_000  # probabilities and contributions in one reply


def predict(served: Served, body: Any, probabilities: bool, explain: bool, max_rows: int) -> tuple[bytes, int]:
    """The JSON reply to one named row, {"features": [...]} or {"instances": [...]}, and the number of rows."""
    model = served.model
    if type(body) is not dict:
        raise BadData(
            "invalid_body", 'Send an object: the columns by name, {"features": [...]} or {"instances": [ROW, ...]}.'
        )
    # A column may itself be called "instances" or "features", but it never holds a list.
    is_batch = len(body) == 1 and type(body.get("instances")) is list
    if is_batch:
        rows, place = body["instances"], _in_batch
        check_batch(len(rows), max_rows)
    else:
        rows, place = [body["features"] if len(body) == 1 and type(body.get("features")) is list else body], _alone
    cells = served.reader.cells_of(rows, place)
    detailed, warnings = probabilities or explain, []
    reply: dict[str, Any]
    if not (is_batch or detailed) and model.one_row and (answer := model.one_row.classify(cells)):
        reply = {"label": model.facts.classes[answer[0]], "score": answer[1]}
    else:
        raw, notices = served.reader.from_cells(cells, place)
        warnings = [notice.model_dump() for notice in notices]
        if is_batch and not detailed:
            reply = {"predictions": _as_json(model.facts.classes, *classify(model, raw))}
        else:
            answers = _answers(model, raw, probabilities, explain)
            reply = {"predictions": answers} if is_batch else answers[0]
    reply["model"], reply["version"], reply["warnings"] = served.name, served.version, warnings
    return orjson.dumps(reply), len(rows)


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


def _in_batch(number: int) -> str:
    return f"instances[{number}]: "


def _alone(number: int) -> str:
    return ""


def _check_finite(values: Floats) -> None:
    if not math.isfinite(values.sum()):
        raise BadData("not_finite", "The values are too large for this model to score. Check their units.")


def _as_json(classes: list[str], winners: Ints, scores: Floats) -> orjson.Fragment:
    """[{"label", "score"}, ...], in half the time that a dict for each row would take."""
    openings = np.array([b'},{"label":%b,"score":' % orjson.dumps(name) for name in classes], dtype=object)
    parts = [b""] * (2 * len(scores))
    parts[::2] = openings.take(winners).tolist()
    parts[1::2] = orjson.dumps(scores, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    return orjson.Fragment(b"[%b}]" % b"".join(parts)[2:])


def _answers(model: Model, raw: Floats, probabilities: bool, explain: bool) -> list[dict[str, Any]]:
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
        block: list[dict[str, Any]] = [
            {"label": classes[w], "score": s} for w, s in zip(winners.tolist(), scores.tolist(), strict=True)
        ]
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
