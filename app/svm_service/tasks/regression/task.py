"""Regression by epsilon-SVR, least squares or the pinball loss.

The target, or its logarithm, is standardised for the solvers, and the machine is scaled back.
"""

import math
from collections.abc import Container
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from svm_service.cells import durations
from svm_service.cells.batch import Cell, Cells, Style, text_of
from svm_service.cells.names import label_rank
from svm_service.cells.notation import Notation
from svm_service.cells.numbers import read_number
from svm_service.errors import ServiceError, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.duration import colon_notices, holds_durations, read_durations, refuse_days
from svm_service.features.encoder import Encoder
from svm_service.features.far_values import TARGET_LEAP, far_rows, kept_range
from svm_service.features.number import Number, likely_hundred_percent, mixed_with_words, scaling
from svm_service.limits import TableLimits
from svm_service.schemas import Measured, Notice, RegressionScores
from svm_service.schemas.options import ColumnOptions, Extras, TrainOptions
from svm_service.svm.arrays import Flags, Floats, Ints, Matrix
from svm_service.svm.machine import Machine
from svm_service.svm.problem import Problems, least_squares_problems, quantile_problems, svr_problems
from svm_service.tasks import label_column
from svm_service.tasks.answers import Answers, Attribution, RowAnswerer, RowBlock
from svm_service.tasks.metrics import Results, Tally
from svm_service.tasks.regression.calibration import Intervals, bias_correction, predictors_of
from svm_service.tasks.regression.report import (
    mean_changes,
    pinball_losses,
    regression_report,
    regression_totals,
)
from svm_service.tasks.regression.target import (
    bounds_of,
    left_out_notices,
    mistyped_rows,
    quantity_leak_notices,
    tail_notices,
    without_totals,
)
from svm_service.tasks.targets import Targets, training_skip_notices
from svm_service.tasks.task import CalibrationRows, Task

_MIN_SKEWNESS = 0.75  # from which a search tries the logarithm
_VERY_SKEWED = 2.5  # from which it prefers it
_HEADROOM = 2.0  # times the largest target, up to which a value is the exponential of its score
_MAX_JUDGED_ROWS = 12_000
_ROWS_FOR_QUANTILE = 5000
_TOTAL_ERROR = 0.015  # the standard error to aim for in a bias_correction total
_USUAL_SHARE = 0.9
_OFTEN = 0.05  # of the rows
_REPORTED_INTERVAL = 0.9


class Logarithm(BaseModel):
    """With transform=log, the machine's score is ln(value + shift)."""

    shift: float
    mean: float  # of the training targets' scores
    deviation: float
    top: float = Field(lt=700)  # above this score the value rises in a straight line, or one odd row would get billions

    def scores_of(self, values: Floats) -> Floats:
        return np.log(values + self.shift)

    def values_of(self, scores: Floats) -> Floats:
        return np.asarray(np.exp(scores.clip(max=self.top)) * (1 + (scores - self.top).clip(min=0)) - self.shift)


