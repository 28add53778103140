"""Each task's answers as ONNX nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from app.codes.errors import Errors
from app.export.classification import add_class_outputs, logistic
from app.export.graph import Graph
from app.export.sure import add_sure_output
from app.model.model import Model
from app.tasks.anomaly.answerer import MIN_DENSITY
from app.tasks.anomaly.record import Anomaly
from app.tasks.answerer import Extras
from app.tasks.classification.record import Classification
from app.tasks.multilabel.record import Multilabel
from app.tasks.regression.record import Regression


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
