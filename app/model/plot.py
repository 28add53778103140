"""A picture of one class pair: sample rows by their score, against the main remaining direction."""

from typing import Any

import numpy as np

from app.errors import BadData, quoted
from app.model.machine import LinearMachine, class_pairs
from app.model.model import Model
from app.schemas import PlotPoint

_ON_MARGIN = 1e-3


def project(model: Model, first: str | None, second: str | None) -> dict[str, Any]:
    classes = model.facts.classes
    if unknown := [name for name in (first, second) if name is not None and name not in classes]:
        raise BadData("unknown_class", f"{quoted(unknown)} is not among the classes {quoted(classes)}.")
    # The first classes stand in for any that were not named.
    named = [classes.index(name) for name in (first, second) if name is not None]
    earlier, later = sorted(list(dict.fromkeys([*named, 0, 1]))[:2])
    pair = class_pairs(len(classes)).index((earlier, later))
    wanted = np.isin(model.sample_classes, (earlier, later))
    X, codes = model.sample[wanted], model.sample_classes[wanted]
    scores = model.machine.decide(X)[:, pair]
    rest = X - X.mean(axis=0)
    y_axis = "Main direction of the rows (first principal component)"
    if isinstance(model.machine, LinearMachine):
        w = model.machine.weights[pair]
        rest -= np.outer(rest @ w, w) / (w @ w or 1.0)
        y_axis = "Main direction at right angles to W"
    heights = rest @ np.linalg.svd(rest, full_matrices=False).Vh[0]
    inside = np.where(codes == later, scores, -scores) <= 1 + _ON_MARGIN
    return {
        "classes": (classes[earlier], classes[later]),
        "x_axis": "Score: the boundary is at 0, the margins at -1 and 1",
        "y_axis": y_axis,
        "points": [
            PlotPoint(x=x, y=y, label=classes[code], support=bool(support))
            for x, y, code, support in zip(scores, heights, codes, inside, strict=True)
        ],
    }
