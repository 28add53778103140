"""The printable card of a version. Jinja escapes every value, so users' text stays text."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from svm_service import __version__
from svm_service.errors import BadData, figure, printable
from svm_service.errors.warnings import without_cells
from svm_service.features.category import Category
from svm_service.features.feature import FEW_ROWS
from svm_service.features.tags import Tags
from svm_service.limits import Cancellation
from svm_service.model.scorecard import Scorecard, scorecard_of
from svm_service.schemas import Change, Description, Effects, Page
from svm_service.schemas.reports import FIGURES
from svm_service.scoring.any_model import AnyServed
from svm_service.scoring.served import ServedModel

if TYPE_CHECKING:
    from jinja2 import Template

_WIDTH = 240
_HEIGHT = 90
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_MAX_EFFECTS = 8
_MIN_SEGMENT_ROWS = 5  # a smaller segment could point to a person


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


def write_card(
    description: Description, served: AnyServed, changes: Page[Change] | None, cancellation: Cancellation
) -> str:
    """A model outside a service has no `changes`."""
    report = dict(served.model.held_out or {})
    segments = report.get("segments") or []
    names = ("accuracy", "balanced_accuracy", *FIGURES)
    effects = _effects(served, cancellation) if isinstance(served, ServedModel) else []
    ordered = {feature.name for feature in description.features if feature.type in ("number", "duration", "date")}
    document = _template().render(
        version=description,
        report=report,
        figures={name: report[name] for name in names if report.get(name) is not None},
        segments=[segment for segment in segments if segment.total >= _MIN_SEGMENT_ROWS],
        small_segments=sum(segment.total < _MIN_SEGMENT_ROWS for segment in segments),
        importance={item.name: item.importance for item in description.importance},
        uncharted=sorted(
            {item.name for item in description.importance[:_MAX_EFFECTS]} - {item.column for item in effects}
        ),
        charts=charts_of(effects, ordered),
        warnings=list(dict.fromkeys(without_cells(notice).message for notice in description.warnings)),
        scorecard=_scorecard(served),
        changes=changes,
        policy=CONTENT_SECURITY_POLICY,
        release=__version__,
        now=datetime.now(UTC),
    )
    return printable(document, keep="\n")


def _effects(served: ServedModel, cancellation: Cancellation) -> list[Effects]:
    found = []
    for column in served.importance[:_MAX_EFFECTS]:
        with suppress(BadData):  # free text has none
            found.append(served.effects(column.name, cancellation))
    return found


def _scorecard(served: AnyServed) -> Scorecard | None:
    """Without rare categories and tags, which could point to a person."""
    if not isinstance(served, ServedModel) or len(served.model.machine.bias) > 1:
        return None
    model = served.model
    try:
        card = scorecard_of(model)
    except BadData:
        return None
    counts = model.term_means * model.facts.rows.train
    rare = {
        (feature.name, name)
        for feature, start in zip(model.encoder.features, model.encoder.starts, strict=True)
        if isinstance(feature, Category | Tags)
        for k, name in enumerate(feature.levels if isinstance(feature, Category) else feature.tags)
        if counts[start + k] < FEW_ROWS - 0.5
    }
    return replace(card, lines=[line for line in card.lines if (line.column, line.value) not in rare])


def _figure(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M} UTC"
    if value is None:
        return "\N{EN DASH}"
    return figure(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_figure,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("card.html")
