"""A classifier's vote and the steps of `app.tasks.classification.probability`, as ONNX nodes."""

import numpy as np

from app.arrays import Floats
from app.export.graph import Graph
from app.export.machines import warped
from app.svm.one_vs_one import pairs_by_class
from app.tasks.answerer import Extras
from app.tasks.classification import probability
from app.tasks.classification.record import Classification


def add_class_outputs(task: Classification, graph: Graph, X: str, decisions: str, extras: Extras) -> str:
    """Returns the name of the winners, as a column."""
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
        by_class = graph.add("Gather", decisions, pairs, axis=1)  # rows x classes x other classes
        wins = graph.cast(graph.add("Xor", graph.add("Less", by_class, 0.0), signs > 0))
        winners = graph.add("ArgMax", graph.add("ReduceSum", wins, [2], keepdims=0), axis=1)
        weakest = graph.add("ReduceMin", graph.add("Mul", by_class, signs), axes=[2], keepdims=0)
        scores = graph.add("GatherElements", weakest, winners, axis=1)
    graph.add("Gather", np.array(task.classes, dtype=object), graph.add("Squeeze", winners, [1]), output="label")
    graph.add("Squeeze", scores, [1], output="score")
    if extras.probabilities:
        graph.add("Identity", _probabilities(task, graph, decisions, winners), output="probabilities")
    return winners


def _probabilities(task: Classification, graph: Graph, decisions: str, winners: str) -> str:
    assert task.sigmoids is not None
    count = len(task.classes)
    is_unweighted = task.class_weight == "none"
    if task.link_warp:
        decisions = warped(graph, decisions, task.link_warp)
    if count == 2:
        slope, offset = task.sigmoids[0]
        return _two_classes(graph, decisions, slope, offset, is_unweighted)
    if task.against_rest:
        probabilities = _against_rest(graph, decisions, task.sigmoids)
    else:
        probabilities = _pairwise_coupling(graph, decisions, task.sigmoids, count)
    return _with_winner_on_top(graph, probabilities, winners, count) if is_unweighted else probabilities


def logistic(graph: Graph, logits: str) -> str:
    return graph.add("Div", 1.0, graph.add("Add", 1.0, graph.add("Exp", graph.add("Neg", logits))))


def _normalised(graph: Graph, probabilities: str) -> str:
    return graph.add("Div", probabilities, graph.add("ReduceSum", probabilities, [1]))


def _two_classes(graph: Graph, scores: str, slope: float, offset: float, even_at_zero: bool) -> str:
    """Both classes' probabilities, as `probability.two_class_logits` and a sigmoid give them."""
    add = graph.add
    line = add("Mul", scores, slope)
    if even_at_zero and offset:
        ratios = add("Div", line, offset)
        bend = add("Sub", add("Mul", add("Pow", add("Max", ratios, 0.0), 2.0), 6.0), add("Mul", ratios, 0.8))
        tanh = add("Sub", add("Mul", logistic(graph, add("Mul", bend, 2.0)), 2.0), 1.0)
        logits = add("Add", line, add("Mul", tanh, offset))
    else:
        logits = add("Add", line, offset)
    magnitude = add("Abs", logits)
    beyond = add("Log", add("Add", add("Max", add("Sub", magnitude, probability.LOGIT_KNEE), 0.0), 1.0))
    flattened = add("Mul", add("Sign", logits), add("Add", add("Min", magnitude, probability.LOGIT_KNEE), beyond))
    return logistic(graph, add("Mul", flattened, [-1.0, 1.0]))


def _against_rest(graph: Graph, decisions: str, sigmoids: Floats) -> str:
    return graph.add("Softmax", graph.add("Add", graph.add("Mul", decisions, sigmoids[:, 0]), sigmoids[:, 1]), axis=1)


def _pairwise_coupling(graph: Graph, decisions: str, sigmoids: Floats, count: int) -> str:
    """As `probability.pairwise_coupling`, by Gauss-Jordan elimination, because ONNX has no linear solver.

    The system is first made positive definite, so that it needs no pivoting.
    """
    add = graph.add
    p_later = logistic(graph, add("Add", add("Mul", decisions, sigmoids[:, 0]), sigmoids[:, 1]))
    p_later = add("Min", add("Max", p_later, probability.MIN_PROBABILITY), 1 - probability.MIN_PROBABILITY)
    is_other = ~np.eye(count, dtype=bool)
    pairs = np.zeros((count, count), dtype=np.int64)
    pairs[is_other] = pairs_by_class(count)[0].ravel()
    by_class = add("Gather", p_later, pairs, axis=1)
    loses = add("Mul", add("Where", np.tri(count, dtype=bool), add("Sub", 1.0, by_class), by_class), is_other * 1.0)
    diagonal = add("Mul", add("ReduceSum", add("Mul", loses, loses), [2]), np.eye(count))
    system = add("Sub", diagonal, add("Mul", loses, add("Sub", 1.0, loses)))
    system = add("Add", add("Pad", system, [0, 0, 0, 0, 0, 1]), 1.0)
    for k in range(count):
        row = add("Gather", system, [k], axis=1)
        row = add("Div", row, add("Gather", row, [k], axis=2))
        column = add("Sub", add("Gather", system, [k], axis=2), np.eye(count)[:, k, None])
        system = add("Sub", system, add("Mul", column, row))
    return _normalised(graph, add("Max", add("Gather", system, count, axis=2), 0.0))


def _with_winner_on_top(graph: Graph, probabilities: str, winners: str, count: int) -> str:
    """As `probability.with_winner_on_top`, without a sort: each class is tried as the lowest one to be pooled."""
    add = graph.add
    is_winner = add("Equal", winners, np.arange(count))
    of_winner = add("GatherElements", probabilities, winners, axis=1)
    others = add("Unsqueeze", add("Where", is_winner, -1.0, probabilities), [1])
    is_pooled = graph.cast(add("GreaterOrEqual", others, add("Unsqueeze", probabilities, [2])))
    totals = add("Add", of_winner, add("ReduceSum", add("Mul", is_pooled, others), [2], keepdims=0))
    pooled = add("Div", totals, add("Add", add("ReduceSum", is_pooled, [2], keepdims=0), 1.0))
    level = add("Max", of_winner, add("ReduceMax", pooled, axes=[1]))
    tied = add("Where", is_winner, add("Add", level, 1e-9), add("Min", probabilities, level))
    with_lead = add("Add", tied, add("Mul", add("Sub", tied, probabilities), probability.WINNER_LEAD))
    return _normalised(graph, add("Max", with_lead, 0.0))
