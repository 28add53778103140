"""Filling in the card's template. Jinja escapes every value, so users' text stays text."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app import __version__
from app.card.charts import charts_of
from app.codes.warnings import Warnings
from app.errors import BadData, figure, quoted
from app.model.effects import effects_of
from app.model.model import Model
from app.schemas import Change, Description, Effects, Notice, Page
from app.scoring.figures import FIGURES

if TYPE_CHECKING:
    from jinja2 import Template

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
MAX_EFFECTS = 8
_MIN_SEGMENT_ROWS = 5  # a smaller segment could point to a person
# The card gives only the meaning of other warnings, because their sentences may quote cells of the table.
_QUOTING_NO_CELL = {
    Warnings.column_dropped, Warnings.below_baseline, Warnings.flat_fit, Warnings.biased, Warnings.intervals_too_narrow,
    Warnings.never_sure, Warnings.class_never_predicted, Warnings.rare_class_missed, Warnings.duplicate_rows,
    Warnings.possible_leak, Warnings.worse_segment, Warnings.folds_after_tuning, Warnings.class_too_small,
    Warnings.not_converged, Warnings.option_unused, Warnings.not_tuned, Warnings.budget_cut, Warnings.levels_pooled,
    Warnings.rows_skipped,
}  # fmt: skip


def write(description: Description, model: Model, changes: Page[Change]) -> str:
    report = dict(model.held_out or {})
    segments = report.get("segments") or []
    names = ("accuracy", "balanced_accuracy", *FIGURES)
    effects = _effects(description, model)
    ordered = {feature.name for feature in description.features if feature.type in ("number", "duration", "date")}
    return _template().render(
        version=description,
        report=report,
        figures={name: report[name] for name in names if report.get(name) is not None},
        segments=[segment for segment in segments if segment.total >= _MIN_SEGMENT_ROWS],
        small_segments=sum(segment.total < _MIN_SEGMENT_ROWS for segment in segments),
        importance={own.name: own.importance for own in description.importance},
        uncharted=sorted({own.name for own in description.importance[:MAX_EFFECTS]} - {own.column for own in effects}),
        charts=charts_of(effects, ordered),
        warnings=list(dict.fromkeys(map(_without_cells, description.warnings))),
        changes=changes,
        policy=CONTENT_SECURITY_POLICY,
        release=__version__,
        now=datetime.now(UTC),
    )


def _effects(description: Description, model: Model) -> list[Effects]:
    found = []
    for column in description.importance[:MAX_EFFECTS]:
        with suppress(BadData):  # free text has none
            found.append(
                Effects(model=description.model, version=description.version, **effects_of(model, column.name))
            )
    return found


def _without_cells(notice: Notice) -> str:
    code = Warnings.__members__.get(notice.code)
    if code in _QUOTING_NO_CELL:
        return notice.message
    return f"{code.meaning if code else notice.code}{f': {quoted(notice.columns)}' if notice.columns else ''}."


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
