"""A model's answers in the shapes that callers get: JSON rows, the columns added to a table, and warnings."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from svm_service.cells.batch import Locator, text_of
from svm_service.features.encoder import Rows
from svm_service.features.vector import VectorEncoder
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.svm.arrays import Flags, dense
from svm_service.tasks.answers import Answers
from svm_service.tasks.task import Task

_EXPLANATION_FIELDS = ("explained_label", "explained_score", "base", "contributions", "against", "words", "others")


def add_cells(model: Model, answers: Answers, rows: Rows, cells_of: Callable[[int], Sequence[Any]]) -> None:
    """Give each reason its cell as the caller wrote it. `cells_of` gives those of one feature, for these rows."""
    if (places := answers.get("reasons")) is None:
        return
    if isinstance(model.encoder, VectorEncoder):
        values = model.encoder.encode(rows) * model.encoder.term_scaling[1]
        answers["_cells"] = np.take_along_axis(dense(values), places, axis=1).round(12)
        return
    answers["_cells"] = np.empty(places.shape, object)
    for place in np.unique(places).tolist():
        at = np.nonzero(places == place)
        answers["_cells"][at] = np.fromiter(cells_of(place), object, len(places))[at[0]]


def json_rows(model: Model, answers: Answers) -> list[dict[str, Any]]:
    fields = {name: _json_values(model, answers, name) for name in answers if not name.startswith("_")}
    if "base" in fields:
        parts = {name.removeprefix("explained_"): fields.pop(name) for name in _EXPLANATION_FIELDS if name in fields}
        fields["explanation"] = [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


def _json_values(model: Model, answers: Answers, name: str) -> list[Any]:
    """One field of each row."""
    labels = model.task.labels
    values = answers[name]
    match name:
        case "label" | "against" | "explained_label":
            return [labels[code] for code in values.tolist()]
        case "labels":
            return [list(compress(labels, row)) for row in values.tolist()]
        case "probabilities":
            return [dict(zip(labels, row, strict=True)) for row in values.tolist()]
        case "top":
            rows = map(zip, values.tolist(), answers["_top_probabilities"].tolist())
            return [[{"label": labels[code], "probability": share} for code, share in row] for row in rows]
        case "contributions":
            return [_by_input(model, row) for row in values]
        case "reasons":
            names = model.encoder.inputs
            ranked = zip(values.tolist(), answers["_cells"].tolist(), answers["_pushes"].tolist(), strict=True)
            return [
                [
                    {"column": names[k], "value": cell, "contribution": push}
                    for k, cell, push in zip(*row, strict=True)
                    if push > 0
                ]
                for row in ranked
            ]
        case "others":
            return [[json_rows(model, other)[0]["explanation"] for other in row] for row in values]
    return list(values.tolist())


def joined_labels(model: Model, flags: Flags) -> list[str]:
    """Each row's labels as one text, written as those of training were."""
    return [model.task.joined_labels(list(compress(model.task.labels, row))) for row in flags.tolist()]


def _by_input(model: Model, contributions: NDArray[Any]) -> dict[str, float]:
    """One row's contributions by input name. A wide model lists the largest, and sums the rest as "(other)"."""
    inputs = model.encoder.inputs
    if len(inputs) <= model.encoder.most_listed:
        return dict(zip(inputs, contributions.tolist(), strict=True))
    largest = np.argsort(-np.abs(contributions), kind="stable")[:100].tolist()
    named = {inputs[k]: float(contributions[k]) for k in largest}
    return named | {"(other)": float(contributions.sum()) - sum(named.values())}


def json_text(model: Model, answers: Answers) -> bytes:
    """The rows as JSON objects joined by commas, without the brackets of a list.

    Rows with no nested field are joined as bytes, which takes half the time of making a dict for each.
    """
    if "base" in answers or any(values.ndim > 1 for values in answers.values()):
        return orjson.dumps(json_rows(model, answers))[1:-1]
    number_fields = [name for name in answers if name != "label"]
    count = len(answers[number_fields[0]])
    # Keys and values take turns: `},{"label":"a","score":`, `1.5`, and so on. The first `},` is cut off.
    parts = [b""] * (2 * len(number_fields) * count)
    for k, name in enumerate(number_fields):
        keys = [b'%b"%b":' % (b"," if k else b"},{", name.encode())] * count
        if k == 0 and "label" in answers:
            openings = [b'},{"label":%b,"%b":' % (orjson.dumps(label), name.encode()) for label in model.task.labels]
            keys = np.array(openings, dtype=object).take(answers["label"]).tolist()
        values = orjson.dumps(np.ascontiguousarray(answers[name]), option=orjson.OPT_SERIALIZE_NUMPY)
        parts[2 * k :: 2 * len(number_fields)] = keys
        parts[2 * k + 1 :: 2 * len(number_fields)] = values[1:-1].split(b",")
    return b"".join(parts)[2:] + b"}"


def table_columns(model: Model, answers: Answers) -> dict[str, NDArray[Any]]:
    """The columns to add to a scored table, by name. `predicted_label` holds indices into the task's labels."""
    labels = np.array(model.task.labels, dtype=object)
    columns: dict[str, NDArray[Any]] = {}
    for name, values in answers.items():
        if name == "labels":
            columns["predicted_labels"] = np.array(joined_labels(model, values), dtype=object)
        elif name == "top":
            columns |= {f"top_{place}": labels[codes] for place, codes in enumerate(values.T, 1)}
        elif name == "reasons":
            inputs = model.encoder.inputs
            for place, ranked in enumerate(zip(values.T, answers["_cells"].T, answers["_pushes"].T, strict=True), 1):
                texts = [
                    f"{inputs[k]} = {text_of(cell) or '(missing)'}" * (push > 0)
                    for k, cell, push in zip(*(it.tolist() for it in ranked), strict=True)
                ]
                columns[f"reason_{place}"] = np.array(texts, dtype=object)
        elif name == "explained_label":
            columns["explanation_label"] = labels[values]
        elif name == "probabilities":
            columns |= {
                f"probability_{label}": probabilities
                for label, probabilities in zip(model.task.labels, values.T, strict=True)
            }
        elif name == "interval":
            columns |= {"interval_low": values[:, 0], "interval_high": values[:, 1]}
        elif name == "base":
            columns["explanation_base"] = values
        elif name == "contributions":
            columns |= {
                f"contribution_{k}": contributions
                for k, contributions in zip(model.encoder.inputs, values.T, strict=True)
            }
        elif name == "words":
            columns["explanation_words"] = np.array(list(map(_words_as_text, values)), dtype=object)
        elif name not in _EXPLANATION_FIELDS and not name.startswith("_"):
            columns[f"predicted_{name}"] = values
    return columns


def _words_as_text(words: dict[str, dict[str, float]]) -> str:
    return "; ".join(
        f"{word} ({value:+.2f})" for by_word in words.values() for word, value in list(by_word.items())[:5]
    )


class AnswerWarnings:
    """Counts them over any number of blocks of rows, which come in order."""

    def __init__(self, task: Task, location: Locator) -> None:
        self._task = task
        self._location = location
        self._rows = 0
        self._count = 0
        self._first = 0

    def add(self, answers: Answers) -> None:
        is_doubted = self._task.doubts(answers)
        if is_doubted is None:
            return
        if not self._count:
            self._first = self._rows + int(is_doubted.argmax())
        self._count += int(is_doubted.sum())
        self._rows += len(is_doubted)

    def notices(self) -> list[Notice]:
        return [self._task.doubt_notice(self._count, self._location(self._first))] if self._count else []
