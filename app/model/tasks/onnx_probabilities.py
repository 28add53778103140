"""The steps of `app.model.probability`, as ONNX nodes."""

import numpy as np

from app.model import probability
from app.model.columns.feature import Graph
from app.model.machine import pairs_by_class
from app.model.matrix import Floats


def _logistic(graph: Graph, logits: str) -> str:
    return graph.add("Div", 1.0, graph.add("Add", 1.0, graph.add("Exp", graph.add("Neg", logits))))


def _normalised(graph: Graph, shares: str) -> str:
    return graph.add("Div", shares, graph.add("ReduceSum", shares, [1]))


def two_classes(graph: Graph, scores: str, slope: float, offset: float, even_at_zero: bool) -> str:
    add = graph.add
    line = add("Mul", scores, slope)
    if even_at_zero and offset:
        steps = add("Div", line, offset)
        bend = add("Sub", add("Mul", add("Pow", add("Max", steps, 0.0), 2.0), 6.0), add("Mul", steps, 0.8))
        tanh = add("Sub", add("Mul", _logistic(graph, add("Mul", bend, 2.0)), 2.0), 1.0)
        logits = add("Add", line, add("Mul", tanh, offset))
    else:
        logits = add("Add", line, offset)
    size = add("Abs", logits)
    beyond = add("Log", add("Add", add("Max", add("Sub", size, probability.STEEP), 0.0), 1.0))
    flattened = add("Mul", add("Sign", logits), add("Add", add("Min", size, probability.STEEP), beyond))
    return _logistic(graph, add("Mul", flattened, [-1.0, 1.0]))


def against_rest(graph: Graph, decisions: str, sigmoids: Floats) -> str:
    return graph.add("Softmax", graph.add("Add", graph.add("Mul", decisions, sigmoids[:, 0]), sigmoids[:, 1]), axis=1)


def coupled(graph: Graph, decisions: str, sigmoids: Floats, count: int) -> str:
    """ONNX has no solver, so the system is made positive definite and eliminated a column at a time."""
    add = graph.add
    later = _logistic(graph, add("Add", add("Mul", decisions, sigmoids[:, 0]), sigmoids[:, 1]))
    later = add("Min", add("Max", later, probability.CERTAIN), 1 - probability.CERTAIN)
    is_other = ~np.eye(count, dtype=bool)
    pairs = np.zeros((count, count), dtype=np.int64)
    pairs[is_other] = pairs_by_class(count)[0].ravel()
    facing = add("Gather", later, pairs, axis=1)
    loses = add("Mul", add("Where", np.tri(count, dtype=bool), add("Sub", 1.0, facing), facing), is_other * 1.0)
    diagonal = add("Mul", add("ReduceSum", add("Mul", loses, loses), [2]), np.eye(count))
    system = add("Sub", diagonal, add("Mul", loses, add("Sub", 1.0, loses)))
    system = add("Add", add("Pad", system, [0, 0, 0, 0, 0, 1]), 1.0)
    for k in range(count):
        row = add("Gather", system, [k], axis=1)
        row = add("Div", row, add("Gather", row, [k], axis=2))
        column = add("Sub", add("Gather", system, [k], axis=2), np.eye(count)[:, k, None])
        system = add("Sub", system, add("Mul", column, row))
    return _normalised(graph, add("Max", add("Gather", system, count, axis=2), 0.0))


def led_by(graph: Graph, shares: str, winners: str, count: int) -> str:
    """The level of the nearest tie is the highest mean of the winner with all the classes from some share up."""
    add = graph.add
    is_winner = add("Equal", winners, np.arange(count))
    own = add("GatherElements", shares, winners, axis=1)
    others = add("Unsqueeze", add("Where", is_winner, -1.0, shares), [1])
    is_pooled = graph.cast(add("GreaterOrEqual", others, add("Unsqueeze", shares, [2])))
    totals = add("Add", own, add("ReduceSum", add("Mul", is_pooled, others), [2], keepdims=0))
    pooled = add("Div", totals, add("Add", add("ReduceSum", is_pooled, [2], keepdims=0), 1.0))
    level = add("Max", own, add("ReduceMax", pooled, axes=[1]))
    tied = add("Where", is_winner, add("Add", level, 1e-9), add("Min", shares, level))
    led = add("Add", tied, add("Mul", add("Sub", tied, shares), probability.LEAD))
    return _normalised(graph, add("Max", led, 0.0))
