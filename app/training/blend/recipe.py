"""A blend's parts, with each one's C and share, chosen by their scores on rows that they did not see."""

import math
from dataclasses import dataclass

import numpy as np

from app.arrays import Floats
from app.svm.blend import Blend
from app.svm.certificate import Progress
from app.svm.fit import Fit
from app.svm.machine import Machine
from app.training.blend.parts import C_GRIDS, FittedParts, PartFit, PartFitter
from app.training.blend.shares import Judge
from app.training.blend.trend import HOLDING_PARTS
from app.training.budget import OutOfTimeError
from app.training.sample import Sample

_PRIOR_SHARE = 0.15  # for the two parts that are usually best, as two classes tell little of which ones are
_CLEARLY_LESS = 0.98
_MIN_SHARE = 0.04  # a part with less is not worth its time


@dataclass(frozen=True)
class Recipe:
    fitter: PartFitter
    places: dict[str, int]  # of each part's C in its grid
    shares: dict[str, float]  # of the parts that are kept
    carries_trend: bool = False  # whether the linear trend is added to the parts that hold a date
    shift: float = 0.0  # added to every score

    def fit(self, sample: Sample, progress: Progress) -> "BlendFit":
        # The linear part gives the coordinates, even if it has no share.
        grids = {name: C_GRIDS[name][self.places[name] :][:1] for name in ["linear", *self.shares]}
        fitted = self.fitter.fit(sample, grids, None, progress, progress)
        if fitted.paths.keys() != grids.keys():
            raise OutOfTimeError
        return self.blended(fitted, dict.fromkeys(grids, 0))

    def blended(self, fitted: FittedParts, places: dict[str, int]) -> "BlendFit":
        parts = {name: fitted.paths[name][places[name]] for name in self.shares}
        linear = fitted.paths["linear"][places["linear"]].fit.machine.rescaled(
            self.shares.get("linear", 0.0), self.shift
        )
        others = [part.fit.machine.rescaled(self.shares[name], 0.0) for name, part in parts.items() if name != "linear"]
        if self.carries_trend and fitted.trend and (held := sum(self.shares.get(name, 0.0) for name in HOLDING_PARTS)):
            others.append(fitted.trend.rescaled(held, 0.0))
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
            parts={name: (self.shares[name], part) for name, part in parts.items()},
        )


@dataclass(frozen=True, kw_only=True)
class BlendFit(Fit):
    recipe: Recipe
    parts: dict[str, tuple[float, PartFit]]  # each with its share


def choose(fitter: PartFitter, folds: list[FittedParts], judge: Judge) -> tuple[Recipe, Floats]:
    """The recipe, and its scores for the folds' test rows, which `judge` has."""
    scores = {}
    for name in C_GRIDS:
        if name in folds[0].paths:
            tried = zip(*(fold.paths[name] for fold in folds), strict=False)
            scores[name] = [np.concatenate([part.scores for part in same_C]) for same_C in tried]

    trend = np.concatenate(
        [0 * fold.paths["linear"][0].scores if fold.trend_scores is None else fold.trend_scores for fold in folds]
    )

    def scores_at(places: dict[str, int], carries_trend: bool = True) -> Floats:
        added = trend * carries_trend
        return np.array([scores[name][place] + added * (name in HOLDING_PARTS) for name, place in places.items()])

    places = {name: int(np.argmin([judge.loss(at_C[None]) for at_C in own])) for name, own in scores.items()}
    # Averaging removes some noise, so a part may do better in the blend with a larger C than it does alone.
    for name in ("leaves", "additive"):
        if places.get(name, math.inf) + 1 < len(scores.get(name, ())):
            places = min(places, places | {name: places[name] + 1}, key=lambda tried: judge.loss(scores_at(tried)))
    # Only folds in time order can speak against the trend, and they must do so clearly.
    carries_trend = judge.loss(scores_at(places, False)) > _CLEARLY_LESS * judge.loss(scores_at(places))
    chosen = scores_at(places, carries_trend)
    shares = judge.shares(chosen)
    if judge.has_two_classes:
        shares += _PRIOR_SHARE * np.isin(list(places), ("learned", "leaves"))
    shares[shares < _MIN_SHARE] = 0.0
    shares /= shares.sum()
    kept = {name: float(share) for name, share in zip(places, shares, strict=True) if share}
    return Recipe(fitter, places, kept, carries_trend), np.tensordot(shares, chosen, 1)
