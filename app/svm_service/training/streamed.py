"""One linear machine on every row of a large table. It is tuned and calibrated on the sample, and solved in passes."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from svm_service.dataset.dataset import Dataset
from svm_service.limits import TableLimits
from svm_service.model.model import Model
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Floats, Ints, moments
from svm_service.svm.band import STRATA, Band, Guess
from svm_service.svm.certificate import Progress
from svm_service.svm.kernels import KERNELS
from svm_service.svm.machine import LinearMachine
from svm_service.svm.problem import Problems, balanced_costs
from svm_service.svm.solvers import streamed
from svm_service.svm.threads import one_blas_thread
from svm_service.training.budget import Budget
from svm_service.training.large_table import LargeTable
from svm_service.training.memory import term_count
from svm_service.training.method import Fitted
from svm_service.training.passes.tasks import problems_of

_LEAST_ROWS_PER_TERM = 25  # in a stratum. With fewer to go round, the problems take turns.
_LEAST_ROWS = 500
_LEAST_OF_A_TASK = 8
_MOST_OF_A_PROBLEM = 600_000  # more would make a step slower, and no better
_SHARE_BY_SIZE = 0.2  # for the rows that a new guess brings near the margin
_LEAST_PASSES = 4
_MAX_SQUARED_TERMS = 3000  # squared loss adds up a square matrix of them
_MAX_BAND_ROWS = 2_400_000
_COPIES_OF_A_BAND = 5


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


def why_not_streamed(
    options: TrainOptions, limits: TableLimits, data: Dataset | None = None, seconds_a_pass: float = 0.0
) -> str | None:
    """What keeps a fit from reading every row in passes, as the subject of a sentence."""
    if options.auto:
        return "auto=true"
    if options.kernel != "linear" or options.solver not in ("auto", "newton"):
        return f"kernel={options.kernel}" if options.kernel != "linear" else f"solver={options.solver}"
    if (task := data.task.name if data else options.task) in ("anomaly", "multilabel"):
        return f"task={task}"
    if any(kind.is_sparse for kind in data.features.values()) if data else options.text not in (None, "", "auto"):
        return "a column of text"
    if options.budget and options.budget < _LEAST_PASSES * seconds_a_pass:
        return "so short a `budget`"
    if (
        data
        and options.loss == "squared"
        and term_count(data, options.max_levels or limits.max_levels) > _MAX_SQUARED_TERMS
    ):
        return f"loss=squared with over {_MAX_SQUARED_TERMS:,} terms"
    return None


@dataclass
class StreamedFit:
    table: LargeTable
    options: TrainOptions
    budget: Budget
    room: float  # in bytes

    def solve(self, fitted: Fitted, model: Model, progress: Progress) -> Fitted:
        """`fitted` is of the sample, and `model` is made from it. The result has the whole table's machine."""
        started = time.perf_counter()
        sample = fitted.sample
        task = fitted.candidate.task
        model = replace(model, task=task)
        arrays: dict[str, Floats] = {}
        if getattr(task, "class_weight", None) == "balanced":
            totals = reduce(add, self.table.read(model, lambda _: progress(0.0), {}, kind="count"))
            arrays["class_costs"] = balanced_costs(np.arange(len(totals)), len(totals), totals)
        C = fitted.candidate.C
        weights = np.full(len(sample.y), self.table.rows / len(self.table.drawn.ids))
        weights *= 1 if sample.weights is None else sample.weights
        problems = problems_of(task, sample.y, weights, C, arrays.get("class_costs"))
        tolerance = self.options.tolerance or KERNELS["linear"].tolerance
        done = 0.0

        def note(fraction: float) -> None:
            nonlocal done
            progress(done := max(done, fraction))

        def read(own: dict[str, Floats], **fields: Any) -> Iterator[Any]:
            return self.table.read(
                model, lambda share: progress(done + 0.3 * share * (1 - done)), arrays | own, C=C, **fields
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
        fit = replace(
            fitted.fit,
            machine=LinearMachine(np.ascontiguousarray(planes[:, :-1]), planes[:, -1].copy()),
            solver="streamed",
            objective=sum(outcome.objective for outcome in outcomes),
            gap=gap,
            converged=gap <= tolerance,
            iterations=sum(outcome.passes for outcome in outcomes),
            margin=2 / norm if norm > 0 else math.inf,
            seconds=time.perf_counter() - started,
            support_count=self.table.used_rows if problems.is_squared else sum(own.support for own in outcomes),
        )
        return replace(fitted, fit=fit, streamed_rows=self.table.used_rows)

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
        affordable = 2 * self.room / (_COPIES_OF_A_BAND * 8 * (filled + 12))
        quotas = Quotas(int(min(affordable, _MAX_BAND_ROWS)), X.shape[1], self.table.task_shares)

        def scan(guesses: dict[int, Guess]) -> Iterator[Band]:
            outputs = list(guesses)
            weights, rules, moved = map(np.array, zip(*guesses.values(), strict=True))
            own = {
                "weights": weights,
                "rules": rules,
                "moved": moved,
                "rarities": rarities,
                "quotas": quotas.of(outputs),
            }
            by_output = list(zip(*read(own, kind="band", outputs=outputs), strict=True))
            for output in outputs:
                parts = by_output.pop(0)  # so that its rows are freed once it is solved
                quotas.follow(output, np.array([part["sums"][:, -2] if part else np.zeros(STRATA) for part in parts]))
                yield Band.joined([Band(**part) for part in parts if part])

        return streamed.solve(X, problems, scan, tolerance, quotas.at_once, progress, self._has_time)

    def _least_squares(self, count: int, width: int, read: Callable[..., Iterator[Any]]) -> list[streamed.Outcome]:
        at_once = max(1, int(self.room / (_COPIES_OF_A_BAND * 8 * (width + 2) ** 2)))
        turns = (list(range(at, min(at + at_once, count))) for at in range(0, count, at_once))
        sums = (reduce(add, read({}, kind="products", outputs=turn)) for turn in turns)
        return [streamed.solve_squared(own) for of_turn in sums for own in of_turn]
