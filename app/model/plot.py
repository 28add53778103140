"""A picture of one class pair: sample rows by their score, against the main remaining direction."""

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
    mix = np.zeros(len(outputs))
    if pair in outputs:
        mix[outputs.index(pair)] = 1.0
    else:
        mix[[earlier, later]] = -0.5, 0.5  # each class stands against the rest
    wanted = np.flatnonzero(np.isin(model.sample_targets, (earlier, later)))
    X = model.sample[wanted]
    codes = model.sample_targets[wanted].astype(np.intp)
    scores = np.concatenate([model.machine.decide(X[at : at + 16]) @ mix for at in range(0, len(wanted), 16)])
    # The principal component comes from the products of rows, which are few however wide they are.
    products = dense(X @ X.T)
    y_axis = "Main direction of the rows (first principal component)"
    if isinstance(model.machine, LinearMachine):
        w = mix @ model.machine.weights
        products -= np.outer(X @ w, X @ w) / (w @ w or 1.0)
        y_axis = "Main direction at right angles to W"
    products -= products.mean(axis=0)
    sizes, directions = np.linalg.eigh(products - products.mean(axis=1, keepdims=True))
    heights = directions[:, -1] * np.sqrt(max(sizes[-1], 0.0))
    inside = np.where(codes == later, scores, -scores) <= 1 + _ON_MARGIN
    return {
        "classes": pair,
        "x_axis": "Score: the boundary is at 0, the margins at -1 and 1",
        "y_axis": y_axis,
        "points": [
            PlotPoint(x=x, y=y, label=classes[code], support=bool(support))
            for x, y, code, support in zip(scores, heights, codes, inside, strict=True)
        ],
    }
