"""Regression by epsilon-SVR. The target is standardised for the fit, and the machine is scaled back."""

import math
from typing import ClassVar, Literal, Self

import numpy as np

from app.errors import BadData, quoted
from app.model import labels
from app.model.batch import Cells, Style, text_of
from app.model.columns import Number
from app.model.columns.column import Column, read_number
from app.model.columns.feature import Graph
from app.model.columns.number import mixed_with_words, scaling
from app.model.encoder import Encoder
from app.model.machine import Kernel, Machine
from app.model.matrix import Floats, Ints, Matrix
from app.model.metrics import Evidence, Tally
from app.model.problem import Problem, Problems
from app.model.tasks.intervals import Intervals, clues_of
from app.model.tasks.task import Answers, Asked, Decided, Task
from app.model.vocabulary import label_rank
from app.options import ColumnOptions, TrainOptions
from app.schemas import Measured, Notice, RegressionScores, Residual
from app.settings import TableLimits

_REPORTED_INTERVAL = 0.9
_PLOTTED = 500


def tube_problems(targets: Floats, C: Floats, epsilon: float) -> Problems:
    """Each row counts twice: once against falling below its tube, and once against rising above it."""
    sides = np.repeat([1.0, -1.0], len(targets))
    problem = Problem(sides, np.tile(C, 2), sides * np.tile(targets, 2) - epsilon, is_doubled=True)
    return Problems(1, lambda _: problem)


def totals_row(values: Floats) -> int | None:
    """A first or last value that is the sum of all the others, in a row that does not say so."""
    known = np.flatnonzero(~np.isnan(values))
    total = np.nansum(values)
    if not total or np.count_nonzero(values[known]) < 10 or abs(total) < 6 * np.median(np.abs(values[known])):
        return None
    return next((int(row) for row in known[[-1, 0]] if math.isclose(2 * values[row], total, rel_tol=1e-5)), None)


def totals_notice(where: str, name: str, value: float) -> Notice:
    message = f"{where}{name!r} is {value:,.10g}, the sum of all other rows, so that row was skipped."
    return Notice(code="totals_skipped", message=message)


def _far_value_notices(target: Column) -> list[Notice]:
    """The tube's width and the RMSE follow the standard deviation, which one wrong value can decide."""
    values = target.values
    if (row := totals_row(values)) is not None:
        return [totals_notice(target.batch.where(row), target.name, values[row])]
    distances = np.nan_to_num(values - np.nanmedian(values)) ** 2
    row = int(distances.argmax())
    if target.number_count < 20 or distances[row] < 0.8 * distances.sum():
        return []
    message = (
        f"{target.batch.where(row)}{target.name!r} is {values[row]:,.10g}, so far from all other values "
        "that it can spoil the model and its score. Mend or remove it."
    )
    return [Notice(code="far_target", message=message)]


