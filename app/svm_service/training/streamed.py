"""The rows of a table that is too large for memory.

A sample stands for them. A linear machine is only tuned and calibrated on it, and then solved on all rows, in passes.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from svm_service.errors.warnings import Warnings
from svm_service.features.encoder import Encoder
from svm_service.features.number import Number
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.svm.arrays import Floats, Ints, moments, rows_with_nan
from svm_service.svm.band import STRATA, Band, Guess
from svm_service.svm.certificate import Progress
from svm_service.svm.fit import Fit
from svm_service.svm.kernels import KERNELS
from svm_service.svm.machine import LinearMachine
from svm_service.svm.problem import Problems, balanced_costs
from svm_service.svm.solvers import streamed
from svm_service.svm.threads import one_blas_thread
from svm_service.tasks.regression.task import Regression
from svm_service.tasks.task import Task
from svm_service.training.assembly import model_of
from svm_service.training.budget import Budget
from svm_service.training.folds import OutOfFold
from svm_service.training.passes.tasks import problems_of
from svm_service.training.plan import Plan
from svm_service.training.rows import Fitted, Learner, TrainingRows
from svm_service.training.sample import Sample

_LEAST_ROWS_PER_TERM = 25  # in a stratum. With fewer to go round, the problems take turns.
_LEAST_ROWS = 500
_LEAST_OF_A_TASK = 8
_MOST_OF_A_PROBLEM = 600_000  # more would make a step slower, and no better
_SHARE_BY_SIZE = 0.2  # for the rows that a new guess brings near the margin
_MAX_BAND_ROWS = 2_400_000
_COPIES_OF_A_BAND = 5
_ROWS_PER_TERM_TO_FORGET = 200  # with so many, a linear fit scores its own rows as it does new ones


class Quotas:
    """A task's quota follows its multipliers in the last pass, since in a sorted table few tasks have a pair's rows."""

    def __init__(self, rows: int, terms: int, task_shares: Floats) -> None:
        least = max(_LEAST_ROWS, _LEAST_ROWS_PER_TERM * terms, _LEAST_OF_A_TASK * len(task_shares))
        self.at_once = max(1, rows // (STRATA * least))  # problems in a pass
        self._rows = rows
        self._by_size = np.repeat(task_shares[:, None], STRATA, axis=1)
        self._shares: dict[int, Floats] = {}

    def of(self, problems: list[int]) -> Ints:
        """The rows to keep, by task, problem and stratum."""
        each = min(self._rows / len(problems), _MOST_OF_A_PROBLEM) / STRATA
        shares = np.stack([self._shares.get(problem, self._by_size) for problem in problems], axis=1)
        return np.maximum(each * shares, _LEAST_OF_A_TASK).astype(np.intp)

    def follow(self, problem: int, multipliers: Floats) -> None:
        """`multipliers` has their sums by task and stratum."""
        totals = multipliers.sum(axis=0)
        found = np.divide(multipliers, totals, out=self._by_size.copy(), where=totals > 0)
        self._shares[problem] = _SHARE_BY_SIZE * self._by_size + (1 - _SHARE_BY_SIZE) * found


class SampledRows(TrainingRows):
    def __init__(self, plan: Plan, budget: Budget) -> None:
        assert plan.large is not None
        self.table = plan.large
        super().__init__(plan, budget)

    def places_in_table(self, rows: Ints) -> Ints:
        return self.table.drawn.rows[rows]

    def notices(self, skipped: int) -> list[Notice]:
        sampled = Warnings.sampled(
            f"The table's {self.table.rows:,} rows are more than memory holds (SVM_FIT_MEMORY_MB), and "
            f"{self.plan.why_sampled} rules out a fit in passes. So it was trained and scored on a random sample of "
            f"{len(self.table.drawn.ids):,}. A plain linear fit reads every row, and may do better on rare classes "
            "and categories."
        )
        return [*self.plan.data.notices, *self.plan.split.notices, sampled, *self._input_notices()]

    def _input_notices(self) -> list[Notice]:
        lead = f"In a sample of {len(self.table.drawn.ids):,} of the {self.table.rows:,} rows: "
        return [
            notice.model_copy(update={"message": lead + notice.message}) for notice in self.input_warnings.notices()
        ]


class StreamedRows(SampledRows):
    def __init__(self, plan: Plan, budget: Budget) -> None:
        super().__init__(plan, budget)
        self.rows_each = self.table.rows / plan.data.loaded.rows

    def _served_encoder(self, rows: Ints) -> Encoder:
        """The sample's means and deviations give way to those of all training rows, where the survey knows them."""
        encoder = self._fit_encoder(rows)
        features = list(encoder.features)
        for place, feature in enumerate(features if self.plan.options.scale == "standard" else ()):
            if type(feature) is Number and (found := self.table.moments(feature.name)):
                features[place] = feature.model_copy(update={"centre": found[0], "spread": found[1]})
        return Encoder(features, encoder.missing)

    def term_moments(self, task: Task) -> tuple[Floats, Floats]:
        means, variances = super().term_moments(task)
        encoder = self.sample.encoder
        for feature, term in zip(encoder.features, encoder.starts, strict=True):
            if type(feature) is Number and (found := self.table.moments(feature.name)):
                means[term] = (found[0] - feature.centre) / feature.spread
                variances[term] = (found[1] / feature.spread) ** 2
        return means, variances

    def task_for(self, sample: Sample) -> Task:
        task = super().task_for(sample)
        data = self.plan.data
        if isinstance(task, Regression) and data.target and not (task.body or rows_with_nan(data.y).any()):
            mean, deviation = self.table.moments(data.target.name) or (task.mean, task.deviation)
            return task.model_copy(update={"mean": mean, "deviation": deviation})
        return task

    @property
    def refit_rows(self) -> int:
        return 0

    def fit(self, learner: Learner) -> Fitted:
        return self._in_passes(learner.fit(self), learner.stages.begin("streaming"))

    def refit(self, learner: Learner, first: Fitted) -> tuple[TrainingRows, Fitted] | None:
        if self.budget.left <= 3 * self.table.seconds_a_pass:
            return None
        self.table.train_on_all()
        return self, self._in_passes(first, learner.stages.begin("refitting"))

    def held_out_totals(self, model: Model, progress: Progress) -> tuple[Floats, int] | None:
        return self.table.totals_of(model, progress) if len(self.plan.split.test) else None

    def notices(self, skipped: int) -> list[Notice]:
        on_reading = [notice for notice in self.plan.data.notices if notice.code != Warnings.rows_skipped.name]
        return on_reading + self._input_notices() + self.table.notices(skipped)

    def _in_passes(self, first: Fitted, progress: Progress) -> Fitted:
        """From a fit of the sample to one of the whole table."""
        sample = self.sample
        fit = self._solve(replace(first, sample=sample), progress)
        count = self.table.used_rows
        out_of_fold = first.out_of_fold
        if out_of_fold is not None and count >= _ROWS_PER_TERM_TO_FORGET * sample.X.shape[1]:
            # The sample's machine may score quite otherwise, and so long a fit has learned no row by heart.
            some = sample.take(np.flatnonzero(np.isin(sample.rows, out_of_fold.rows)))
            out_of_fold = OutOfFold.of_fit(first.candidate.task, fit, some)
        return replace(self.fitted(sample, first.candidate, fit, out_of_fold), streamed_rows=count)

    def _solve(self, fitted: Fitted, progress: Progress) -> Fit:
        started = time.perf_counter()
        sample = fitted.sample
        task = fitted.candidate.task
        model = model_of(self, fitted, task)
        arrays: dict[str, Floats] = {}
        if getattr(task, "class_weight", None) == "balanced":
            totals = reduce(add, self.table.read(model, lambda _: progress(0.0), {}, kind="count"))
            arrays["class_costs"] = balanced_costs(np.arange(len(totals)), len(totals), totals)
        C = fitted.candidate.C
        weights = np.full(len(sample.y), self.table.rows / len(self.table.drawn.ids))
        weights *= 1 if sample.weights is None else sample.weights
        problems = problems_of(task, sample.y, weights, C, arrays.get("class_costs"))
        tolerance = self.plan.options.tolerance or KERNELS["linear"].tolerance
        done = 0.0

        def note(fraction: float) -> None:
            nonlocal done
            progress(done := max(done, fraction))

        def read(further: dict[str, Floats], **fields: Any) -> Iterator[Any]:
            return self.table.read(
                model, lambda share: progress(done + 0.3 * share * (1 - done)), arrays | further, C=C, **fields
            )

        with one_blas_thread(), np.errstate(all="ignore"):
            if problems.is_squared:
                outcomes = self._least_squares(problems.count, sample.X.shape[1], read)
            else:
                outcomes = self._hinge(fitted, problems, tolerance, read, note)
        planes = np.array([outcome.weights for outcome in outcomes])
        gap = max(outcome.gap for outcome in outcomes)
        if gap > tolerance and not self._has_time():
            self.budget.cuts.append(f"the solver stopped after {self.table.passes} passes over the table")
        norm = float(np.linalg.norm(planes[:, :-1], axis=1).max())
        return replace(
            fitted.fit,
            machine=LinearMachine(np.ascontiguousarray(planes[:, :-1]), planes[:, -1].copy()),
            solver="streamed",
            objective=sum(outcome.objective for outcome in outcomes),
            gap=gap,
            converged=gap <= tolerance,
            iterations=sum(outcome.passes for outcome in outcomes),
            margin=2 / norm if norm > 0 else math.inf,
            seconds=time.perf_counter() - started,
            support_count=self.table.used_rows if problems.is_squared else sum(outcome.support for outcome in outcomes),
        )

    def _has_time(self) -> bool:
        """For one more pass, and then the one that scores."""
        return self.budget.left > 2 * self.table.seconds_a_pass

    def _hinge(
        self,
        fitted: Fitted,
        problems: Problems,
        tolerance: float,
        read: Callable[..., Iterator[Any]],
        progress: Progress,
    ) -> list[streamed.Outcome]:
        X = fitted.sample.X
        means, variances = moments(X)
        rarities = 1 / (means**2 + variances + 1 / X.shape[0])
        filled = 1.5 * X.nnz / X.shape[0] if hasattr(X, "nnz") else X.shape[1]
        # Half the strata are for rows on the margin, and only a flat fit fills those.
        affordable = 2 * self.table.room / (_COPIES_OF_A_BAND * 8 * (filled + 12))
        quotas = Quotas(int(min(affordable, _MAX_BAND_ROWS)), X.shape[1], self.table.task_shares)

        def scan(guesses: dict[int, Guess]) -> Iterator[Band]:
            outputs = list(guesses)
            weights, rules, moved = map(np.array, zip(*guesses.values(), strict=True))
            further = {
                "weights": weights,
                "rules": rules,
                "moved": moved,
                "rarities": rarities,
                "quotas": quotas.of(outputs),
            }
            by_output = list(zip(*read(further, kind="band", outputs=outputs), strict=True))
            for output in outputs:
                parts = by_output.pop(0)  # so that its rows are freed once it is solved
                quotas.follow(output, np.array([part["sums"][:, -2] if part else np.zeros(STRATA) for part in parts]))
                yield Band.joined([Band(**part) for part in parts if part])

        return streamed.solve(X, problems, scan, tolerance, quotas.at_once, progress, self._has_time)

    def _least_squares(self, count: int, width: int, read: Callable[..., Iterator[Any]]) -> list[streamed.Outcome]:
        at_once = max(1, int(self.table.room / (_COPIES_OF_A_BAND * 8 * (width + 2) ** 2)))
        turns = (list(range(at, min(at + at_once, count))) for at in range(0, count, at_once))
        sums = (reduce(add, read({}, kind="products", outputs=turn)) for turn in turns)
        return [streamed.solve_squared(products) for of_turn in sums for products in of_turn]
