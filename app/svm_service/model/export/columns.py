"""A model's inputs, and their encoding as terms, in ONNX. An input is the cell, or the nearest that ONNX can read."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from onnx import TensorProto, helper

from svm_service.cells.batch import Style
from svm_service.cells.dates import DAY
from svm_service.cells.levels import TRUTHS
from svm_service.cells.missing import MISSING
from svm_service.errors.codes import Errors
from svm_service.features.array import Array
from svm_service.features.category import Category
from svm_service.features.column import CustomMissing
from svm_service.features.date import CYCLES, WAVES, Date
from svm_service.features.encoder import Encoder
from svm_service.features.feature import UNSEEN, Feature
from svm_service.features.number import Number
from svm_service.features.tags import Tags
from svm_service.features.text import Text
from svm_service.features.vector import Vector
from svm_service.model.export.graph import Graph
from svm_service.model.export.texts import add_texts, counts

_DAYS_IN_400_YEARS = 146_097


class Form(NamedTuple):
    """How a kind of column is sent."""

    element: int
    has_one_value: bool
    meaning: str


FORMS = {
    "number": Form(TensorProto.DOUBLE, True, "A number, or NaN if it is missing."),
    "vector": Form(TensorProto.DOUBLE, False, "Numbers."),
    "duration": Form(TensorProto.DOUBLE, True, "Seconds, or NaN if it is missing."),
    "category": Form(TensorProto.STRING, True, "The value, or an empty string if it is missing."),
    "date": Form(
        TensorProto.DOUBLE,
        True,
        "Seconds from 1970-01-01 00:00 to the date and time as they are written, or NaN if it is missing. "
        "For a time of day, seconds from midnight.",
    ),
    "array": Form(TensorProto.DOUBLE, False, "The list's numbers, with NaN for those that are missing."),
    "tags": Form(TensorProto.STRING, False, "One tag in each place. Pad shorter rows with empty strings."),
    "text": Form(
        TensorProto.INT64,
        False,
        "The Unicode code points of the text, best after NFKC and case folding. Pad shorter rows with 0.",
    ),
}


def add_inputs(graph: Graph, encoder: Encoder) -> tuple[list[Any], str]:
    """The graph's inputs, and the name of the encoded matrix."""
    features = encoder.features
    for feature in features:
        if feature.type not in FORMS or (isinstance(feature, Text) and feature.encoder):
            remedy = "without `embed`, or " * isinstance(feature, Text)
            detail = f"ONNX cannot encode {feature.name!r} as the service does. Train {remedy}with it in `ignore`."
            raise Errors.not_exportable(detail, [feature.name], ["ignore"])
    if encoder.takes_matrix:
        shape: list[str | int] = ["rows", len(encoder.inputs)]
        meaning = "The features in their order, with NaN for a missing value. Durations are in seconds."
        given = helper.make_tensor_value_info(graph.unused_name("input"), TensorProto.DOUBLE, shape, meaning)
        return [given], _matrix(graph, given.name, encoder)
    inputs = [_input(graph, feature) for feature in features]
    parts = add_texts(graph, {k: (text, inputs[k].name) for k, text in enumerate(features) if isinstance(text, Text)})
    for k, (feature, given) in enumerate(zip(features, inputs, strict=True)):
        if k not in parts:
            is_textual = FORMS[feature.type].element == TensorProto.STRING
            parts[k] = _ENCODERS[feature.type](feature, graph, _with_missing(graph, given.name, is_textual, encoder))
    return inputs, graph.add("Concat", *(parts[k] for k in sorted(parts)), axis=1)


def _input(graph: Graph, feature: Feature) -> Any:
    form = FORMS[feature.type]
    name = graph.unused_name(feature.name)
    length = 1 if form.has_one_value else feature.width if isinstance(feature, Array) else f"{name}_length"
    return helper.make_tensor_value_info(name, form.element, ["rows", length], form.meaning)


def _matrix(graph: Graph, given: str, encoder: Encoder) -> str:
    """Encode the single input matrix of a model that has only number columns, or one vector."""
    if isinstance(vector := encoder.features[0], Vector):
        return graph.add("Div", given, vector.spreads)
    values = _with_missing(graph, given, False, encoder)
    numbers = cast(list[Number], encoder.features)
    values = _plausible(graph, _held(graph, values, numbers), [number.plausible for number in numbers])
    scaled = _scaled(graph, _filled(graph, values, encoder.fill), encoder.centre, encoder.spread)
    if encoder.all_numbers:
        return scaled
    count = len(encoder.features)
    order = [k + count * term for k, feature in enumerate(encoder.features) for term in range(feature.width)]
    return graph.add(
        "Gather", graph.add("Concat", scaled, graph.cast(graph.add("IsNaN", values)), axis=1), order, axis=1
    )


def _with_missing(graph: Graph, given: str, is_textual: bool, encoder: Encoder) -> str:
    """Replace the user's own spellings of a missing value by an empty string or NaN."""
    if is_textual and encoder.missing:
        found = graph.look_up(given, dict.fromkeys(sorted(_in_each_case(encoder.missing)), 1), 0)
        return graph.add("Where", graph.add("Equal", found, 1), np.array([""], dtype=object), given)
    for number in CustomMissing(encoder.missing).numbers:
        given = graph.add("Where", graph.add("Equal", given, number), np.nan, given)
    return given


