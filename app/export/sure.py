"""Whether an answer is sure, as ONNX nodes: the steps of `odds` and `familiarity` in `app.tasks.classification`."""

import numpy as np

from app.arrays import NO_BOUND, dense
from app.columns.category import Category
from app.columns.encoder import Encoder
from app.columns.number import Number
from app.export.graph import Graph
from app.export.machines import squared_distances, warped
from app.svm.one_vs_one import pairs_by_class
from app.tasks.classification.familiarity import Familiarity
from app.tasks.classification.odds import RIVALS_WEIGHT
from app.tasks.classification.record import Classification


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
    """The bounds on values are turned into bounds on sums of terms. Those of an unseen category add up to 0."""
    sums = np.zeros((encoder.width, len(encoder.features)))
    lowest = np.full(len(encoder.features), -NO_BOUND)
    highest = -lowest
    for k, (feature, start) in enumerate(zip(encoder.features, encoder.starts, strict=True)):
        if isinstance(feature, Number):
            sums[start, k] = feature.spread
            lowest[k], highest[k] = familiarity.lowest[k] - feature.centre, familiarity.highest[k] - feature.centre
        elif isinstance(feature, Category) and familiarity.lowest[k] > -NO_BOUND:
            sums[start : start + feature.width, k] = 1.0
            lowest[k] = 0.5
    values = graph.add("MatMul", X, sums)
    beyond = graph.add("Max", graph.add("Sub", lowest, values), graph.add("Sub", values, highest))
    is_usual = graph.add("LessOrEqual", graph.add("ReduceMax", beyond, axes=[1]), 0.0)
    nearest = graph.add("ReduceMin", squared_distances(graph, X, dense(familiarity.examples)), axes=[1])
    return graph.add("And", is_usual, graph.add("LessOrEqual", nearest, familiarity.reach))
