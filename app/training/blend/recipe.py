"""A blend's parts, with each one's C and share, chosen by their squared errors on rows that they did not see."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from app.arrays import Floats
from app.svm.blend import Blend
from app.svm.certificate import Progress
from app.svm.fit import Fit
from app.svm.machine import Machine
from app.training.blend.parts import C_GRIDS, FittedParts, PartFit, PartFitter
from app.training.budget import OutOfTimeError
from app.training.sample import Sample

_RESAMPLES = 100
_MIN_SHARE = 0.04  # a part with less is not worth its time


@dataclass(frozen=True)
class Recipe:
    fitter: PartFitter
    places: dict[str, int]  # of each part's C in its grid
    shares: dict[str, float]  # of the parts that are kept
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


def choose(fitter: PartFitter, folds: list[FittedParts], costs: Floats) -> tuple[Recipe, Floats]:
    """The recipe, and its errors on the folds' test rows. `costs` are those rows' weights."""
    errors = {}
    for name in C_GRIDS:
        if name in folds[0].paths:
            tried = zip(*(fold.paths[name] for fold in folds), strict=False)
            errors[name] = [np.concatenate([part.errors for part in same_C]) for same_C in tried]

    def products(places: dict[str, int]) -> Floats:
        """Rows x parts x parts. With the shares on both sides, it gives the blend's squared errors."""
        chosen = np.array([errors[name][place] for name, place in places.items()])
        return np.asarray(np.einsum("pik,qik->ipq", chosen, chosen) * costs[:, None, None])

    def loss(places: dict[str, int]) -> float:
        total = products(places).sum(axis=0)
        shares = _best_shares(total)
        return float(shares @ total @ shares)

    places = {name: min(range(len(own)), key=lambda place: loss({name: place})) for name, own in errors.items()}
    # Averaging removes some noise, so a part may do better in the blend with a larger C than it does alone.
    for name in ("leaves", "additive"):
        if places.get(name, math.inf) + 1 < len(errors.get(name, ())):
            places = min(places, places | {name: places[name] + 1}, key=loss)
    # The best shares for these very rows are partly luck. Their mean over resamples of the rows is steadier.
    resampled = np.tensordot(np.random.default_rng(0).exponential(size=(_RESAMPLES, len(costs))), products(places), 1)
    shares = np.mean(list(map(_best_shares, resampled)), axis=0)
    shares[shares < _MIN_SHARE] = 0.0
    kept = {name: float(share / shares.sum()) for name, share in zip(places, shares, strict=True) if share}
    return Recipe(fitter, places, kept), np.sum(
        [share * errors[name][places[name]] for name, share in kept.items()], axis=0
    )


def _best_shares(products: Floats) -> Floats:
    """The shares, none negative and 1 in all, that minimise shares @ products @ shares."""
    count = len(products)
    root = np.linalg.cholesky(
        products / (products.diagonal().min() + 1e-300 + 1e-9 * products.max()) + 1e-6 * np.eye(count)
    ).T
    shares = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
    return np.asarray(shares / shares.sum())
