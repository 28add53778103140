"""A model as an ONNX graph in double precision, with its preprocessing."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from app import __version__
from app.errors import BadData
from app.model.columns.column import Missing
from app.model.encoder import Encoder
from app.model.machine import KernelMachine, LinearMachine, class_pairs
from app.model.matrix import dense
from app.model.model import Model
from app.model.tasks.task import Asked
from app.model.warp import Warp

_OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8
_MOST_NUMBERS = 10_000_000


class _Graph:
    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._taken = taken

    def fresh(self, name: str) -> str:
        """Columns keep their names, so everything else must avoid them."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def add(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        """An operand is a tensor's name, or else a constant. Returns the result's name."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        output = output or self.fresh(f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, tensor: str) -> str:
        return self.add("Cast", tensor, to=TensorProto.DOUBLE)

    def _constant(self, value: Any) -> str:
        name = self.fresh(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def to_onnx(model: Model, name: str, version: int = 1, probabilities: bool = False) -> bytes:
    asked = Asked(probabilities=probabilities)
    model.task.check_can(asked)
    encoder = model.encoder
    machine = model.machine
    graph = _Graph({*model.task.outputs} | ({"probabilities"} if probabilities else set()))
    inputs, X = _encode(graph, encoder)
    if encoder.takes_vectors and encoder.width * max(model.support_vectors, len(machine.bias)) > _MOST_NUMBERS:
        raise BadData("not_exportable", f"ONNX has no sparse rows, so it would hold over {_MOST_NUMBERS:,} numbers.")
    if isinstance(machine, LinearMachine):
        sums = graph.add("MatMul", X, machine.weights.T)
    else:
        sums = _kernel_sums(graph, _warped(graph, X, machine.warp) if machine.warp else X, machine)
    model.task.to_onnx(graph, X, graph.add("Add", sums, machine.bias), asked)
    outputs = [
        helper.make_tensor_value_info(output, TensorProto.STRING if output == "label" else TensorProto.DOUBLE, ["rows"])
        for output in model.task.outputs
    ]
    if probabilities:
        shape: list[str | int] = ["rows", len(model.task.labels)]
        outputs.append(helper.make_tensor_value_info("probabilities", TensorProto.DOUBLE, shape))
    exported = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="svm-service",
        producer_version=__version__,
        model_version=version,
    )
    lists = {"features": json.dumps(encoder.inputs), "classes": json.dumps(model.facts.classes)}
    helper.set_model_props(exported, lists | {"model": name, "version": str(version)})
    return bytes(exported.SerializeToString())


def _encode(graph: _Graph, encoder: Encoder) -> tuple[list[Any], str]:
    if encoder.all_numbers or encoder.takes_vectors:
        given = helper.make_tensor_value_info(graph.fresh("input"), TensorProto.DOUBLE, ["rows", encoder.width])
        if encoder.takes_vectors:
            return [given], encoder.features[0].to_onnx(graph, given.name)
        values = _with_gaps(graph, given.name, False, encoder.missing)
        filled = graph.add("Where", graph.add("IsNaN", values), encoder.fill, values)
        return [given], graph.add("Div", graph.add("Sub", filled, encoder.centre), encoder.spread)
    inputs = []
    for feature in encoder.features:
        kind = TensorProto.STRING if feature.is_textual else TensorProto.DOUBLE
        inputs.append(helper.make_tensor_value_info(graph.fresh(feature.name), kind, ["rows", 1]))
    parts = [
        feature.to_onnx(graph, _with_gaps(graph, given.name, feature.is_textual, encoder.missing))
        for feature, given in zip(encoder.features, inputs, strict=True)
    ]
    return inputs, graph.add("Concat", *parts, axis=1)


def _with_gaps(graph: _Graph, given: str, is_textual: bool, missing: tuple[str, ...]) -> str:
    """The user's own spellings of a gap, as ordinary gaps."""
    if is_textual and missing:
        keys = sorted({form for text in missing for form in (text, text.lower(), text.upper(), text.title())})
        found = graph.add(
            "LabelEncoder",
            given,
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=[1] * len(keys),
            default_int64=0,
        )
        return graph.add("Where", graph.add("Equal", found, 1), np.array([""], dtype=object), given)
    for number in Missing(missing).numbers:
        given = graph.add("Where", graph.add("Equal", given, number), np.nan, given)
    return given


def _warped(graph: _Graph, X: str, warp: Warp) -> str:
    """A curve is its term's straight line, plus a change of slope at each knot."""
    warped = graph.add("Mul", X, warp.scales)
    if not len(warp.bent):
        return warped
    own = warp.scales[warp.bent, None]
    steps = np.diff(warp.knots)
    slopes = np.where(steps > 0, np.diff(warp.heights) / np.where(steps > 0, steps, 1), 0.0)
    changes = np.diff(np.hstack([own, slopes, own]))
    values = graph.add("Unsqueeze", graph.add("Gather", X, warp.bent, axis=1), [2])
    past_knots = graph.add("Max", graph.add("Sub", values, warp.knots), 0.0)
    bends = graph.add("ReduceSum", graph.add("Mul", past_knots, changes), [2], keepdims=0)
    bends = graph.add("Add", bends, warp.heights[:, 0] - own[:, 0] * warp.knots[:, 0])
    sources = np.full(len(warp.scales), len(warp.bent))
    sources[warp.bent] = np.arange(len(warp.bent))
    return graph.add("Add", warped, graph.add("Gather", graph.add("Pad", bends, [0, 0, 0, 1]), sources, axis=1))


def _kernel_values(graph: _Graph, X: str, machine: KernelMachine) -> str:
    kernel = machine.kernel
    vectors = dense(machine.vectors)
    if kernel.name == "poly":
        products = graph.add("Add", graph.add("MatMul", X, kernel.gamma * vectors.T), kernel.coef0)
        return graph.add("Pow", products, float(kernel.degree))
    centre = vectors.sum(axis=0) / max(len(vectors), 1)
    X = graph.add("Sub", X, centre)
    vectors = vectors - centre
    lengths = graph.add("Add", graph.add("ReduceSumSquare", X, axes=[1]), (vectors**2).sum(axis=1))
    distances = graph.add("Sub", lengths, graph.add("MatMul", X, 2 * vectors.T))
    if kernel.name != "rbf":
        distances = graph.add("Sqrt", graph.add("Max", distances, 0.0))
    exponents = graph.add("Max", graph.add("Mul", distances, -kernel.gamma), -700.0)
    values = graph.add("Exp", exponents)
    if kernel.name == "matern":
        return graph.add("Mul", values, graph.add("Sub", 1.0, graph.add("Mul", exponents, kernel.coef0)))
    return values


def _kernel_sums(graph: _Graph, X: str, machine: KernelMachine) -> str:
    K = _kernel_values(graph, X, machine)
    k = len(machine.counts)
    if k == 1:
        return graph.add("MatMul", K, machine.coefficients)
    ends = np.cumsum(machine.counts).tolist()
    by_class = [
        graph.add("MatMul", graph.add("Slice", K, [start], [end], [1]), machine.coefficients[start:end])
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    # Column own * (k - 1) + r holds what one class's vectors add against the r-th other class.
    shares = graph.add("Concat", *by_class, axis=1)
    earlier = graph.add("Gather", shares, [a * (k - 1) + b - 1 for a, b in class_pairs(k)], axis=1)
    later = graph.add("Gather", shares, [b * (k - 1) + a for a, b in class_pairs(k)], axis=1)
    return graph.add("Add", earlier, later)
