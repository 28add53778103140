"""Answers for rows in memory. This is the hot path, so replies take the shapes of app.schemas without its classes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from app.cancellation import Cancellation
from app.cells.ids import checked_id
from app.codes.errors import Errors
from app.columns.encoder import Rows
from app.columns.input_warnings import InputWarnings
from app.model.model import Model
from app.scoring import replies
from app.services.large_json import LongList, pieces_of
from app.services.served import ServedModel
from app.tasks.answerer import Answers, Extras

if TYPE_CHECKING:
    from app.services.recorder import Recorder

_MOST_FIGURES = 5_000_000  # probabilities and contributions in one reply
_FIGURES_AT_ONCE = 100_000
_LISTS = (list, LongList)
PLAIN = Extras()


def predict(
    served: ServedModel,
    body: Any,
    extras: Extras,
    max_rows: int,
    cancellation: Cancellation,
    recorder: "Recorder | None" = None,
    row_id: str | None = None,
) -> tuple[list[bytes], int]:
    """The JSON reply to one named row, {"features": [...]} or {"instances": [...]}, and the number of rows."""
    if type(body) is not dict:
        raise Errors.invalid_body(
            'Send an object: the columns by name, {"features": [...]} or {"instances": [ROW, ...]}.'
        )
    # A column may itself be called "instances" or "features", but it never holds a list.
    if "instances" in body and type(body["instances"]) in _LISTS and body.keys() <= {"instances", "ids"}:
        rows = body["instances"]
        check_batch(len(rows), max_rows)
        ids = _ids(body.get("ids"), len(rows), row_id)
        return _predict_batch(served, rows, extras, cancellation, recorder, ids), len(rows)
    row = body["features"] if len(body) == 1 and type(body.get("features")) in _LISTS else body
    model = served.model
    if type(row) is LongList:
        row = _whole(row, model)
    reply = None
    warnings = []
    if extras is PLAIN and served.one_row:
        cells = served.reader.cells_of([row], _alone)
        if (reply := served.one_row.answer(cells)) and recorder:
            recorder.record_row(served, cells, row_id)
    if not reply:
        model.answerer.check_supports(extras)
        input_warnings = InputWarnings(model.encoder)
        (answers,) = checked_answers(model, read := served.reader.read([row], _alone, input_warnings), extras)
        if recorder:
            recorder.record(served, read, answers, [row_id])
        (reply,) = replies.json_rows(model, answers)
        warnings = [notice.model_dump() for notice in input_warnings.notices()]
    reply["model"] = served.name
    reply["version"] = served.version
    reply["warnings"] = warnings
    return [orjson.dumps(reply)], 1


def _ids(ids: Any, count: int, row_id: str | None) -> list[str | None] | None:
    if row_id is not None or (ids is not None and (type(ids) not in _LISTS or len(ids) != count)):
        raise Errors.invalid_id(f'Beside `instances`, give "ids": a list of {count:,}, one for each row.')
    if ids is None:
        return None
    every = (cell for piece in pieces_of(ids) for cell in piece)
    return [None if cell is None else checked_id(cell, f"ids[{k}]") for k, cell in enumerate(every)]


def _predict_batch(
    served: ServedModel,
    rows: list[Any] | LongList,
    extras: Extras,
    cancellation: Cancellation,
    recorder: "Recorder | None",
    ids: list[str | None] | None,
) -> list[bytes]:
    model = served.model
    model.answerer.check_supports(extras)
    figures = extras.probabilities * len(model.task.labels) + extras.explain * min(len(model.encoder.inputs), 25_000)
    if len(rows) * figures > _MOST_FIGURES:
        raise Errors.batch_too_large(f"The reply would hold over {_MOST_FIGURES:,} figures. Send a CSV instead.")
    input_warnings = InputWarnings(model.encoder)
    parts = [b'{"predictions":[']
    seen = []
    done = 0
    step = max(1, _FIGURES_AT_ONCE // (figures + 2))
    for piece in pieces_of(rows):
        for at in range(0, len(piece), step):
            some = [_whole(row, model) for row in piece] if len(piece) == 1 else piece[at : at + step]
            read = served.reader.read(some, lambda row, first=done: f"instances[{first + row}]", input_warnings)  # type: ignore[misc]
            outputs = []
            for answers in checked_answers(model, read, extras):
                cancellation.check()
                parts += [replies.json_text(model, answers), b","]
                outputs.append(answers[model.answerer.prediction_field])
            seen.append(
                (read, {model.answerer.prediction_field: np.concatenate(outputs)}, ids and ids[done : done + len(some)])
            )
            done += len(some)
    # Only now, because a batch that is refused was never answered.
    for read, answers, own_ids in seen if recorder else ():
        recorder.record(served, read, answers, own_ids)  # type: ignore[union-attr]
    ending = served.identity | {"warnings": [notice.model_dump() for notice in input_warnings.notices()]}
    parts[-1] = b"]," + orjson.dumps(ending)[1:]
    return parts


def check_batch(rows: int, max_rows: int) -> None:
    if rows == 0:
        raise Errors.empty_batch("The batch is empty. Send at least one row.")
    if rows > max_rows:
        raise Errors.batch_too_large(
            f"The batch has {rows:,} rows, and the limit is {max_rows:,} (SVM_MAX_BATCH_ROWS). Send a CSV instead."
        )


def checked_answers(model: Model, rows: Rows, extras: Extras) -> Iterator[Answers]:
    for _, answers in model.answer_in_blocks(rows, extras):
        if not np.isfinite(answers[model.answerer.score_field]).all():
            raise Errors.not_finite("The values are too large for this model to score. Check their units.")
        yield answers


def _whole(row: Any, model: Model) -> Any:
    """A row can itself be a long list."""
    if isinstance(row, LongList) and len(row) == len(model.encoder.inputs):
        return [cell for piece in row.pieces() for cell in piece]
    return row


def _alone(number: int) -> str:
    return ""
