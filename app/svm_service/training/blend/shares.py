"""How much each part of a blend should count, by its scores on rows that it did not see."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit

from svm_service.svm.arrays import Floats

_RESAMPLES = 30
_RIDGE = 0.01  # keeps the log loss of separable rows bounded


@dataclass(frozen=True)
class Judge:
    """Its methods take scores as parts x rows x outputs."""

    targets: Floats  # rows x outputs
    costs: Floats
    has_two_classes: bool

    def loss(self, scores: Floats) -> float:
        """That of the best blend."""
        return self._best(scores)[1]

    def shares(self, scores: Floats) -> Floats:
        """The best shares for these very rows are partly luck. Their mean over resamples of the rows is steadier."""
        random = np.random.default_rng(0)
        resamples = (
            replace(self, costs=self.costs * random.exponential(size=len(self.costs))) for _ in range(_RESAMPLES)
        )
        return np.asarray(np.mean([judge._best(scores)[0] for judge in resamples], axis=0))

    def _best(self, scores: Floats) -> tuple[Floats, float]:
        """The shares, none negative and 1 in all, and their loss."""
        return self._by_log_loss(scores[..., 0]) if self.has_two_classes else self._by_squared_errors(scores)

    def _by_squared_errors(self, scores: Floats) -> tuple[Floats, float]:
        count = len(scores)
        errors = ((scores - self.targets) * np.sqrt(self.costs)[:, None]).reshape(count, -1)
        products = errors @ errors.T
        unit = products.diagonal().min() + 1e-9 * products.max() + 1e-300
        root = np.linalg.cholesky(products / unit + 1e-6 * np.eye(count)).T
        shares = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
        shares /= shares.sum()
        return shares, float(shares @ products @ shares)

    def _by_log_loss(self, scores: Floats) -> tuple[Floats, float]:
        """It ignores the scores' offset and scale, as calibration will. Squared errors would favour timid parts."""
        margins = np.vstack([np.ones(scores.shape[1]), scores]) * self.targets[:, 0]

        def loss(weights: Floats) -> tuple[float, Floats]:
            sums = weights @ margins
            value = self.costs @ np.logaddexp(0, -sums) + _RIDGE * weights @ weights / 2
            return value, _RIDGE * weights - margins @ (self.costs * expit(-sums))

        bounds = [(None, None), *[(1e-6, None)] * len(scores)]
        best = minimize(loss, np.ones(len(margins)), jac=True, bounds=bounds, options={"ftol": 1e-6})
        return best.x[1:] / best.x[1:].sum(), float(best.fun)
