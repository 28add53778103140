"""Each task's answers as ONNX nodes: a classifier's vote, probabilities and sureness, and the other tasks' values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.date import Date
from svm_service.features.encoder import Encoder
from svm_service.features.number import Number
from svm_service.model.export.graph import Graph
from svm_service.model.export.machines import squared_distances, warped
from svm_service.model.model import Model
from svm_service.schemas.options import Extras
from svm_service.svm.arrays import NO_BOUND, Floats
from svm_service.svm.one_vs_one import pairs_by_class
from svm_service.tasks.anomaly import MIN_DENSITY, Anomaly
from svm_service.tasks.classification import probability
from svm_service.tasks.classification.odds import RIVALS_WEIGHT
from svm_service.tasks.classification.sure import Familiarity
from svm_service.tasks.classification.task import Classification
from svm_service.tasks.multilabel.task import Multilabel
from svm_service.tasks.regression.task import Regression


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


def add_sure_output(task: Classification, encoder: Encoder, graph: Graph, X: str, decisions: str, winners: str) -> None:
    assert task.sureness is not None and task.sureness.familiarity is not None
    is_confident = graph.add("GreaterOrEqual", _confidences(task, graph, decisions, winners), task.sureness.cut)
    is_sure = graph.add("And", is_confident, _is_familiar(task.sureness.familiarity, encoder, graph, X))
    graph.add("Squeeze", is_sure, [1], output="sure")


def _confidences(task: Classification, graph: Graph, decisions: str, winners: str) -> str:
    assert task.sigmoids is not None
    add = graph.add
    linked = warped(graph, decisions, task.link_warp) if task.link_warp else decisions
    logits = add("Add", add("Mul", linked, task.sigmoids[:, 0]), task.sigmoids[:, 1])
    if len(task.classes) == 2:
        return add("Where", add("Equal", winners, 1), logits, add("Neg", logits))
    if task.against_rest:
        others = add("Where", add("Equal", winners, np.arange(len(task.classes))), -NO_BOUND, logits)
        rivals = add("Mul", add("ReduceLogSumExp", others, axes=[1]), RIVALS_WEIGHT)
        return add("Sub", add("GatherElements", logits, winners, axis=1), rivals)
    pairs, signs = (add("Gather", table, add("Squeeze", winners, [1])) for table in pairs_by_class(len(task.classes)))
    against = add("Neg", add("Mul", add("GatherElements", logits, pairs, axis=1), graph.cast(signs)))
    return add("Neg", add("ReduceLogSumExp", against, axes=[1]))


def _is_familiar(familiarity: Familiarity, encoder: Encoder, graph: Graph, X: str) -> str:
    """The bounds on values are turned into bounds on sums of terms. Those of an unseen value add up to 0."""
    add = graph.add
    sums = np.zeros((encoder.width, len(encoder.features)))
    lowest = np.full(len(encoder.features), -NO_BOUND)
    highest = -lowest
    for k, (feature, start) in enumerate(zip(encoder.features, encoder.starts, strict=True)):
        if isinstance(feature, Number) or (isinstance(feature, Date) and feature.has_trend):
            sums[start, k] = feature.spread
            lowest[k], highest[k] = familiarity.lowest[k] - feature.centre, familiarity.highest[k] - feature.centre
        elif familiarity.lowest[k] > -NO_BOUND and isinstance(feature, Category):
            sums[start : start + len(feature.levels), k] = 1.0
            lowest[k] = 0.5
    values = add("MatMul", X, sums)
    beyond = add("Max", add("Sub", lowest, values), add("Sub", values, highest))
    is_usual = add("LessOrEqual", add("ReduceMax", beyond, axes=[1]), 0.0)
    for k, name in enumerate(encoder.names):
        if name in graph.unseen and familiarity.lowest[k] > -NO_BOUND:
            is_usual = add("And", is_usual, add("Not", graph.unseen[name]))
    if familiarity.examples.shape[1]:
        others = X if familiarity.other_terms is None else add("Gather", X, familiarity.other_terms, axis=1)
        nearest = add("ReduceMin", squared_distances(graph, others, familiarity.examples), axes=[1])
        is_usual = add("And", is_usual, add("LessOrEqual", nearest, familiarity.reach))
    if familiarity.topics is not None:
        closeness = add("ReduceMax", graph.products(X, familiarity.topics), axes=[1])
        is_usual = add("And", is_usual, add("GreaterOrEqual", closeness, familiarity.least_closeness))
    return is_usual


def add_outputs(graph: Graph, model: Model, X: str, decisions: str, extras: Extras) -> None:
    """Add a graph output for each of the answerer's `fields`, and for `probabilities` if they are asked for."""
    task = model.task
    if task.name not in _OUTPUTS:
        raise Errors.not_exportable(f"ONNX cannot answer for task={task.name} as the service does.", options=["task"])
    winners = _OUTPUTS[task.name](task, graph, X, decisions, extras)
    if isinstance(task, Classification) and task.sure_precision and winners:
        add_sure_output(task, model.encoder, graph, X, decisions, winners)


def _multilabel(task: Multilabel, graph: Graph, X: str, decisions: str, extras: Extras) -> None:
    graph.add("GreaterOrEqual", decisions, task.cuts, output="labels")
    if extras.probabilities and task.sigmoids is not None:
        logits = graph.add("Add", graph.add("Mul", decisions, task.sigmoids[:, 0]), task.sigmoids[:, 1])
        graph.add("Identity", logistic(graph, logits), output="probabilities")


def _regression(task: Regression, graph: Graph, X: str, decisions: str, extras: Extras) -> None:
    values = decisions
    if log := task.log:
        beyond_top = graph.add("Max", graph.add("Sub", values, log.top), 0.0)
        held = graph.add("Exp", graph.add("Min", values, log.top))
        values = graph.add("Sub", graph.add("Mul", held, graph.add("Add", beyond_top, 1.0)), log.shift)
    if task.is_bounded:
        values = graph.add("Clip", values, *task.bounds)
    graph.add("Squeeze", values, [1], output="value")


def _anomaly(task: Anomaly, graph: Graph, X: str, decisions: str, extras: Extras) -> None:
    assert task.lowest is not None and task.starts is not None
    beyond = graph.add("Max", graph.add("Sub", task.lowest, X), graph.add("Sub", X, task.highest), 0.0)
    far = graph.add("ReduceSum", graph.add("Log", graph.add("Add", beyond, 1.0)), [1])
    feature_of_term = np.searchsorted(task.starts, np.arange(len(task.lowest)), side="right") - 1
    squared_norms = graph.add(
        "MatMul", graph.add("Mul", X, X), np.equal.outer(feature_of_term, np.unique(feature_of_term)) * 1.0
    )
    unseen = graph.add("ReduceSum", graph.add("Max", graph.add("Sub", task.lengths, squared_norms), 0.0), [1])
    penalty = graph.add("Add", graph.add("Add", far, graph.add("Mul", unseen, task.penalty)), task.cut)
    scores = graph.add("Sub", graph.add("Log", graph.add("Max", decisions, MIN_DENSITY)), penalty)
    scores = graph.add("Squeeze", scores, [1], output="score")
    is_normal = graph.add("Where", graph.add("Less", scores, 0.0), 0, 1)
    graph.add("Gather", np.array(task.labels, dtype=object), is_normal, output="label")


_OUTPUTS: dict[str, Callable[[Any, Graph, str, str, Extras], str | None]] = {
    "classification": add_class_outputs,
    "multilabel": _multilabel,
    "regression": _regression,
    "anomaly": _anomaly,
}