def _in_each_case(texts: tuple[str, ...]) -> set[str]:
    return {form for text in texts for form in (text, text.lower(), text.upper(), text.title())}


def _likely_spellings(texts: tuple[str, ...]) -> list[str]:
    """ONNX cannot strip spaces, and folds case only by locale."""
    return sorted(
        {f"{before}{text}{after}" for text in _in_each_case(texts) for before in ("", " ") for after in ("", " ")}
    )


def _plausible(graph: Graph, given: str, ranges: list[tuple[float, float] | None]) -> str:
    """With NaN for each placeholder."""
    if not any(ranges):
        return given
    low, high = np.transpose([bounds or (-np.inf, np.inf) for bounds in ranges])
    is_outside = graph.add("Or", graph.add("Less", given, low), graph.add("Greater", given, high))
    return graph.add("Where", is_outside, np.nan, given)


def _held(graph: Graph, given: str, numbers: list[Number]) -> str:
    if any(number.held for number in numbers):
        low, high = np.transpose([number.held or (-np.inf, np.inf) for number in numbers])
        for beyond, end in (("Less", low), ("Greater", high)):  # Min and Max may not keep NaN
            given = graph.add("Where", graph.add(beyond, given, end), end, given)
    return given


def _filled(graph: Graph, values: str, fill: Any) -> str:
    return graph.add("Where", graph.add("IsNaN", values), fill, values)


def _scaled(graph: Graph, values: str, centre: Any, spread: Any) -> str:
    return graph.add("Div", graph.add("Sub", values, centre), spread)


def _one_hot(graph: Graph, codes: str, count: int) -> str:
    return graph.cast(graph.add("Equal", codes, np.arange(count)))


def _number(feature: Number, graph: Graph, given: str) -> str:
    given = _plausible(graph, _held(graph, given, [feature]), [feature.plausible])
    scaled = _scaled(graph, _filled(graph, given, feature.fill), feature.centre, feature.spread)
    return (
        graph.add("Concat", scaled, graph.cast(graph.add("IsNaN", given)), axis=1) if feature.marks_missing else scaled
    )


def _array(feature: Array, graph: Graph, given: str) -> str:
    return _scaled(graph, _filled(graph, given, feature.centres), feature.centres, feature.spreads)


def _category(feature: Category, graph: Graph, given: str) -> str:
    spellings = _likely_spellings((*feature.levels, *MISSING, *TRUTHS))
    found = zip(spellings, feature.read(list(spellings), Style()), strict=True)
    codes = {text: code if isinstance(code, int) else feature.fill for text, code in found if code != UNSEEN}
    return _one_hot(graph, graph.look_up(given, codes, len(feature.levels)), feature.width)  # any pooled term is last


def _tags(feature: Tags, graph: Graph, given: str) -> str:
    codes = {text: code for code, tag in enumerate(feature.tags) for text in _likely_spellings((tag,))}
    found = graph.look_up(given, dict.fromkeys(_likely_spellings(("", *MISSING)), -1) | codes, len(feature.tags))
    present = graph.add("Min", counts(graph, found, [[code] for code in range(len(feature.tags) + 1)]), 1.0)
    graph.unseen[feature.name] = graph.add("Greater", graph.add("Gather", present, [-1], axis=1), 0.0)
    return graph.add("Slice", present, [0], [feature.width], [1])


def _date(feature: Date, graph: Graph, given: str) -> str:
    add = graph.add
    seconds = _filled(graph, _plausible(graph, given, [feature.plausible]), feature.fill)
    if feature.is_time_of_day:
        angles = add("Mul", add("Mod", seconds, float(DAY), fmod=1), WAVES * 2 * np.pi / DAY)
        waves = add("Sin", add("Concat", angles, add("Add", angles, np.pi / 2), axis=1))  # Cos takes no doubles
        return add("Div", waves, np.tile(WAVES, 2) * 1.0)
    held = add("Clip", seconds, feature.low, feature.high) if feature.is_held else seconds
    parts = [add("Mul", _scaled(graph, held, feature.centre, feature.spread), float(feature.has_trend))]
    for cycle in feature.cycles:
        phases = _phase_in(graph, cycle, seconds)
        if cycle == "month" and feature.is_held:
            is_known = add("Gather", feature.is_month_in_training(np.arange(12)), phases)
            phases = add("Where", is_known, phases, _phase_in(graph, cycle, held))
        parts.append(_one_hot(graph, phases, len(CYCLES[cycle])))
    return add("Concat", *parts, axis=1)


def _phase_in(graph: Graph, cycle: str, seconds: str) -> str:
    add = graph.add
    steps = graph.cast(add("Floor", add("Div", seconds, 3600.0 if cycle == "hour" else float(DAY))), TensorProto.INT64)
    if cycle != "month":
        return add("Mod", steps, 24) if cycle == "hour" else add("Mod", add("Add", steps, 3), 7)
    # The calendar repeats every 400 years.
    months = np.arange(_DAYS_IN_400_YEARS).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
    return graph.cast(add("Gather", months.astype(np.int8), add("Mod", steps, _DAYS_IN_400_YEARS)), TensorProto.INT64)


_ENCODERS: dict[str, Callable[[Any, Graph, str], str]] = {
    "number": _number,
    "duration": _number,
    "category": _category,
    "date": _date,
    "array": _array,
    "tags": _tags,
}