class Regression(Task):
    own_options: ClassVar[tuple[str, ...]] = ("epsilon", "tune", "C", "calibrate")
    metrics: ClassVar[tuple[str, ...]] = ("rmse", "mae")
    outputs: ClassVar[tuple[str, ...]] = ("value",)
    scores: ClassVar[type[Measured]] = RegressionScores

    name: Literal["regression"] = "regression"
    metric: str = "rmse"
    unit: str = ""
    mean: float = 0.0
    deviation: float = 1.0
    epsilon: float = 0.1
    intervals: Intervals | None = None

    @classmethod
    def guess_target(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        able = [column for column in columns if column.is_numbers and labels.is_usable(column)] or columns
        if named := [column for column in able if label_rank(column.name) is not None]:
            return named[-1], []
        return able[-1], [labels.guessed(able[-1], "as it is the last column of numbers")]

    @classmethod
    def for_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        assert target is not None
        if target.number_count <= len(target.word_rows):
            found = quoted(target.words or [""], 3)
            raise BadData("not_a_number", f"Regression needs numbers in {target.name!r}, which holds {found}.")
        if np.ptp(target.numbers) == 0:
            raise BadData("constant_target", f"{target.name!r} never varies, so there is nothing to learn.")
        notices = [notice for notice in Number.reading_notices(target) if notice.code != "stray_text"]
        if len(target.word_rows):
            notices.append(Notice(code="stray_text", message=f"{mixed_with_words(target)} Those rows are skipped."))
        return cls(unit=target.unit), notices + _far_value_notices(target)

    def read_targets(self, cells: Cells, style: Style, strangers: list[str]) -> Floats:
        found = [read_number(cell, style.decimal or ".", self.unit) for cell in cells.values]
        words = [text_of(cell) for cell, value in zip(cells.values, found, strict=True) if value is None]
        strangers += words[: max(0, 5 - len(strangers))]
        return np.array(found, dtype=float)[cells.codes]

    def training_targets(self, target: Column) -> Floats:
        values = target.values  # the same numbers, without a look at each distinct cell
        total = totals_row(values)
        return values if total is None else np.where(np.arange(len(values)) == total, np.nan, values)

    def leak_notices(self, values: Floats, encoder: Encoder, y: Floats) -> list[Notice]:
        """Name the few number columns from which the target can be computed."""
        places = [k for k, feature in enumerate(encoder.features) if isinstance(feature, Number)]
        left = y - y.mean()
        columns = np.where(np.isnan(values[:, places]), encoder.fill, values[:, places])
        columns -= columns.mean(axis=0)
        total = left @ left
        chosen: list[str] = []
        while len(chosen) < min(4, len(places), len(y) // 10):
            lengths = (columns**2).sum(axis=0).clip(min=1e-9)
            best = int(((left @ columns) ** 2 / lengths).argmax())
            chosen.append(encoder.names[places[best]])
            direction = columns[:, best] / math.sqrt(lengths[best])
            left = left - direction * (direction @ left)
            columns -= np.outer(direction, direction @ columns)
            if left @ left < (1e-2 if len(chosen) == 1 else 1e-4) * total:
                subject = "A sum of columns" if len(chosen) > 1 else "One column alone"
                message = (
                    f"{subject} nearly gives the target away: {quoted(chosen)}. "
                    "Leave out with `ignore` what is not known before the target is."
                )
                return [Notice(code="possible_leak", message=message)]
        return []

    def prepared(self, y: Floats, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        mean, deviation = scaling(y, weights, "standard")
        settled = {"mean": mean, "deviation": deviation or 1.0, "epsilon": options.epsilon}
        return self.model_copy(update=settled | {"metric": options.metric or "rmse"})

    def problems(self, y: Floats, weights: Floats | None, C: float) -> Problems:
        costs = np.full(len(y), C) if weights is None else C * weights
        return tube_problems((y - self.mean) / self.deviation, costs, self.epsilon)

    def in_own_units(self, machine: Machine) -> Machine:
        return machine.rescaled(self.deviation, self.mean)

    def numeric_targets(self, y: Floats) -> Floats:
        return (y[:, None] - self.mean) / self.deviation

    def digest(self, decided: Decided, y: Floats) -> Floats:
        return clues_of(decided.decisions[:, 0], decided.values)

    def calibrated(self, digest: Floats, y: Floats, weights: Floats | None, kernel: Kernel) -> Self:
        return self.model_copy(update={"intervals": Intervals.fit(digest, np.abs(y - digest[:, 0]))})

    def check_can(self, asked: Asked) -> None:
        super().check_can(Asked(probabilities=asked.probabilities))
        if asked.interval is not None:
            if self.intervals is None:
                raise BadData("not_calibrated", "This version has no intervals. Train it with calibrate=true.")
            self.intervals.check_can_cover(asked.interval)

    def answer(self, decided: Decided, asked: Asked) -> Answers:
        values = decided.decisions[:, 0]
        if asked.interval is None or self.intervals is None:
            return {"value": values}
        half = self.intervals.half_widths(clues_of(values, decided.values), asked.interval)
        return {"value": values, "interval": np.column_stack([values - half, values + half])}

    def to_onnx(self, graph: Graph, X: str, decisions: str, asked: Asked) -> None:
        graph.add("Squeeze", decisions, [1], output="value")

    @property
    def fullest(self) -> Asked:
        can_cover = self.intervals and self.intervals.can_cover(_REPORTED_INTERVAL)
        return Asked(interval=_REPORTED_INTERVAL if can_cover else None)

    def judged(self, answers: Answers, y: Floats) -> Evidence:
        found = super().judged(answers, y)
        if "interval" in answers:
            found["is_covered"] = (answers["interval"][:, 0] <= y) & (y <= answers["interval"][:, 1])
        return found

    def totals(self, evidence: Evidence) -> Floats:
        errors = evidence["value"] - evidence["truth"]
        offsets = evidence["truth"] - self.mean
        covered = evidence["is_covered"].sum() if "is_covered" in evidence else np.nan
        return np.array(
            [errors @ errors, np.abs(errors).sum(), offsets.sum(), offsets @ offsets, np.abs(offsets).sum(), covered]
        )

    def measure(self, metric: str, evidence: Evidence, weights: Floats | None = None) -> float:
        errors = np.abs(evidence["value"] - evidence["truth"])
        return float(
            np.average(errors, weights=weights) if metric == "mae" else np.average(errors**2, weights=weights) ** 0.5
        )

    def report(self, tally: Tally, strangers: list[str], groups: Ints | None = None) -> Measured:
        squared, absolute, offset, squared_offset, absolute_offset, coverage = (tally.totals / tally.rows).tolist()
        variance = squared_offset - offset**2
        rows = tally.sample
        plotted = np.sort(np.random.default_rng(0).permutation(len(rows["truth"]))[:_PLOTTED])
        scores = RegressionScores(
            total=tally.rows,
            rmse=math.sqrt(squared),
            mae=absolute,
            r2=1 - squared / variance if variance > 1e-12 * squared_offset else None,
            baseline=math.sqrt(squared_offset),
            coverage=None if math.isnan(coverage) else coverage,
            residuals=[Residual(actual=rows["truth"][row], predicted=rows["value"][row]) for row in plotted],
            metric=self.metric,
            warnings=[],
        )
        value = scores.metric_value = getattr(scores, self.metric)
        baseline = scores.metric_baseline = absolute_offset if self.metric == "mae" else scores.baseline
        if value >= baseline:
            message = f"Its {self.metric} is {value:.4g}, no better than the {baseline:.4g} of guessing the mean."
            scores.warnings.append(Notice(code="below_baseline", message=message))
        return scores
