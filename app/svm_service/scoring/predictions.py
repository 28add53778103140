"""Answers for rows in memory. This is the hot path, so replies take the shapes of `schemas` without its classes."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import compress, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import orjson

from svm_service.cells.batch import Cell, Locator, Nested, Style, shown, text_of
from svm_service.errors import BadData, counted, located, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings, unrecorded_ids_notice, unused_notices
from svm_service.features.encoder import InputWarnings, Rows
from svm_service.limits import Cancellation
from svm_service.model.model import Model
from svm_service.schemas.options import Extras, ScoringOptions
from svm_service.schemas.predictions import RowFault
from svm_service.scoring import replies
from svm_service.scoring.replies import AnswerWarnings
from svm_service.scoring.row_reader import refuse_errors
from svm_service.scoring.served import ServedModel
from svm_service.tasks.answers import Answers
from svm_service.tasks.multilabel.labels import label_key

if TYPE_CHECKING:
    from svm_service.server.services.recorder import Recorder

LONGEST = 200
_LONGEST_LABEL = 1000
_NOT_PLAIN = (list, dict, bool, Nested)
_MAX_FIGURES = 5_000_000  # probabilities and contributions in one reply
_FIGURES_AT_ONCE = 100_000
_CELLS_AT_ONCE = 100_000  # so that other threads get the interpreter lock in between
PLAIN = Extras()


def id_text(cell: Cell) -> str | None:
    """The id in its canonical spelling, or None if the cell is not a valid id. 7, 7.0 and "7.0" all give "7"."""
    text = text_of(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        text = text[:-2]  # as pandas writes a column of whole numbers that has a missing value
    is_plain = not isinstance(cell, _NOT_PLAIN)
    return text if is_plain and 0 < len(text) <= LONGEST and text.isprintable() else None


def checked_id(cell: Any, location: str) -> str:
    if (text := id_text(cell)) is None:
        raise Errors.invalid_id(
            located(location, f"An id is a number or 1 to {LONGEST} characters, not {shown(cell)}.")
        )
    return text


def add_label(labels: dict[str, str], id_cell: Any, cell: Any, location: str) -> None:
    text = str(cell).lower() if isinstance(cell, bool) else text_of(cell)
    if isinstance(cell, list | dict) or not 0 < len(text) <= _LONGEST_LABEL or "\0" in text:
        raise Errors.invalid_label(located(location, f"A label is a number or a short text, not {shown(cell)}."))
    key = checked_id(id_cell, location)
    if label_key(earlier := labels.setdefault(key, text)) != label_key(text):
        detail = f"The id {quoted([key])} has both {quoted([earlier])} and {quoted([text])}, so no label was stored."
        raise Errors.ambiguous_feedback(located(location, detail))


class JsonOptions(NamedTuple):
    """What a query means for rows that come as JSON."""

    extras: Extras = PLAIN
    style: Style = Style()
    warnings: tuple[dict[str, Any], ...] = ()
    keeps_good_rows: bool = False

    @classmethod
    def of(cls, options: ScoringOptions, extras: Extras) -> "JsonOptions":
        names = [name for name in ScoringOptions.model_fields if name in options.model_fields_set - {"date_order"}]
        notices = unused_notices(options, names, "the rows came as JSON, not as a table")
        style = Style(date_order=options.date_order)
        warnings = tuple(notice.model_dump() for notice in notices)
        return cls(PLAIN if extras == PLAIN else extras, style, warnings, getattr(options, "on_error", "") == "row")


def predict(
    served: ServedModel,
    body: Any,
    options: JsonOptions,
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
    if "instances" in body and _is_batch(body):
        rows = body["instances"]
        check_batch(len(rows), max_rows)
        ids = _ids(body.get("ids"), len(rows), row_id)
        if options.keeps_good_rows:
            return _predict_good_rows(served, body, options, cancellation, recorder, ids), len(body["instances"])
        return _predict_batch(served, rows, options, cancellation, recorder, ids), len(rows)
    row = _only_row(body)
    model = served.model
    extras, style, warnings, _ = options
    reply = read = None
    try:
        cells = served.reader.cells_of([row], _alone) if served.one_row or served.one_row_encoder else []
        if extras is PLAIN and served.one_row and (reply := served.one_row.answer(cells)):
            if recorder:
                recorder.record_row(served, cells, row_id)
        elif served.one_row_encoder and not style.date_order:
            read = served.one_row_encoder.read(cells)
    except BadData:
        pass  # the general way, below, records the failure as it refuses the row
    if not reply:
        model.task.check_supports(extras)
        notices = []
        if read is None:
            input_warnings = InputWarnings(model.encoder)
            read = _read(served, [row], _alone, style, input_warnings, recorder)
            notices = input_warnings.notices()
        (answers,) = _answers(served, [row], read, extras)
        if recorder:
            read.encoded = None  # a row that waits to be counted should be small
            recorder.record(served, read, answers, [row_id])
        (reply,) = replies.json_rows(model, answers)
        answer_warnings = AnswerWarnings(model.task, _alone)
        answer_warnings.add(answers)
        warnings += tuple(notice.model_dump() for notice in notices + answer_warnings.notices())
    if row_id and not recorder:
        warnings += (unrecorded_ids_notice("id").model_dump(),)
    reply["model"] = served.name
    reply["version"] = served.version
    reply["warnings"] = warnings
    return [orjson.dumps(reply)], 1


def _is_batch(body: dict[str, Any]) -> bool:
    # A column may itself be called "instances" or "features". Only a list, alone in the body, is taken for rows.
    return type(body.get("instances")) is list and body.keys() <= {"instances", "ids"}


def _only_row(body: dict[str, Any]) -> Any:
    return body["features"] if len(body) == 1 and type(body.get("features")) is list else body


def rows_with_ids(body: dict[str, Any], row_id: str | None) -> Iterable[tuple[Any, str | None]]:
    """Of a body that `predict` has answered."""
    if not _is_batch(body):
        return [(_only_row(body), row_id)]
    rows = body["instances"]
    return zip_longest(rows, _ids(body.get("ids"), len(rows), None) or ())


def _read(
    served: ServedModel,
    rows: list[Any],
    location: Locator,
    style: Style,
    input_warnings: InputWarnings,
    recorder: "Recorder | None",
) -> Rows:
    try:
        read = served.reader.read(rows, location, style, input_warnings)
        refuse_errors(read, location)
    except BadData:
        if recorder:
            recorder.record_failures(served, served.reader.failures_in(rows, style))
        raise
    return read


def _ids(ids: Any, count: int, row_id: str | None) -> list[str | None] | None:
    if row_id is not None or (ids is not None and (type(ids) is not list or len(ids) != count)):
        raise Errors.invalid_id(f'Beside `instances`, give "ids": a list of {count:,}, one for each row.')
    if ids is None:
        return None
    return [None if cell is None else checked_id(cell, f"ids[{k}]") for k, cell in enumerate(ids)]


def _predict_batch(
    served: ServedModel,
    rows: list[Any],
    options: JsonOptions,
    cancellation: Cancellation,
    recorder: "Recorder | None",
    ids: list[str | None] | None,
) -> list[bytes]:
    model = served.model
    extras = options.extras
    model.task.check_supports(extras)
    figures = extras.probabilities * len(model.task.labels) + extras.explain * min(len(model.encoder.inputs), 25_000)
    figures += 2 * (extras.top or 0) + 3 * (extras.reasons or 0)
    if len(rows) * figures > _MAX_FIGURES:
        raise Errors.batch_too_large(f"The reply would hold over {_MAX_FIGURES:,} figures. Send a CSV instead.")
    input_warnings = InputWarnings(model.encoder)
    answer_warnings = AnswerWarnings(model.task, partial(_in_batch, 0))
    field = model.task.prediction_field
    parts = [b'{"predictions":[']
    answered = []
    step = max(1, min(_FIGURES_AT_ONCE // (figures + 2), _CELLS_AT_ONCE // len(model.encoder.inputs)))
    for at in range(0, len(rows), step):
        some = slice(at, at + step)
        read = _read(served, rows[some], partial(_in_batch, at), options.style, input_warnings, recorder)
        predicted = []
        for answers in _answers(served, rows[some], read, extras):
            cancellation.check()
            parts += [replies.json_text(model, answers), b","]
            predicted.append(answers[field])
            answer_warnings.add(answers)
        answered.append((read, {field: np.concatenate(predicted)}, ids and ids[some]))
    notices = input_warnings.notices() + answer_warnings.notices()
    if recorder:  # only now, because a batch that is refused was never answered
        for read, answers, some_ids in answered:
            recorder.record(served, read, answers, some_ids)
    elif ids:
        notices.append(unrecorded_ids_notice("ids"))
    ending = served.identity | {"warnings": [*options.warnings, *(notice.model_dump() for notice in notices)]}
    parts[-1] = b"]," + orjson.dumps(ending)[1:]
    return parts


def _predict_good_rows(
    served: ServedModel,
    body: dict[str, Any],
    options: JsonOptions,
    cancellation: Cancellation,
    recorder: "Recorder | None",
    ids: list[str | None] | None,
) -> list[bytes]:
    """It takes the bad rows out of `body`, which a shadow may answer again."""
    rows = body["instances"]
    faults = served.reader.faults_in(rows, partial(_in_batch, 0), options.style)
    if not faults:
        return _predict_batch(served, rows, options, cancellation, recorder, ids)
    is_good = [place not in faults for place in range(len(rows))]
    body |= {"instances": list(compress(rows, is_good)), "ids": ids and list(compress(ids, is_good))}
    reply: dict[str, Any] = {"predictions": [], **served.identity, "warnings": list(options.warnings)}
    if body["instances"]:
        reply = orjson.loads(
            b"".join(_predict_batch(served, body["instances"], options, cancellation, recorder, body["ids"]))
        )
    if recorder:
        recorder.record_failures(served, [fault.columns for fault in faults.values()])
    good = iter(reply["predictions"])
    reply["predictions"] = [
        {"error": RowFault(**vars(faults[place])).model_dump()} if place in faults else next(good)
        for place in range(len(rows))
    ]
    message = f"{counted(len(faults), 'row')} could not be answered. {faults[min(faults)].detail}"
    reply["warnings"].append(Warnings.rows_failed(message).model_dump())
    return [orjson.dumps(reply)]


def check_batch(rows: int, max_rows: int) -> None:
    if rows == 0:
        raise Errors.empty_batch("The batch is empty. Send at least one row.")
    if rows > max_rows:
        raise Errors.batch_too_large(
            f"The batch has {rows:,} rows, and the limit is {max_rows:,} (SVM_MAX_BATCH_ROWS). Send a CSV instead."
        )


def _answers(served: ServedModel, sent: list[Any], rows: Rows, extras: Extras) -> Iterator[Answers]:
    model = served.model
    width, done = len(model.encoder.features), 0
    for answers in checked_answers(model, rows, extras):
        if extras.reasons:
            some = slice(done, done := done + len(answers["reasons"]))
            cells = cache(partial(served.reader.cells_of, sent[some], _alone))
            replies.add_cells(model, answers, rows.take(some), lambda k: cells()[k::width])  # noqa: B023
        yield answers


def checked_answers(model: Model, rows: Rows, extras: Extras) -> Iterator[Answers]:
    for _, answers in model.predict(rows, extras):
        if not np.isfinite(answers[model.task.score_field]).all():
            raise Errors.not_finite("The values are too large for this model to score. Check their units.")
        yield answers


def _in_batch(first: int, row: int) -> str:
    return f"instances[{first + row}]"


def _alone(row: int) -> str:
    """A row that was sent alone needs no name in a message."""
    return ""
