"""A forecaster in memory, ready to answer. What needs pyarrow is imported on first use."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np
import orjson

from svm_service.errors import BadData
from svm_service.forecast.model import Forecaster
from svm_service.limits import Cancellation, TableLimits
from svm_service.schemas import Description, FeatureInfo, ForecastItem, Notice, SeriesView
from svm_service.schemas.options import ForecastOptions, ReadOptions
from svm_service.scoring.served import Served, bytes_in, reading_seconds

_SECONDS_A_VALUE = 1e-5
_BYTES_A_SERIES = 300
_MAX_NAMES = 200
_LEAST_SHOWN = 60  # periods


class Reply(NamedTuple):
    blocks: Iterator[bytes]
    media_type: str
    notices: list[Notice]


class ServedForecast(Served):
    describing_seconds = 1e-3

    def __init__(self, name: str, version: int, model: Forecaster) -> None:
        super().__init__(name, version, model.facts)
        self.model = model
        self.size = bytes_in([model.history, model.machines]) + _BYTES_A_SERIES * len(model.keys)

    def seconds(self, file: IO[bytes] | None) -> float:
        """The estimated time of an answer."""
        own = _SECONDS_A_VALUE * len(self.model.keys) * (self.model.history.horizon + 10)
        return 0.01 + own + (4 * reading_seconds(file) if file else 0.0)

    def description(self, **state: Any) -> Description:
        columns = self.model.columns
        types = {feature.name: feature.input_type for feature in (columns.time, *columns.known, *columns.constants)}
        types = dict.fromkeys(columns.series, "category") | types
        features = [FeatureInfo(name=name, type=kind) for name, kind in types.items()]
        fields = dict(self.model.facts) | state
        return Description(**self.identity, **fields, **self.model.outcome(), features=features, pairs=[])

    def held_out_report(self) -> dict[str, Any]:
        return self.identity | self.model.held_out.model_dump()

    def forecast(
        self, file: IO[bytes] | None, options: ForecastOptions, limits: TableLimits, cancellation: Cancellation
    ) -> Reply:
        from svm_service.forecast.answers import Answer, Outlook
        from svm_service.tables.writers import WRITERS

        with np.errstate(all="ignore"):
            outlook = Outlook.of(self.model, file, options, limits, cancellation)
            answer = Answer.of(self.model, outlook, options, cancellation)
        if options.output == "json":
            return Reply(answer.json(self.identity), "application/json", answer.notices)
        return Reply(answer.table(options.output), WRITERS[options.output].media_type, answer.notices)

    def evaluate(
        self, file: IO[bytes], options: ReadOptions, limits: TableLimits, cancellation: Cancellation
    ) -> dict[str, Any]:
        from svm_service.forecast.answers import Outlook, score

        with np.errstate(all="ignore"):
            outlook = Outlook.of(self.model, file, options, limits, cancellation)
            return self.identity | score(self.model, outlook, cancellation).model_dump()

    def view(self, search: str) -> SeriesView:
        """The series of just that name, or else the first whose name holds the text."""
        from svm_service.forecast.answers import Answer, Outlook

        model, history = self.model, self.model.history
        names = {number: ", ".join(model.keys[number]) for number in np.flatnonzero(history.is_live).tolist()}
        found = [number for number, name in names.items() if search.casefold() in name.casefold()]
        found.sort(key=lambda number: names[number] != search)
        view = SeriesView(
            **self.identity, names=[names[k] for k in found[:_MAX_NAMES]], total=len(found), past=[], future=[]
        )
        for series in found[:1]:
            key = dict(zip(model.columns.series, model.keys[series], strict=True))
            shown = max(_LEAST_SHOWN, 4 * history.horizon, 2 * model.layout.season)
            within = np.flatnonzero(history.is_observed[history.of(series)])[-shown:]
            times = map(model.layout.periods.shown, (history.firsts[series] + within).tolist())
            values = history.values[history.of(series)][within].tolist()
            view.past = [ForecastItem(series=key, time=t, value=v) for t, v in zip(times, values, strict=True)]
            alone = Outlook(model.keys, replace(history, is_live=np.arange(len(model.keys)) == series), [])
            with suppress(BadData):
                answer = Answer.of(model, alone, ForecastOptions(interval=0.9), Cancellation())
                view.future = [
                    ForecastItem(**item) for item in orjson.loads(b"".join(answer.json(self.identity)))["items"]
                ]
        return view
