"""A trained forecaster: its machines, and the end of each series. It never changes."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from svm_service.features.kinds import KINDS
from svm_service.forecast.columns import Columns
from svm_service.forecast.gathering import Habits
from svm_service.forecast.history import History, Origins
from svm_service.forecast.intervals import Intervals
from svm_service.forecast.machines import Machines, blended
from svm_service.forecast.periods import Periods
from svm_service.forecast.windows import Layout
from svm_service.limits import Cancellation
from svm_service.model.file import machine_of
from svm_service.model.untrusted import check_machine, require
from svm_service.schemas import Facts
from svm_service.schemas.options import MAX_HORIZON
from svm_service.schemas.reports import ForecastScores
from svm_service.svm.arrays import Floats


class Forecast(NamedTuple):
    """Origins x steps."""

    values: Floats
    scales: Floats


@dataclass(frozen=True)
class Forecaster:
    facts: Facts
    held_out: ForecastScores
    columns: Columns
    habits: Habits
    layout: Layout
    keys: list[list[str]]
    history: History
    machines: Machines
    shares: dict[str, float]
    intervals: Intervals
    floor: float | None  # 0 if no value was negative

    def forecast(self, history: History, origins: Origins, cancellation: Cancellation) -> Forecast:
        found = []
        for block in self.machines.forecasts(self.columns, self.layout, history, origins):
            cancellation.check()
            found.append((blended(block.parts, self.shares, self.floor), block.scales))
        return Forecast(*map(np.concatenate, zip(*found, strict=True)))

    def outcome(self) -> dict[str, Any]:
        return {"task": "forecast", "metric": "mase", "metric_value": self.held_out.mase}

    def summary(self) -> dict[str, Any]:
        return self.outcome() | self.facts.summary() | {"accuracy": None}

    @classmethod
    def of_parts(cls, parts: dict[str, Any]) -> Self:
        """From what a model file holds."""

        def feature(fields: dict[str, Any]) -> Any:
            require(fields["type"] in ("number", "category", "date"), "a column is of a kind that no forecast uses")
            return KINDS[fields["type"]].model_validate(fields)

        columns, layout, machines = parts["columns"], parts["layout"], parts["machines"]
        columns |= {name: feature(columns[name]) for name in ("time", "target")}
        columns |= {name: list(map(feature, columns[name])) for name in ("known", "constants")}
        machines |= {name: machines[name] and machine_of(machines[name]) for name in ("window", "step", "leaves")}
        built: dict[str, Any] = {
            "facts": Facts.model_validate(parts["facts"]),
            "held_out": ForecastScores.model_validate(parts["held_out"]),
            "columns": Columns(**columns),
            "habits": Habits(**parts["habits"]),
            "layout": Layout(**layout | {"periods": Periods(**layout["periods"])}),
            "history": History(**parts["history"]),
            "machines": Machines(**machines),
            "intervals": Intervals(**parts["intervals"]),
        }
        return cls(**parts | built)

    def check(self) -> None:
        """For a file that cannot be trusted: nothing may be vast or out of bounds, and it must give a forecast."""
        history, layout = self.history, self.layout
        count = len(self.keys)
        size = int(history.lengths.sum()) + count * history.horizon
        require(1 <= history.horizon <= MAX_HORIZON and history.lengths.min() > 0, "a series is empty")
        require(
            {it.shape for it in (history.firsts, history.lengths, history.is_live)} == {(count,)}, "a series is cut"
        )
        require(
            history.values.shape == history.is_observed.shape == history.has_row.shape == (size,), "a series is cut"
        )
        require(history.is_live.dtype == history.is_observed.dtype == history.has_row.dtype == bool, "a series is cut")
        require(history.known.shape == (size, len(self.columns.known)), "a known column is cut")
        require(history.constants.shape == (count, len(self.columns.constants)), "a constant column is cut")
        require(all([type(cell) for cell in key] == [str] * len(self.columns.series) for key in self.keys), "odd names")
        require(len(layout.seasons) <= 2 and layout.years <= 3 and layout.reach <= 10**7, "the seasons are too long")
        require(layout.season in (layout.seasons or [1]) and 0 < layout.season <= 10_000, "the seasons are too long")
        require(self.intervals.spreads.shape == (history.horizon,), "the intervals do not fit the horizon")
        require(np.isfinite(history.values).all(), "a number is not finite")
        first = history.ends.take(slice(1))
        if leaves := self.machines.leaves:
            check_machine(leaves, self.machines.tree_width(self.columns, layout, history, first), 1)
        values, scales = self.forecast(history, first, Cancellation())
        require(np.isfinite(self.intervals.around(values, scales, 0.9, self.floor)).all(), "it gives no forecast")
        layout.periods.shown(int(history.firsts[0]))
        self.summary()
