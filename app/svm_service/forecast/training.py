"""Training a forecaster: read the series, backtest, and fit to all periods."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svm_service.errors import counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.date import Date
from svm_service.forecast import reading
from svm_service.forecast.backtests import backtest
from svm_service.forecast.fitting import C, Recipe
from svm_service.forecast.gathering import Gathering, periods_of
from svm_service.forecast.history import History, find_seasons, naive_season
from svm_service.forecast.model import Forecaster
from svm_service.forecast.survey import VARIES, Survey, survey, without_constants
from svm_service.forecast.windows import Layout
from svm_service.schemas import Facts, Notice, RowCounts, Split
from svm_service.schemas.models import ForecastFacts
from svm_service.schemas.options import TrainOptions, joined_list
from svm_service.svm.certificate import Progress, no_progress, part_of
from svm_service.tables.table import Table

STAGES = {"reading": 1.0, "backtesting": 1.0, "fitting": 1.0}
_LEAST_PERIODS = 6
_PART_WORDS = {
    "naive": "the seasonal naive forecast",
    "theta": "the Theta method",
    "window": "a linear machine on the last values",
    "step": "a linear machine on earlier seasons and the calendar",
    "leaves": "a machine on the leaves of trees",
}


@dataclass(frozen=True)
class Training:
    model: Forecaster
    recipe: Recipe
    history: History  # whole, where the model keeps only the ends

    def mase_with(self, has_trees: bool, has_known: bool) -> float:
        """What the same backtests give with other options."""
        recipe, history = replace(self.recipe, has_trees=has_trees), self.history
        if not has_known:
            recipe = replace(recipe, columns=replace(recipe.columns, known=[]))
            history = replace(history, known=history.known[:, :0])
        if recipe == self.recipe:
            return self.model.held_out.mase
        return backtest(recipe, history, self.model.habits.shares_end, self.model.floor, no_progress)[2].mase


def train(table: Table, options: TrainOptions, sha256: str, begin: Callable[[str], Progress]) -> Training:
    assert options.horizon
    found, gathering, rows = _read(table, options, options.horizon, begin("reading"))
    columns, periods, habits = found.columns, gathering.periods, gathering.habits
    gathering.history.fill_gaps(1)
    seasons = find_seasons(gathering.history, periods.seasons)
    season = naive_season(gathering.history, seasons)
    history = gathering.filled(season)
    _check_is_enough(history, columns.target.name)
    layout = Layout.of(history, periods, seasons, season)
    floor = 0.0 if history.values.min() >= 0 else None
    recipe = Recipe(columns, layout, options.auto, floor is not None, options.seed)
    shares, intervals, scores = backtest(recipe, history, habits.shares_end, floor, begin("backtesting"))
    recipe_used = replace(recipe, has_trees="leaves" in shares)
    machines, parts = recipe_used.fit(history, history.lengths, begin("fitting"))
    for part in parts:
        part.share = None if part.name == "known" else shares.get(part.name, 0.0)
    last = periods.shown(int((history.firsts + history.lengths).max()) - 1)
    about = ForecastFacts(
        horizon=history.horizon,
        step=periods.name,
        seasons=seasons,
        series=int(history.is_live.sum()),
        last=last,
        shares=shares,
    )
    resolved = {"task": "forecast", "target": columns.target.name, "metric": "mase", "loss": "squared", "C": C}
    facts = Facts(
        target=columns.target.name,
        classes=[],
        dropped=found.dropped,
        rows=RowCounts(train=rows[0], test=scores.total, skipped=rows[1]),
        options=options.model_dump() | table.resolved | resolved | {"kernel": "auto" if options.auto else "linear"},
        given=options.given,
        split=Split(kind="time", time=columns.time.name),
        data_sha256=sha256,
        warnings=[*table.notices, *found.notices, *gathering.notices, *_notices(found, gathering), *scores.warnings],
        solver=max((part.solver for part in parts), key=lambda solver: solver.gap),
        choices=_choices(about, gathering, found, scores.origins),
        parts=parts,
        forecast=about,
    )
    if not facts.solver.converged:
        facts.warnings.append(Warnings.not_converged(f"A solver stopped at a gap of {facts.solver.gap:.2g}."))
    tails = history.tails(layout.reach)
    model = Forecaster(
        facts, scores, columns, habits, layout, gathering.keys, tails, machines, shares, intervals, floor
    )
    return Training(model, recipe, history)


def _read(
    table: Table, options: TrainOptions, horizon: int, progress: Progress
) -> tuple[Survey, Gathering, tuple[int, int]]:
    """With how many rows have a value, and how many have none."""
    found = survey(table, options, part_of(progress, 0, 2))
    observations = reading.read(table, found.columns, [], part_of(progress, 1, 2))
    observations.sort()
    observations.constants = observations.constants[:, ~observations.varies]
    found = without_constants(found, np.flatnonzero(observations.varies))
    time = found.columns.time
    periods, habits = periods_of(observations, time.name, isinstance(time, Date))
    gathering = Gathering(observations, periods, habits, found.columns.target.name, horizon, None)
    blank = sum(int(np.isnan(chunk.values).sum()) for chunk in observations.chunks)
    rows = sum(len(chunk.values) for chunk in observations.chunks) - blank
    observations.chunks.clear()
    return found, gathering, (rows, blank)


def _check_is_enough(history: History, target: str) -> None:
    length = history.typical_length
    if length < _LEAST_PERIODS:
        raise Errors.no_rows(
            f"A typical series has {counted(length, 'period')}, and a backtest needs {_LEAST_PERIODS}. "
            "Check `time` and `series`.",
            options=["time", "series"],
        )
    if history.horizon > length:
        detail = f"`horizon` is {history.horizon:,}, and a typical series has only {length:,} periods."
        raise Errors.invalid_option(detail, options={"horizon": str(length // 2)})
    if not any(np.ptp(history.values[history.of(series)]) for series in range(len(history.lengths))):
        raise Errors.constant_target(f"{target!r} never varies within a series.", [target])


def _notices(found: Survey, gathering: Gathering) -> list[Notice]:
    notices = []
    if found.separators and gathering.habits.repeats:
        message = f"{quoted(found.separators)} tells a period's rows apart. To forecast each, add it to `series`."
        advice = {"series": joined_list([*found.columns.series, *found.separators])}
        notices.append(Warnings.looks_like_series(message, found.separators, advice))
    if names := [it.name for it in found.dropped if it.reason == VARIES and it.name not in found.separators]:
        message = (
            f"Left out {quoted(names)}, whose future is not known. If you will send a column's future values, as for "
            "a price or a promotion, name it in `known`."
        )
        notices.append(Warnings.column_dropped(message, names, ["known"]))
    return notices


def _choices(about: ForecastFacts, gathering: Gathering, found: Survey, origins: int) -> list[str]:
    history, habits = gathering.history, gathering.habits
    seasons = " and ".join(map(str, about.seasons))
    seasons = f"{'seasons' if about.seasons[1:] else 'a season'} of {seasons} steps" if seasons else "no season"
    start = f"after {about.last}" if habits.shares_end else "after its own end, since they end at different times"
    listed = sorted(about.shares.items(), key=lambda item: -item[1])
    sentences = [
        f"It found a step of {about.step}, and {seasons}.",
        f"It forecasts {counted(about.horizon, 'step')} of {about.series:,} series, each {start}.",
        f"It is {', '.join(f'{_PART_WORDS[name]} ({share:.0%})' for name, share in listed)}. Backtests from "
        f"{counted(origins, 'origin')} gave those shares and the score. Then it was fitted to all periods.",
    ]
    if habits.holds_events:
        sentences.append(f"The rows keep no step of their own, so they were gathered into periods of {about.step}.")
    if gathering.periods.open_steps:
        sentences.append("Times of the week that never have a row are no periods, and get no forecast.")
    if short := np.count_nonzero(history.is_live & (history.lengths < max(_LEAST_PERIODS, *about.seasons[:1], 0))):
        sentences.append(f"{short:,} series are too new to show a season, so they follow their level and the others.")
    if names := [feature.name for feature in found.columns.constants if feature.name not in found.columns.series]:
        sentences.append(f"It uses {quoted(names)}, as constant within each series.")
    return sentences
