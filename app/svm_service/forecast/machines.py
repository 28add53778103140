"""The parts of a forecast, which are added up in the shares that backtests gave them.

- `naive` and `theta`: the simple forecasts
- `window`: an SVM that is linear in a window's last values, with an output for each step
- `step`: one that is linear in the values of earlier seasons and in the calendar, with a row for each step
- `leaves`: with auto=true, one on the leaves of trees, for what `step` leaves
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from svm_service.forecast.columns import Columns
from svm_service.forecast.effects import Adjusted, terms_of
from svm_service.forecast.history import History, Origins
from svm_service.forecast.windows import Layout, Windows
from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.svm.forest import LeafMachine
from svm_service.svm.machine import LinearMachine

SIMPLE = ("naive", "theta")
_WAVES = np.arange(1, 4)
_WAVE_SIZE = 0.3
_BLOCK_STEPS = 30_000
_BLOCK_VALUES = 1_000_000


@dataclass(frozen=True)
class Block:
    """The forecasts from some origins. Each array is origins x steps."""

    origins: Origins
    parts: dict[str, Floats]
    scales: Floats  # of the errors that may be expected
    is_intermittent: Flags


@dataclass(frozen=True)
class Machines:
    effects: Floats
    are_factors: bool  # see `Adjusted`
    window: LinearMachine
    step: LinearMachine
    leaves: LeafMachine | None

    def forecasts(self, columns: Columns, layout: Layout, history: History, origins: Origins) -> Iterator[Block]:
        adjusted = Adjusted(history, columns.known, self.effects, self.are_factors)
        constants = terms_of(columns.constants, history.constants)
        size = max(1, min(_BLOCK_STEPS // history.horizon, _BLOCK_VALUES // layout.width))
        for at in range(0, len(origins.series), size):
            some = origins.take(slice(at, at + size))
            windows = Windows(layout, adjusted.history, some, constants)
            places = history.ahead(some)
            scaled = self._scaled(windows, terms_of(columns.known, history.known[places.ravel()]))
            parts = {name: adjusted.restored(windows.unscaled(it), some.series, places) for name, it in scaled.items()}
            scales = adjusted.restored(windows.unscaled(windows.theta + 1), some.series, places) - parts["theta"]
            yield Block(some, parts, scales, np.broadcast_to(windows.is_intermittent[:, None], places.shape))

    @staticmethod
    def tree_width(columns: Columns, layout: Layout, history: History, origins: Origins) -> int:
        windows = Windows(layout, history, origins, terms_of(columns.constants, history.constants))
        first = np.zeros(1, np.intp)
        return int(step_rows(windows, first, first, terms_of(columns.known, history.known[:1]))[1].shape[1])

    def _scaled(self, windows: Windows, known: Floats) -> dict[str, Floats]:
        shape = windows.theta.shape
        rows, steps = np.indices(shape).reshape(2, -1)
        linear, for_trees = step_rows(windows, rows, steps, known)
        found = {
            "naive": windows.naive,
            "theta": windows.theta,
            "window": windows.theta + self.window.decide(windows.terms),
            "step": windows.theta + self.step.decide(linear).reshape(shape),
        }
        if self.leaves:
            found["leaves"] = found["step"] + self.leaves.decide(for_trees).reshape(shape)
        return found


def step_rows(windows: Windows, rows: Ints, steps: Ints, known: Floats) -> tuple[Floats, Floats]:
    """The terms of `step`, and those of `leaves`. A linear machine needs a term's weight to change with the step."""
    past, calendar = windows.step_terms(rows, steps)
    angles = (2 * np.pi * calendar[:, :, None] * _WAVES).reshape(len(rows), -1)
    far = steps[:, None] / windows.history.horizon
    waves = _WAVE_SIZE * np.sin(angles), _WAVE_SIZE * np.cos(angles)
    linear = np.hstack([past, past / (1 + steps[:, None]), past * far, far, *waves])
    from_theta = past[:, 1:6] - past[:, :1]
    return linear, np.hstack([past, from_theta, steps[:, None], calendar, known, windows.constants[rows]])


def blended(parts: dict[str, Floats], shares: dict[str, float], floor: float | None) -> Floats:
    total = sum(share * parts[name] for name, share in shares.items())
    return np.asarray(total if floor is None else np.maximum(total, floor))
