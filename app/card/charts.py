"""The coordinates of a card's charts, which its template draws as SVG."""

from typing import NamedTuple

import numpy as np

from app.schemas import Effects

_WIDTH = 240
_HEIGHT = 90


class Chart(NamedTuple):
    effects: Effects
    low: float
    high: float
    points: str | None  # of a line, if the values have an order
    bars: list[tuple[str, float, float]]  # or else each value, its effect, and its bar's share of the width


def charts_of(all_effects: list[Effects], ordered: set[str]) -> list[Chart]:
    """They share one scale, so that a column that matters little looks flat."""
    heights = [height for effects in all_effects for height in effects.effects] or [0.0]
    low, high = min(heights), max(heights)
    return [_chart(effects, low, high, effects.column in ordered) for effects in all_effects]


def _chart(effects: Effects, low: float, high: float, is_ordered: bool) -> Chart:
    shares = (np.array(effects.effects) - low) / (high - low or 1.0)
    if not is_ordered or len(shares) < 3:
        names = [f"{value:g}" if isinstance(value, float) else value for value in effects.values]
        return Chart(effects, low, high, None, list(zip(names, effects.effects, shares.tolist(), strict=True)))
    places = np.array(effects.values) if isinstance(effects.values[0], float) else np.arange(len(shares))
    across = _WIDTH * (places - places[0]) / (places[-1] - places[0])
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, _HEIGHT * (1 - shares), strict=True))
    return Chart(effects, low, high, points, [])