class Regression(Task):
    name: Literal["regression"] = "regression"
    metric: str = "rmse"
    unit: str = ""  # such as kg, if the target was written with one
    notation: Notation | None = None
    hundred_percent: float | None = None  # the number that 100% stood for, if it was written as a percentage
    before_colon: int | None = None  # only for a duration: the seconds in the unit of the 25 in 25:10
    is_corrected: bool = False  # whether calibration leaves the slope and the offset as they are
    mean: float = 0.0  # of the training targets
    deviation: float = 1.0
    loss: str = "hinge"
    epsilon: float = 0.1
    intervals: Intervals | None = None
    quantile: float | None = None
    usual_quantile: float = 0.0  # that quantile of the training targets
    log: Logarithm | None = None
    log_shift: float = 0.0  # what a logarithm would add to each target; above 0 only if one is 0
    clips: bool = True  # whether values are held within the bounds; stored models may only warn of a negative one
    shifts_to_quantile: bool = False  # whether calibration moves its scores onto the quantile, as a blend needs
    floor: float | None = None  # 0 for a target that is never negative, or the lowest step of a rating
    ceiling: float | None = None  # the highest step of a rating or a percentage
    plausible: tuple[float, float] | None = None  # a target outside is a placeholder or a slip
    # The range of all targets but a few far ones. Those are fitted as its ends, or they would bend the whole machine.
    body: tuple[float, float] | None = None
    tail: float = 0.0  # what they add to the mean beyond that, which calibration gives back to every value
    # A line from the solver's scores to the machine's, which removes their bias on rows that the fit did not see.
    slope: float = 1.0
    offset: float = 0.0

    accepted_options = ("epsilon", "transform", "quantile", "loss", "tune", "C", "calibrate")
    metrics = ("rmse", "mae", "pinball")
    calibrates_on_values = True
    may_have_totals_row = True
    prediction_field = "value"
    score_field = "value"
    doubt_phrase = "The value is negative, though no training target was."
    report_type = RegressionScores

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.floor is None else self.floor, math.inf if self.ceiling is None else self.ceiling

    @property
    def positive_sign(self) -> int:
        return 1

    @property
    def is_bounded(self) -> bool:
        return self.floor is not None and self.clips

    def values_of(self, scores: Floats) -> Floats:
        values = self.log.values_of(scores) if self.log else scores
        return values.clip(*self.bounds) if self.is_bounded else values

    # Reading the target

    @classmethod
    def guess_column(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        plausible = [column for column in columns if column.is_numbers and label_column.is_usable(column)] or columns
        if named := [column for column in plausible if label_rank(column.name) is not None]:
            return named[-1], []
        return plausible[-1], [label_column.guessed(plausible[-1], "as it is the last column of numbers")]

    @classmethod
    def from_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        assert target is not None
        before_colon = None
        notices = []
        if holds_durations(target):
            target, before_colon = read_durations(target)
            notices = colon_notices(target, before_colon)
        if target.number_count <= len(target.word_rows) and not target.is_numbers:
            found = quoted(target.words or [""], 3)
            raise Errors.not_a_number(
                f"Regression needs numbers in {target.name!r}, which holds {found}.", columns=[target.name]
            )
        if np.ptp(target.numbers) == 0:
            raise Errors.constant_target(
                f"{target.name!r} never varies, so there is nothing to learn.", columns=[target.name]
            )
        notices += [notice for notice in Number.reading_notices(target) if notice.code != Warnings.stray_text.name]
        if len(target.word_rows):
            notices.append(
                Warnings.stray_text(f"{mixed_with_words(target)} Those rows are skipped.", columns=[target.name])
            )
        values = without_totals(target)
        far = mistyped_rows(target, values)
        notices += left_out_notices(target, far)
        plausible = kept_range(values, far) if len(far) else None
        values[far] = np.nan
        tail = far_rows(values, TARGET_LEAP)
        notices += tail_notices(target, values, tail)
        others = np.delete(values, tail)
        task = cls(
            plausible=plausible,
            body=(np.nanmin(others), np.nanmax(others)) if len(tail) else None,
            unit=target.unit,
            notation=target.notation,
            hundred_percent=target.hundred_percent,
            before_colon=before_colon,
            **bounds_of(values[~np.isnan(values)]),
        )
        if task.floor is None and options.transform == "log":
            row = int((values < 0).argmax())
            raise Errors.negative_target(
                f"{target.batch.location(row)}: {target.name!r} is {values[row]:,.10g}, and transform=log takes no "
                "negative target.",
                columns=[target.name],
            )
        return task, notices

    @property
    def column_type(self) -> str:
        return "duration" if self.before_colon else "number"

    def _number_in(self, cell: Cell, decimal: str) -> float | None:
        if self.before_colon:
            return durations.read(cell, decimal, self.before_colon)
        hundred_percent = self.hundred_percent or likely_hundred_percent(abs(self.mean) + 2 * self.deviation)
        value = read_number(cell, decimal, self.unit, hundred_percent)
        if value is None and self.notation:
            return self.notation.read(text_of(cell), decimal, self.unit, hundred_percent)
        return value

    def read_targets(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        if self.before_colon and style.is_workbook:
            refuse_days(cells.values, self.mean, "The target")
        found = [self._number_in(cell, style.decimal or ".") for cell in cells.values]
        words = [text_of(cell) for cell, value in zip(cells.values, found, strict=True) if value is None]
        unknown_labels += words[: max(0, 5 - len(unknown_labels))]
        return np.array(found, dtype=float)[cells.codes]

    def plausible_targets(self, y: Targets) -> Targets:
        return np.where((y < self.plausible[0]) | (y > self.plausible[1]), np.nan, y) if self.plausible else y

    def without_tail(self, y: Targets) -> Targets:
        return y.clip(*self.body) if self.body else y

    def read_training(self, target: Column) -> tuple[Targets, list[Notice]]:
        target = read_durations(target)[0] if self.before_colon else target
        return self.plausible_targets(without_totals(target)), training_skip_notices(target, np.isnan(target.values))

    def left_out(self, target: Column, y: Targets) -> tuple[Ints, Targets]:
        values = without_totals(read_durations(target)[0] if self.before_colon else target)
        rows = np.flatnonzero(np.isnan(y) & ~np.isnan(values))
        return rows, values[rows]

    def feedback_texts(self, cells: list[Cell], decimal: str) -> list[str]:
        numbers = (self._number_in(cell, decimal) for cell in cells)
        return [text_of(cell if number is None else number) for cell, number in zip(cells, numbers, strict=True)]

    def feedback_error(self, sentence: str) -> ServiceError:
        return Errors.not_a_number(f"{sentence}, and must be a number.")

    def target_distance(self, first: Targets, second: Targets) -> float:
        """By ranks, because a few rows of a long tail would decide any difference of values."""
        ordered = np.sort(np.append(first, second))
        return float(
            np.mean(((np.searchsorted(ordered, first) - np.searchsorted(ordered, second)) / len(ordered)) ** 2)
        )

    def leak_notices(self, values: Floats, encoder: Encoder, y: Targets) -> list[Notice]:
        return quantity_leak_notices(values, encoder, y)

    # Training

    def default_options(self, request: TrainOptions, y: Targets) -> dict[str, Any]:
        """The mean, unless an option asks for the hinge loss."""
        usual = super().default_options(request, y) | ({"metric": "pinball"} if request.quantile else {})
        needs_hinge = request.quantile or request.metric == "mae" or "epsilon" in request.given
        return usual | ({} if needs_hinge or request.solver != "auto" else {"loss": "squared"})

    def depends_on(self, train: Targets, held_out: Targets) -> bool:
        """As on a long tail, of which the split took too much or too little."""
        if self.floor is None or not len(held_out):
            return bool(self.body)
        mean = (train.sum() + held_out.sum()) / (len(train) + len(held_out))
        return bool(self.body) or bool(abs(train.mean() - mean) > _TOTAL_ERROR * mean)

    def with_totals(self, y: Targets, weights: Floats | None) -> Self:
        return self.model_copy(update={"tail": float(np.average(y - self.without_tail(y), weights=weights))})

    def prepare(self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        y = self.without_tail(y)
        mean, deviation = scaling(y, weights, "standard")
        fields = options.model_dump(include={"epsilon", "loss", "quantile", "metric"}) | {
            "mean": mean,
            "deviation": deviation or 1.0,
            "usual_quantile": float(np.quantile(y, options.quantile or 0.5, weights=weights, method="inverted_cdf")),
            "log": self._logarithm(y, weights) if options.transform == "log" else None,
        }
        return self.model_copy(update=fields)

    def _logarithm(self, y: Targets, weights: Floats | None) -> Logarithm:
        shift = self.log_shift
        mean, deviation = scaling(np.log(y + shift), weights, "standard")
        return Logarithm(shift=shift, mean=mean, deviation=deviation or 1.0, top=math.log(_HEADROOM * y.max() + shift))

    def variants(self, y: Targets, searched: Container[str]) -> list[Self]:
        if "transform" not in searched or self.floor is None:
            return [self]
        y = self.without_tail(y)
        skewness = np.mean(((y - y.mean()) / (y.std() or 1.0)) ** 3)
        if skewness <= _MIN_SKEWNESS:
            return [self]
        with_log = self.model_copy(update={"log": self._logarithm(y, None)})
        # With many zeros a logarithm hangs on its shift, and its total is hard to get right.
        is_likelier = skewness > _VERY_SKEWED and np.mean(y == 0) < _OFTEN
        return [with_log, self] if is_likelier else [self, with_log]

    @property
    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options | {"transform": "log" if self.log else "none", "loss": self.loss}

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        costs = np.full(len(y), C) if weights is None else C * weights
        targets = self.standardised_targets(y)[:, 0]
        if self.loss == "squared":
            return least_squares_problems(targets, costs)
        if self.quantile:
            return quantile_problems(targets, costs, self.quantile)
        return svr_problems(targets, costs, self.epsilon)

    def for_blend(self, searched: Container[str]) -> tuple[Self, Self]:
        """The parts fit the mean. A quantile is fitted on top of them."""
        for_parts = self.model_copy(update={"loss": "squared"})
        return self.model_copy(update={"shifts_to_quantile": True}) if self.quantile else for_parts, for_parts

    def rows_to_judge(self, y: Targets) -> int:
        """Those rows also correct a logarithm's total, or are all that a quantile is fitted to."""
        usual = super().rows_to_judge(y)
        if self.quantile:
            return _ROWS_FOR_QUANTILE
        if not self.log:
            return usual
        return int(np.clip(y.var() / (_TOTAL_ERROR * y.mean() or 1.0) ** 2, usual, _MAX_JUDGED_ROWS))

    def with_choices(self) -> Self:
        sentences = []
        if self.log:
            sentences.append("It fits the target's logarithm, and answers in the file's units.")
        if self.ceiling is not None:
            sentences.append(
                f"Its values stay from {self.floor:g} to {self.ceiling:g}, which look like a scale's ends."
            )
        elif self.floor is not None:
            sentences.append("Its values are never negative, because no target is.")
        return self.model_copy(update={"choices": sentences})

    def in_target_units(self, machine: Machine) -> Machine:
        scale = self.log or self
        return machine.rescaled(self.slope * scale.deviation, self.slope * scale.mean + self.offset)

    def standardised_targets(self, y: Targets) -> Floats:
        log = self.log
        scale = log or self
        y = self.without_tail(y)
        return ((log.scores_of(y) if log else y)[:, None] - scale.mean) / scale.deviation

    @property
    def needs_calibration(self) -> bool:
        """The hinge loss aims at a median or a quantile, which is not meant to match the total."""
        if self.quantile:
            return self.shifts_to_quantile
        return bool(self.is_bounded or self.body) and self.metric != "mae" and bool(self.log or self.loss == "squared")

    def without_extras(self) -> Self:
        return self.model_copy(update={"intervals": None})

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return block.decisions

    def suspicions(self, rows: CalibrationRows) -> tuple[Floats, Targets] | None:
        """The logarithm of each error, over the one that 90% of such rows stay within."""
        if self.intervals is None or not self.intervals.can_cover(_USUAL_SHARE):
            return None
        values = self.values_of(self.slope * rows.inputs[:, 0] + self.offset)
        errors = (rows.y - values) / self.error_units(values)
        reaches = self.intervals.reaches(predictors_of(values, rows.values), _USUAL_SHARE)
        ratios = np.abs(errors) / np.abs(np.where(errors < 0, *reaches.T)).clip(min=1e-9 * (self.log or self).deviation)
        return np.log(ratios.clip(1e-9, 1e100)), values

    def confidences(self, suspicions: Floats) -> Floats:
        assert self.intervals is not None
        errors = self.intervals.errors
        return np.searchsorted(errors, np.exp(suspicions) * np.quantile(errors, _USUAL_SHARE), "right") / (
            len(errors) + 1
        )

    def calibrate(self, rows: CalibrationRows) -> Self:
        task = self
        scores, y, weights = rows.inputs[:, 0], rows.y, rows.weights
        if self.needs_calibration and len(y) and not self.is_corrected:
            task = self.model_copy(
                update=bias_correction(self, scores, y, np.ones(len(y)) if weights is None else weights)
            )
        values = task.values_of(task.slope * scores + task.offset)
        errors = (y - values) / task.error_units(values)
        # Where many targets lie on the floor, an interval should reach it, and not miss 5% below by a hair.
        is_often_floor = np.count_nonzero(y == task.floor) > _OFTEN * len(y)
        intervals = Intervals.fit(predictors_of(values, rows.values), errors, is_skewed=not is_often_floor)
        return task.model_copy(update={"intervals": intervals})

    def corrected(self, rows: CalibrationRows) -> Self:
        return self if self.quantile else self.calibrate(rows).model_copy(update={"is_corrected": True})

    # Answering

    @property
    def report_extras(self) -> Extras:
        can_cover = self.intervals and self.intervals.can_cover(_REPORTED_INTERVAL)
        return Extras(interval=_REPORTED_INTERVAL if can_cover else None)

    def check_supports(self, extras: Extras) -> None:
        super().check_supports(Extras(probabilities=extras.probabilities, top=extras.top))
        if extras.interval is not None:
            if self.intervals is None:
                raise Errors.not_calibrated(
                    "This version has no intervals. Train it with calibrate=true.", options={"calibrate": "true"}
                )
            self.intervals.check_can_cover(extras.interval)

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        values = self.values_of(block.decisions[:, 0])
        if extras.interval is None or self.intervals is None:
            return {"value": values}
        reaches = self.intervals.reaches(predictors_of(values, block.values), extras.interval)
        floor, ceiling = self.bounds
        centres = values[:, None]
        ends = centres + reaches * self.error_units(values)[:, None]
        return {"value": values, "interval": ends.clip(centres.clip(max=floor), centres.clip(min=ceiling))}

    def error_units(self, values: Floats) -> Floats:
        """The errors of a logarithm's fit are in proportion to the value."""
        return (values + self.log.shift).clip(min=1e-300) if self.log else np.ones(len(values))

    def row_answerer(self) -> RowAnswerer | None:
        if self.log:
            return None
        floor, ceiling = self.bounds
        return lambda decisions: {"value": decisions[0]} if floor <= decisions[0] <= ceiling else None

    def doubts(self, answers: Answers) -> Flags | None:
        return None if self.floor is None or self.is_bounded else answers["value"] < 0

    def doubt_notice(self, count: int, first_location: str) -> Notice:
        which = (
            f"{counted(count, 'value')} below 0, the first for {first_location}"
            if first_location
            else "a value below 0"
        )
        message = f"The model gave {which}, though no training target was negative. Train it again, and it never will."
        return Warnings.negative_value(message)

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        """The contributions to the score, stretched so that they add up to the value."""
        before, contributions, *_ = super().explain(machine, X, decisions, average)
        if not self.is_bounded:
            return Attribution(before, contributions)
        after = decisions[:, 0]
        after = np.where(np.isclose(after, before, rtol=1e-10, atol=0), before + 1e-10 * np.abs(before) + 1e-300, after)
        base = self.values_of(before)
        return Attribution(base, contributions * ((self.values_of(after) - base) / (after - before))[:, None])

    # Reporting

    def results(self, answers: Answers, y: Targets) -> Results:
        results = {"truth": y, "value": answers["value"]}
        if "interval" in answers:
            results["is_covered"] = (answers["interval"][:, 0] <= y) & (y <= answers["interval"][:, 1])
        return results

    def totals(self, results: Results) -> Floats:
        return regression_totals(self, results)

    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float:
        errors = results["value"] - results["truth"]
        if metric == "pinball":
            return float(np.average(pinball_losses(errors, self.quantile or 0.5), weights=weights))
        if metric == "mae":
            return float(np.average(np.abs(errors), weights=weights))
        return float(np.average(errors**2, weights=weights) ** 0.5)

    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured:
        return regression_report(self, tally, unknown_labels, groups)

    def steadier_metric(self, sides: list[Results]) -> str | None:
        return None if self.quantile else "mae"  # a few large errors sway the RMSE

    def skill(self, report: Measured) -> tuple[float, float] | None:
        """An error that all rows share does not count: a column that creeps has that effect."""
        assert isinstance(report, RegressionScores)
        found = super().skill(report)
        actual, predicted = np.array([(row.actual, row.predicted) for row in report.residuals]).reshape(-1, 2).T
        if found is None or len(actual) < 2 or not actual.std():
            return found
        return max(found[0], 1 - float((predicted - actual).std() / actual.std())), found[1]

    def is_beyond_chance(self, report: Measured) -> bool:
        assert isinstance(report, RegressionScores)
        actual, predicted = np.array([(row.actual, row.predicted) for row in report.residuals]).reshape(-1, 2).T
        if report.total < 20 or (report.r2 or 0.0) > 4 / report.total:
            return True
        if not (actual.std() and predicted.std()):
            return False
        # On a long tail, or on later rows, a model may follow the target and still have a low R².
        return bool(
            np.corrcoef(actual.argsort().argsort(), predicted.argsort().argsort())[0, 1] > 2 / math.sqrt(len(actual))
        )

    def label_changes(self, before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
        return mean_changes(self, before, now, y, all_y)
