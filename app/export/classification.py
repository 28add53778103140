"""A classifier's vote and the steps of `app.tasks.classification.probability`, as ONNX nodes."""

import numpy as np

from app.arrays import Floats
from app.export.graph import Graph
from app.svm.one_vs_one import pairs_by_class
from app.tasks.answerer import Extras
from app.tasks.classification import probability
from app.tasks.classification.record import Classification


def add_class_outputs(task: Classification, graph: Graph, X: str, decisions: str, extras: Extras) -> None:
    scores = decisions
    if len(task.classes) == 2:
        winners = graph.add("Where", graph.add("Less", decisions, task.cut), 0, 1)
    elif task.against_rest:
        winners = graph.add("ArgMax", decisions, axis=1)
        lead = graph.add("Sub", graph.add("GatherElements", decisions, winners, axis=1), decisions)
        is_winner = graph.add("Equal", winners, np.arange(len(task.classes)))
        scores = graph.add("ReduceMin", graph.add("Where", is_winner, np.inf, lead), axes=[1])
    else:
        pairs, signs = pairs_by_class(len(task.classes))
        facing = graph.add("Gather", decisions, pairs, axis=1)  # rows x classes x other classes
        wins = graph.cast(graph.add("Xor", graph.add("Less", facing, 0.0), signs > 0))
        winners = graph.add("ArgMax", graph.add("ReduceSum", wins, [2], keepdims=0), axis=1)
        weakest = graph.add("ReduceMin", graph.add("Mul", facing, signs), axes=[2], keepdims=0)
        scores = graph.add("GatherElements", weakest, winners, axis=1)
    graph.add("Gather", np.array(task.classes, dtype=object), graph.add("Squeeze", winners, [1]), output="label")
    graph.add("Squeeze", scores, [1], output="score")
    if extras.probabilities:
        graph.add("Identity", _probabilities(task, graph, decisions, winners), output="probabilities")


def _probabilities(task: Classification, graph: Graph, decisions: str, winners: str) -> str:
    assert task.sigmoids is not None
    count = len(task.classes)
    is_unweighted = task.class_weight == "none"
    if count == 2:
        slope, offset = task.sigmoids[0]
        return _two_classes(graph, decisions, slope, offset, is_unweighted)
    if task.against_rest:
        shares = _against_rest(graph, decisions, task.sigmoids)
    else:
        shares = _pairwise_coupling(graph, decisions, task.sigmoids, count)
    return _with_winner_on_top(graph, shares, winners, count) if is_unweighted else shares


def _logistic(graph: Graph, logits: str) -> str:
    return graph.add("Div", 1.0, graph.add("Add", 1.0, graph.add("Exp", graph.add("Neg", logits))))


def _normalised(graph: Graph, shares: str) -> str:
    return graph.add("Div", shares, graph.add("ReduceSum", shares, [1]))


def _two_classes(graph: Graph, scores: str, slope: float, offset: float, even_at_zero: bool) -> str:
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


def _against_rest(graph: Graph, decisions: str, sigmoids: Floats) -> str:
    return graph.add("Softmax", graph.add("Add", graph.add("Mul", decisions, sigmoids[:, 0]), sigmoids[:, 1]), axis=1)


def _pairwise_coupling(graph: Graph, decisions: str, sigmoids: Floats, count: int) -> str:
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


def _with_winner_on_top(graph: Graph, shares: str, winners: str, count: int) -> str:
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
