"""Forecasts. Past the last training date, kernels and trees hold their level, and a further piece carries the trend."""

from dataclasses import replace

import numpy as np

from svm_service.svm.arrays import Floats
from svm_service.svm.blend import AdditiveMachine, Pieces
from svm_service.svm.warp import KernelSpace
from svm_service.training.blend.coordinates import Coordinates

HOLDING_PARTS = ("learned", "laplace", "leaves")
_FAR = 1e6  # in a coordinate, whose spread is about 1


def holding_dates(space: KernelSpace, coordinates: Coordinates) -> KernelSpace:
    """With flat ends to each date's curve. Far from all rows, a kernel would fall back to their mean."""
    assert space.warp is not None
    scales = space.warp.scales.copy()
    scales[np.intersect1d(list(coordinates.trends), space.warp.bent).astype(np.intp)] = 0.0
    return space._replace(warp=replace(space.warp, scales=scales))


def trend_machine(coordinates: Coordinates, weights: Floats) -> AdditiveMachine | None:
    """It is 0 up to the last date, and then has the linear part's slope. `weights` are that part's, terms x outputs."""
    if not coordinates.trends:
        return None
    places = np.array(list(coordinates.trends))
    ends = coordinates.of_training_rows[:, places].max(axis=0)
    slopes = [weights[term] / coordinates.projection[term, place] for place, term in coordinates.trends.items()]
    pieces = Pieces(places, ends, ends + _FAR, np.ones(len(places)))
    return AdditiveMachine(pieces, np.transpose(slopes), np.zeros(weights.shape[1]))
