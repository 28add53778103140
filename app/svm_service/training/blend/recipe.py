"""A blend's parts, with each one's C and share, chosen by their scores on rows that they did not see."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from svm_service.svm.arrays import Floats
from svm_service.svm.blend import Blend
from svm_service.svm.certificate import Progress, no_progress
from svm_service.svm.fit import Fit
from svm_service.svm.machine import Machine
from svm_service.svm.threads import one_blas_thread
from svm_service.tasks.metrics import JackknifeScore, jackknife
from svm_service.tasks.regression.task import Regression
from svm_service.tasks.task import Task
from svm_service.training.blend.coordinates import HOLDING_PARTS
from svm_service.training.blend.parts import GRIDS, FittedParts, PartFit, PartFitter
from svm_service.training.blend.quantile import MIN_ROWS, QuantileFit, fit_quantile
from svm_service.training.budget import OutOfTimeError
from svm_service.training.folds import OutOfFold, block_of
from svm_service.training.sample import Sample

_PRIOR_SHARE = 0.15  # for the two parts that are usually best, as two classes tell little of which ones are
_MORE_STEPS = 3  # than in the folds, for a learned kernel that has the whole share
_CLEARLY_LESS = 0.98
_FAR_LESS = 0.9
_MIN_SHARE = 0.06  # a part with less is not worth its time


class FoldScores(NamedTuple):
    """A blend's scores on the folds' test rows: rows x outputs, in the solvers' units."""

    sample: Sample
    scores: Floats

    def for_task(self, task: Task) -> OutOfFold:
        return OutOfFold.of_scores(task, self.scores, self.sample)


@dataclass(frozen=True)
class Recipe:
    task: Task  # as it is served, before calibration
    fitter: PartFitter
    out_of_fold: FoldScores  # with the shift
    places: dict[str, int]  # of each part's C in its grid
    shares: dict[str, float]  # of the parts that are kept
    carries_trend: bool = False  # whether the linear trend is added to the parts that hold a date
    shift: float = 0.0  # added to every score

    def fit(self, sample: Sample, progress: Progress) -> "BlendFit":
        # The linear part gives the coordinates, even if it has no share.
        grids = {name: GRIDS[name][self.places[name] :][:1] for name in ["linear", *self.shares]}
        sizes = self.fitter.sizes
        steps = round(sizes.steps * (1 + _MORE_STEPS * self.shares.get("learned", 0.0)))
        fitter = replace(self.fitter, sizes=replace(sizes, steps=steps), keeps_coordinates=self.quantile is not None)
        fitted = fitter.fit(sample, grids, None, progress, progress)
        if fitted.paths.keys() != grids.keys():
            raise OutOfTimeError
        return self.blended(fitted, dict.fromkeys(grids, 0), lambda _: progress(1.0))

    def score(self) -> JackknifeScore:
        """Its metric on the folds, once calibrated."""
        sample, scores = self.out_of_fold
        task = self.out_of_fold.for_task(self.task).calibrate(self.task)
        results = task.results_of(block_of(task, scores), sample.y)
        return jackknife(task, task.metric, results, sample.weights, sample.splitter.groups)

    @property
    def quantile(self) -> float | None:
        task = self.task
        return task.quantile if isinstance(task, Regression) else None

    def _with_quantile(self, fitted: FittedParts, progress: Progress) -> tuple[QuantileFit | None, FoldScores]:
        """With too few rows it is None, and calibration shifts the mean instead."""
        out_of_fold = self.out_of_fold
        if self.quantile is None:
            return None, out_of_fold
        _, common, places = np.intersect1d(out_of_fold.sample.rows, fitted.rows, return_indices=True)
        if len(common) < MIN_ROWS:
            return None, out_of_fold
        sample = out_of_fold.sample.take(common)
        Z = np.empty((len(common), 0)) if fitted.coordinates is None else fitted.coordinates[places]
        signs = fitted.signs[: Z.shape[1]]
        with one_blas_thread():
            on_top, scores = fit_quantile(
                self.fitter, self.quantile, sample, out_of_fold.scores[common], Z, signs, progress
            )
        return on_top, FoldScores(sample, scores)

    def blended(self, fitted: FittedParts, places: dict[str, int], progress: Progress = no_progress) -> "BlendFit":
        chosen = {name: fitted.paths[name][: places[name] + 1][-1] for name in ["linear", *self.shares]}
        parts = {name: chosen[name] for name in self.shares}
        linear = chosen["linear"].fit.machine.rescaled(self.shares.get("linear", 0.0), self.shift)
        others = [part.fit.machine.rescaled(self.shares[name], 0.0) for name, part in parts.items() if name != "linear"]
        if self.carries_trend and fitted.trend and (held := sum(self.shares.get(name, 0.0) for name in HOLDING_PARTS)):
            others.append(fitted.trend.rescaled(held, 0.0))
        on_top, out_of_fold = self._with_quantile(fitted, progress)
        shared = {name: (self.shares[name], part) for name, part in parts.items()}
        if on_top:
            slope = float(on_top.line.weights[0, 0])
            linear = linear.rescaled(slope, float(on_top.line.bias[0]))
            others = [*(machine.rescaled(slope, 0.0) for machine in others), *on_top.machines]
            parts |= on_top.parts
        fits = [part.fit for part in parts.values()]
        machine: Machine = Blend(linear, fitted.projection, others) if others else linear  # type: ignore[arg-type]
        return BlendFit(
            machine=machine,
            solver="blend" if others else fits[0].solver,
            objective=sum(fit.objective for fit in fits),
            gap=max(fit.gap for fit in fits),
            converged=all(fit.converged for fit in fits),
            iterations=sum(fit.iterations for fit in fits),
            margin=math.inf if others else fits[0].margin,
            support=np.arange(max(part.rows for part in parts.values())),  # with squared loss, every row is one
            seconds=sum(fit.seconds for fit in fits),
            solutions=[],
            recipe=self,
            out_of_fold=out_of_fold,
            parts=shared,
            quantile_parts=on_top.parts if on_top else {},
        )


