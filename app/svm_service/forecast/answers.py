"""Answering with a forecaster: from its own history, or from that and a file of later rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa

from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.feature import UNSEEN
from svm_service.features.number import Number
from svm_service.forecast import reading
from svm_service.forecast.gathering import Gathering
from svm_service.forecast.history import History, Origins
from svm_service.forecast.model import Forecast, Forecaster
from svm_service.forecast.oddities import growth
from svm_service.forecast.scores import COVERED, scores_of
from svm_service.limits import Cancellation, TableLimits
from svm_service.schemas import Notice
from svm_service.schemas.options import ForecastOptions, ReadOptions
from svm_service.schemas.reports import ForecastScores
from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.svm.certificate import no_progress
from svm_service.tables.formats import open_table
from svm_service.tables.made import write_table
from svm_service.tables.table import Hints

_ITEMS_AT_ONCE = 5000
_MAX_NEW_SERIES = 100_000
_OTHER_UNIT = 5.0  # so that weekly totals show beside daily ones
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")


@dataclass(frozen=True)
class Outlook:
    """The history to forecast from."""

    keys: list[list[str]]
    history: History
    notices: list[Notice]

    @classmethod
    def of(
        cls,
        model: Forecaster,
        file: IO[bytes] | None,
        options: ReadOptions,
        limits: TableLimits,
        cancellation: Cancellation,
    ) -> "Outlook":
        """The file changes only this answer. The model stays as it is."""
        if file is None:
            return cls(model.keys, model.history, [])
        columns = model.columns
        hints = Hints(decimal=model.facts.options["decimal"])
        table = open_table(file, options, limits, hints, model.facts.usual_encoding, cancellation)
        found = reading.read(table, columns, model.keys, no_progress)
        if len(found.keys) - len(model.keys) > _MAX_NEW_SERIES:
            raise Errors.batch_too_large(f"The file has over {_MAX_NEW_SERIES:,} new series. Train on it instead.")
        periods = model.layout.periods
        _check_step(model, found)
        gathering = Gathering(found, periods, model.habits, columns.target.name, model.history.horizon, model.history)
        history = gathering.filled(model.layout.season)
        notices = table.notices + gathering.notices
        if new := [", ".join(key) for key in gathering.keys[len(model.keys) :]]:
            message = f"{quoted(new, 5)} is new to the model, so only this file tells of its past."
            notices.append(Warnings.unseen_category(message, columns.series))
        if not 1 / _OTHER_UNIT < (factor := growth(model.history, history)) < _OTHER_UNIT:
            roughly = float(f"{factor:.1g}")
            message = f"The file's values are about {roughly:g} times the earlier ones. Check their unit and step."
            notices.append(Warnings.out_of_range(message, [columns.target.name]))
        return cls(gathering.keys, history, notices)

    def named(self, series: Ints) -> str:
        return quoted([", ".join(self.keys[k]) for k in series.tolist()], 5)


def _check_step(model: Forecaster, found: reading.Observations) -> None:
    """A row at a time that was closed in training would be added to the next period."""
    periods = model.layout.periods
    if model.habits.holds_events:
        return
    for chunk in found.chunks:
        starts = periods.times(periods.number(chunk.times))
        is_off = (np.abs(starts - chunk.times) >= periods.step / 2) & (periods.unit != "month")
        if is_off.any() and (rows := np.flatnonzero(is_off[chunk.time_codes] & ~np.isnan(chunk.values))).size:
            raise Errors.bad_time(
                f"{found.line_name(chunk.lines[rows[0]])} is at a time of the week that had no row in training. "
                "Leave such rows out, or train again with them.",
                [model.columns.time.name],
            )


@dataclass(frozen=True)
class Answer:
    model: Forecaster
    keys: list[list[str]]
    numbers: Ints  # of the periods: series x steps, as the others
    values: Floats
    bounds: tuple[Floats, Floats] | None
    notices: list[Notice]

    @classmethod
    def of(cls, model: Forecaster, outlook: Outlook, options: ForecastOptions, cancellation: Cancellation) -> "Answer":
        history = outlook.history
        if (horizon := options.horizon or history.horizon) > history.horizon:
            detail = f"It was trained for {history.horizon} steps. For more, train it with a longer `horizon`."
            raise Errors.invalid_option(detail, options=["horizon"])
        origins, notices = _with_known_future(model, outlook, horizon)
        values, scales = _finite(model.forecast(history, origins, cancellation))
        bounds = None
        if options.interval:
            lows, highs = model.intervals.around(values, scales, options.interval, model.floor)
            bounds = lows[:, :horizon], highs[:, :horizon]
        numbers = (history.firsts[origins.series] + origins.lengths)[:, None] + np.arange(horizon)
        keys = [outlook.keys[k] for k in origins.series.tolist()]
        return cls(model, keys, numbers, values[:, :horizon], bounds, outlook.notices + notices)

    def _times(self) -> tuple[list[Any], Ints]:
        distinct, codes = np.unique(self.numbers, return_inverse=True)
        return list(map(self.model.layout.periods.shown, distinct.tolist())), codes.reshape(self.numbers.shape)

    def json(self, identity: dict[str, Any]) -> Iterator[bytes]:
        yield orjson.dumps(identity | {"warnings": [it.model_dump() for it in self.notices]})[:-1] + b',"items":['
        times, codes = self._times()
        size = max(1, _ITEMS_AT_ONCE // codes.shape[1])
        for at in range(0, len(codes), size):
            some = slice(at, at + size)
            names = [dict(zip(self.model.columns.series, key, strict=True)) for key in self.keys[some]]
            items = [
                {"series": series, "time": times[code], "value": value}
                for series, own, values in zip(names, codes[some].tolist(), self.values[some].tolist(), strict=True)
                for code, value in zip(own, values, strict=True)
            ]
            if self.bounds:
                pairs = np.column_stack([bound[some].ravel() for bound in self.bounds]).tolist()
                items = [item | {"interval": pair} for item, pair in zip(items, pairs, strict=True)]
            yield b"," * bool(at) + orjson.dumps(items)[1:-1]
        yield b"]}"

    def table(self, output: str) -> Iterator[bytes]:
        columns = self.model.columns
        times, codes = self._times()
        of_row = np.repeat(np.arange(len(codes)), codes.shape[1])
        given = {name: pa.array([key[k] for key in self.keys]).take(of_row) for k, name in enumerate(columns.series)}
        for k, name in enumerate(columns.series):  # as the user's own table most likely has them
            if output != "csv" and all(_WHOLE_NUMBER.fullmatch(key[k]) for key in self.keys):
                given[name] = given[name].cast(pa.int64())
        given[columns.time.name] = pa.array(times).take(codes.ravel())
        if output != "csv" and not isinstance(columns.time, Number):
            given[columns.time.name] = given[columns.time.name].cast(pa.timestamp("s"))
        added = {"predicted_value": self.values} | dict(
            zip(("interval_low", "interval_high"), self.bounds or (), strict=False)
        )
        return write_table(given, {name: pa.array(values.ravel()) for name, values in added.items()}, output)


def _finite(forecast: Forecast) -> Forecast:
    if not np.isfinite(forecast).all():
        raise Errors.overflow("The values are too large to compute with.")
    return forecast


def _with_known_future(model: Forecaster, outlook: Outlook, horizon: int) -> tuple[Origins, list[Notice]]:
    """The ends of the series whose known columns are there for every step."""
    history, known = outlook.history, model.columns.known
    origins = history.ends
    if not known:
        return origins, []
    names = [feature.name for feature in known]
    future = history.known[history.ahead(origins)[:, :horizon]]
    # A blank is a value of its own in a column such as a holiday's name.
    is_needed: Flags = np.array([isinstance(it, Number) and not it.is_flag for it in known])
    is_there = ~(np.isnan(future) & is_needed).any(axis=2) & history.has_row[history.ahead(origins)[:, :horizon]]
    is_sent = np.asarray(is_there.any(axis=1))
    if len(cut := np.flatnonzero(is_sent & ~is_there.all(axis=1))) or not is_sent.any():
        first = cut[0] if len(cut) else 0
        number = history.firsts[origins.series[first]] + origins.lengths[first] + is_there[first].argmin()
        of_series = f" of {outlook.named(origins.series[[first]])}" * bool(model.columns.series)
        raise Errors.future_unknown(
            f"It needs {quoted(names)} for each step, and lacks that at {model.layout.periods.shown(number)}"
            f"{of_series}. Send a file with a row for each future period, with an empty target, or ask for a "
            "shorter `horizon`.",
            names,
        )
    notices = []
    if not is_sent.all():
        message = f"No forecast is made for {outlook.named(origins.series[~is_sent])}, with no future rows."
        notices.append(Warnings.series_left_out(message, names, ["known"]))
    for k, feature in enumerate(known):
        low, high = feature.usual_range if isinstance(feature, Number) else (UNSEEN + 0.5, np.inf)
        if ((future[..., k] < low) | (future[..., k] > high)).any():
            message = f"{feature.name!r} has future values unlike those of training."
            notices.append(Warnings.out_of_range(message, [feature.name]))
    return origins.take(is_sent), notices


def score(model: Forecaster, outlook: Outlook, cancellation: Cancellation) -> ForecastScores:
    """The forecasts from the model's own origin, against what a file says came next."""
    own, history = model.history, outlook.history
    series, lengths = own.ends
    origins = Origins(series, own.firsts[series] + lengths - history.firsts[series])
    values, scales = _finite(model.forecast(history, origins, cancellation))
    bounds = model.intervals.around(values, scales, COVERED, model.floor)
    scores = scores_of(history, origins, model.layout.season, values, *bounds)
    return scores.model_copy(update={"warnings": outlook.notices + scores.warnings, "origins": 1})
