"""A 2-D plot of one class pair: the sample rows' scores against their first principal component."""

from typing import Any

import numpy as np

from app.arrays import dense
from app.codes.errors import Errors
from app.errors import quoted
from app.model.model import Model
from app.schemas import PlotPoint
from app.svm.machine import LinearMachine
from app.tasks.classification.record import Classification

_ON_MARGIN = 1e-3


def project(model: Model, first: str | None, second: str | None) -> dict[str, Any]:
    outputs = model.answerer.class_pairs
    classes = model.task.labels
    if not isinstance(model.task, Classification):
        raise Errors.no_classes(f"A plot shows two classes, and this model's task is {model.task.name}.")
    if unknown := [name for name in (first, second) if name is not None and name not in classes]:
        raise Errors.unknown_class(
            f"{quoted(unknown)} is not among the classes {quoted(classes)}.", options=["first", "second"]
        )
    # The first classes stand in for any that were not named.
    named = [classes.index(name) for name in (first, second) if name is not None]
    earlier, later = sorted(list(dict.fromkeys([*named, 0, 1]))[:2])
    pair = (classes[earlier], classes[later])
    output_weights = np.zeros(len(outputs))
    if pair in outputs:
        output_weights[outputs.index(pair)] = 1.0
    else:
        output_weights[[earlier, later]] = -0.5, 0.5  # each class stands against the rest
    wanted = np.flatnonzero(np.isin(model.sample_targets, (earlier, later)))
    X = model.sample[wanted]
    codes = model.sample_targets[wanted].astype(np.intp)
    scores = np.concatenate(
        [model.machine.decide(X[at : at + 16]) @ output_weights for at in range(0, len(wanted), 16)]
    )
    # PCA by the Gram matrix, which stays small however many terms there are.
    gram = dense(X @ X.T)
    y_axis = "Main direction of the rows (first principal component)"
    if isinstance(model.machine, LinearMachine):
        w = output_weights @ model.machine.weights
        gram -= np.outer(X @ w, X @ w) / (w @ w or 1.0)
        y_axis = "Main direction at right angles to W"
    gram -= gram.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(gram - gram.mean(axis=1, keepdims=True))
    heights = eigenvectors[:, -1] * np.sqrt(max(eigenvalues[-1], 0.0))
    is_support = (np.where(codes == later, scores, -scores) <= 1 + _ON_MARGIN) | (model.task.loss == "squared")
    return {
        "classes": pair,
        "x_axis": "Score: the boundary is at 0, the margins at -1 and 1",
        "y_axis": y_axis,
        "points": [
            PlotPoint(x=x, y=y, label=classes[code], support=bool(support))
            for x, y, code, support in zip(scores, heights, codes, is_support, strict=True)
        ],
    }
