"""Building an ONNX graph a node at a time, from a model's inputs to its terms."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from svm_service.cells.batch import Style
from svm_service.cells.missing import MISSING
from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.column import CustomMissing
from svm_service.features.encoder import Encoder
from svm_service.features.feature import UNSEEN
from svm_service.features.number import Number
from svm_service.features.vector import Vector
from svm_service.svm.arrays import entries_of
from svm_service.svm.machine import Machine

_MAX_NUMBERS = 10_000_000
_CELLS_IN_A_CONSTANT = 2**19
_TRUTHS = ("true", "false", "yes", "no", "t", "f", "y", "n", "1", "0", "1.0", "0.0", "on", "off")


class Graph:
    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self._taken = taken

    def unused_name(self, name: str) -> str:
        """Reserve the name, with underscores appended if a column or another tensor already has it."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def add(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        """An operand is a tensor's name, or else a constant. Returns the result's name."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        output = output or self.unused_name(f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, tensor: str) -> str:
        return self.add("Cast", tensor, to=TensorProto.DOUBLE)

    def _constant(self, value: Any) -> str:
        if hasattr(value, "indptr"):
            rows, columns, values = entries_of(value.tocsr().sorted_indices())
            places = rows.astype(np.int64) * value.shape[1] + columns
            stored = numpy_helper.from_array(values, self.unused_name("values")), numpy_helper.from_array(places)
            tensor = helper.make_sparse_tensor(*stored, value.shape)
            return self.add("Constant", sparse_value=tensor)  # the runtime makes it dense
        if isinstance(value, np.ndarray) and value.size > _CELLS_IN_A_CONSTANT and len(value) > 1:
            # Writing one takes several copies of it, and holds the interpreter lock.
            blocks = np.array_split(value, min(len(value), 1 + value.size // _CELLS_IN_A_CONSTANT))
            return self.add("Concat", *blocks, axis=0)
        name = self.unused_name(f"constant_{len(self.constants)}")
        self.constants[name] = np.asarray(value)
        return name


def add_inputs(graph: Graph, encoder: Encoder, machine: Machine, further_vectors: int) -> tuple[list[Any], str]:
    """The graph's inputs, and the name of the encoded matrix. `further_vectors` are stored beside the machine's."""
    vectors = max(machine.comparisons, len(machine.bias), further_vectors)
    features = encoder.features
    if unreadable := next((feature for feature in features if feature.type not in _ENCODERS), None):
        detail = f"ONNX cannot read {unreadable.name!r}, a {unreadable.type} column, as the service does."
        raise Errors.not_exportable(detail, columns=[unreadable.name])
    if encoder.takes_matrix:
        shape: list[str | int] = ["rows", len(encoder.inputs)]
        given = helper.make_tensor_value_info(graph.unused_name("input"), TensorProto.DOUBLE, shape)
        return [given], _matrix(graph, given.name, encoder, vectors)
    inputs = []
    for feature in features:
        kind = TensorProto.STRING if feature.is_textual else TensorProto.DOUBLE
        inputs.append(helper.make_tensor_value_info(graph.unused_name(feature.name), kind, ["rows", 1]))
    parts = [
        _ENCODERS[feature.type](feature, graph, _with_missing(graph, given.name, feature.is_textual, encoder.missing))
        for feature, given in zip(features, inputs, strict=True)
    ]
    return inputs, graph.add("Concat", *parts, axis=1)


def _matrix(graph: Graph, given: str, encoder: Encoder, vectors: int) -> str:
    """Encode the single input matrix of a model that has only number columns, or one vector."""
    if isinstance(encoder.features[0], Number):
        values = _with_missing(graph, given, False, encoder.missing)
        values = _plausible(graph, values, cast(list[Number], encoder.features))
        is_missing = graph.add("IsNaN", values)
        scaled = graph.add(
            "Div",
            graph.add("Sub", graph.add("Where", is_missing, encoder.fill, values), encoder.centre),
            encoder.spread,
        )
        if encoder.all_numbers:
            return scaled
        count = len(encoder.features)
        order = [k + count * term for k, feature in enumerate(encoder.features) for term in range(feature.width)]
        return graph.add("Gather", graph.add("Concat", scaled, graph.cast(is_missing), axis=1), order, axis=1)
    if encoder.width * vectors > _MAX_NUMBERS:
        raise Errors.not_exportable(f"ONNX has no sparse rows, so it would hold over {_MAX_NUMBERS:,} numbers.")
    (feature,) = encoder.features
    return _ENCODERS[feature.type](feature, graph, given)


def _with_missing(graph: Graph, given: str, is_textual: bool, missing: tuple[str, ...]) -> str:
    """Replace the user's own spellings of a missing value by an empty string or NaN."""
    if is_textual and missing:
        keys = sorted(_in_each_case(missing))
        found = graph.add(
            "LabelEncoder",
            given,
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=[1] * len(keys),
            default_int64=0,
        )
        return graph.add("Where", graph.add("Equal", found, 1), np.array([""], dtype=object), given)
    for number in CustomMissing(missing).numbers:
        given = graph.add("Where", graph.add("Equal", given, number), np.nan, given)
    return given


def _in_each_case(texts: tuple[str, ...]) -> set[str]:
    return {form for text in texts for form in (text, text.lower(), text.upper(), text.title())}


def _plausible(graph: Graph, given: str, features: list[Number]) -> str:
    """With NaN for each placeholder."""
    if not any(feature.plausible for feature in features):
        return given
    low, high = np.transpose([feature.readable_range for feature in features])
    is_outside = graph.add("Or", graph.add("Less", given, low), graph.add("Greater", given, high))
    return graph.add("Where", is_outside, np.nan, given)


def _number(feature: Number, graph: Graph, given: str) -> str:
    given = _plausible(graph, given, [feature])
    is_missing = graph.add("IsNaN", given)
    scaled = graph.add(
        "Div", graph.add("Sub", graph.add("Where", is_missing, feature.fill, given), feature.centre), feature.spread
    )
    return graph.add("Concat", scaled, graph.cast(is_missing), axis=1) if feature.marks_missing else scaled


def _category(feature: Category, graph: Graph, given: str) -> str:
    # ONNX cannot strip spaces, and folds case only by locale, so the likely spellings are listed.
    cased = _in_each_case((*feature.levels, *MISSING, *_TRUTHS))
    spellings = sorted({f"{before}{text}{after}" for text in cased for before in ("", " ") for after in ("", " ")})
    codes = {
        text: code
        for text, code in zip(spellings, feature.read(list(spellings), Style()), strict=True)
        if code != UNSEEN
    }
    found = graph.add(
        "LabelEncoder",
        given,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=[code if isinstance(code, int) else feature.fill for code in codes.values()],
        default_int64=len(feature.levels),  # the pooled term, if there is one
    )
    return graph.cast(graph.add("Equal", found, np.arange(feature.width)))


def _vector(feature: Vector, graph: Graph, given: str) -> str:
    return graph.add("Div", given, feature.spreads)


# By column kind. A duration is sent as seconds. A model with any other kind is refused.
_ENCODERS: dict[str, Callable[[Any, Graph, str], str]] = {
    "number": _number,
    "duration": _number,
    "category": _category,
    "vector": _vector,
}
