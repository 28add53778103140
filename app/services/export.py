"""A model as an ONNX graph in double precision, with its preprocessing."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from app import __version__
from app.model.encoder import UNSEEN, Encoder, Feature
from app.model.machine import KernelMachine, LinearMachine, class_pairs, duels
from app.model.model import Model
from app.model.names import GAPS

_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
_OUTPUTS = {"label": TensorProto.STRING, "score": TensorProto.DOUBLE}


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

    def _constant(self, value: Any) -> str:
        name = self.fresh(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def to_onnx(model: Model, name: str) -> bytes:
    encoder, graph = model.encoder, _Graph({*_OUTPUTS})
    inputs, X = _encode(graph, encoder)
    machine = model.machine
    if isinstance(machine, LinearMachine):
        sums = graph.add("MatMul", X, machine.weights.T)
    else:
        sums = _kernel_sums(graph, X, machine)
    _vote(graph, graph.add("Add", sums, machine.bias), model.facts.classes)
    outputs = [helper.make_tensor_value_info(output, kind, ["rows"]) for output, kind in _OUTPUTS.items()]
    exported = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="svm-service",
        producer_version=__version__,
    )
    helper.set_model_props(
        exported, {"features": json.dumps(encoder.names), "classes": json.dumps(model.facts.classes)}
    )
    return bytes(exported.SerializeToString())


def _encode(graph: _Graph, encoder: Encoder) -> tuple[list[Any], str]:
    if encoder.all_numbers:
        given = helper.make_tensor_value_info(graph.fresh("input"), TensorProto.DOUBLE, ["rows", len(encoder.names)])
        return [given], _scaled(graph, given.name, encoder.fill, encoder.centre, encoder.spread)
    kinds = {"number": TensorProto.DOUBLE, "category": TensorProto.STRING}
    inputs = [helper.make_tensor_value_info(graph.fresh(f.name), kinds[f.type], ["rows", 1]) for f in encoder.features]
    parts = [
        _scaled(graph, given.name, f.fill, f.centre, f.spread) if f.type == "number" else _one_hot(graph, given.name, f)
        for f, given in zip(encoder.features, inputs, strict=True)
    ]
    return inputs, graph.add("Concat", *parts, axis=1)


def _scaled(graph: _Graph, values: str, fill: Any, centre: Any, spread: Any) -> str:
    filled = graph.add("Where", graph.add("IsNaN", values), fill, values)
    return graph.add("Div", graph.add("Sub", filled, centre), spread)


def _one_hot(graph: _Graph, texts: str, feature: Feature) -> str:
    # ONNX cannot strip spaces, and folds case only by locale, so the likely spellings are listed.
    cased = {form for text in (*feature.levels, *GAPS) for form in (text, text.lower(), text.upper(), text.title())}
    spellings = sorted({f"{before}{text}{after}" for text in cased for before in ("", " ") for after in ("", " ")})
    codes = {text: code for text in spellings if (code := feature.code(text)) != UNSEEN}
    found = graph.add(
        "LabelEncoder",
        texts,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=[int(feature.fill if np.isnan(code) else code) for code in codes.values()],
        default_int64=len(feature.levels),  # the pooled term, if there is one
    )
    return graph.add("Cast", graph.add("Equal", found, np.arange(len(feature.terms))), to=TensorProto.DOUBLE)


def _kernel_sums(graph: _Graph, X: str, machine: KernelMachine) -> str:
    kernel, vectors, k = machine.kernel, machine.vectors, len(machine.counts)
    if kernel.name == "poly":
        products = graph.add("Add", graph.add("MatMul", X, kernel.gamma * vectors.T), kernel.coef0)
        K = graph.add("Pow", products, float(kernel.degree))
    else:
        centre = vectors.mean(axis=0)
        X, vectors = graph.add("Sub", X, centre), vectors - centre
        lengths = graph.add("Add", graph.add("ReduceSumSquare", X, axes=[1]), (vectors**2).sum(axis=1))
        distances = graph.add("Sub", lengths, graph.add("MatMul", X, 2 * vectors.T))
        K = graph.add("Exp", graph.add("Mul", distances, -kernel.gamma))
    ends = np.cumsum(machine.counts).tolist()
    by_class = [
        graph.add("MatMul", graph.add("Slice", K, [start], [end], [1]), machine.coefficients[start:end])
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    # Column own * (k - 1) + r holds what one class's vectors add against its r-th rival.
    shares = graph.add("Concat", *by_class, axis=1)
    earlier = graph.add("Gather", shares, [a * (k - 1) + b - 1 for a, b in class_pairs(k)], axis=1)
    later = graph.add("Gather", shares, [b * (k - 1) + a for a, b in class_pairs(k)], axis=1)
    return graph.add("Add", earlier, later)


def _vote(graph: _Graph, decisions: str, classes: list[str]) -> None:
    pairs, signs = duels(len(classes))
    facing = graph.add("Gather", decisions, pairs, axis=1)  # rows x classes x rivals
    wins = graph.add("Cast", graph.add("Xor", graph.add("Less", facing, 0.0), signs > 0), to=TensorProto.FLOAT)
    winners = graph.add("ArgMax", graph.add("ReduceSum", wins, [2], keepdims=0), axis=1)
    graph.add("Gather", np.array(classes, dtype=object), graph.add("Squeeze", winners, [1]), output="label")
    if len(classes) > 2:
        weakest = graph.add("ReduceMin", graph.add("Mul", facing, signs), axes=[2], keepdims=0)
        decisions = graph.add("GatherElements", weakest, winners, axis=1)
    graph.add("Squeeze", decisions, [1], output="score")