@dataclass(frozen=True, kw_only=True)
class BlendFit(Fit):
    recipe: Recipe
    parts: dict[str, tuple[float, PartFit]]  # each with its share
    quantile_parts: dict[str, PartFit]
    out_of_fold: FoldScores  # what calibrates it


def choose(task: Task, fitter: PartFitter, folds: list[FittedParts], tested: Sample, calibrating: int) -> Recipe:
    """`task` is the one to be served. `tested` has the folds' test rows in order, and the first so many calibrate."""
    judge = fitter.judge(tested)
    scores = {}
    for name in GRIDS:
        if name in folds[0].paths:
            paths = [fold.paths[name] for fold in folds]
            # As far as half of the folds went. One that ended sooner counts with its last fit.
            length = sorted(map(len, paths))[len(paths) // 2]
            scores[name] = [np.concatenate([path[: k + 1][-1].scores for path in paths]) for k in range(length)]

    trend = np.concatenate(
        [0 * fold.paths["linear"][0].scores if fold.trend_scores is None else fold.trend_scores for fold in folds]
    )

    def scores_at(places: dict[str, int], carries_trend: bool = True) -> Floats:
        added = trend * carries_trend
        return np.array([scores[name][place] + added * (name in HOLDING_PARTS) for name, place in places.items()])

    places = {name: int(np.argmin([judge.loss(at_C[None]) for at_C in path])) for name, path in scores.items()}
    # Averaging removes some noise, so a part may do better in the blend one step further along its grid.
    for name in ("leaves", "deep_leaves", "timeless_leaves", "additive"):
        if places.get(name, math.inf) + 1 < len(scores.get(name, ())):
            places = min(places, places | {name: places[name] + 1}, key=lambda tried: judge.loss(scores_at(tried)))
    # Trees that see the time can err far more on later rows than the folds show, so they must be clearly needed.
    if "timeless_leaves" in places and calibrating == len(tested.y):
        safer = {name: place for name, place in places.items() if name not in ("leaves", "deep_leaves")}
        places = places if judge.loss(scores_at(places)) < _FAR_LESS * judge.loss(scores_at(safer)) else safer
    # Only folds in time order can speak against the trend, and they must do so clearly.
    carries_trend = judge.loss(scores_at(places, False)) > _CLEARLY_LESS * judge.loss(scores_at(places))
    chosen = scores_at(places, carries_trend)
    shares = judge.shares(chosen)
    if judge.has_two_classes:
        shares += _PRIOR_SHARE * np.isin(list(places), ("learned", "leaves"))
    shares[shares < _MIN_SHARE] = 0.0
    shares /= shares.sum()
    kept = {name: float(share) for name, share in zip(places, shares, strict=True) if share}
    in_order, at_random = np.split(np.arange(len(tested.y)), [calibrating])
    sums = np.tensordot(shares, chosen, 1)
    if tested.splitter.times is not None:
        # How a later period drifted says little of the next. So the bias is found without each fold's drift.
        ends = np.cumsum([len(fold.paths["linear"][0].scores) for fold in folds])[:-1]
        level = np.concatenate([errors * 0 + errors.mean(axis=0) for errors in np.split(judge.targets - sums, ends)])
        rows = at_random if len(at_random) else in_order
        task = task.corrected(FoldScores(tested.take(rows), (sums + level)[rows]).for_task(task).calibration_rows())
    tested = tested.take(in_order)
    blended = FoldScores(tested, sums[in_order])
    shift = -blended.for_task(task).calibrate(task).even_score() if judge.has_two_classes else 0.0
    return Recipe(task, fitter, FoldScores(tested, blended.scores + shift), places, kept, carries_trend, shift)
