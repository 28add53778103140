"""Sure answers: those of familiar rows whose confidence is above a cut, which out-of-fold rows choose."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from svm_service.schemas import Scores, SurePoint
from svm_service.svm.arrays import NO_BOUND, Floats
from svm_service.tasks.classification.familiarity import Familiarity
from svm_service.tasks.metrics import Ranking

UNFAMILIAR = -1e9  # as a confidence
MAX_KEPT = 20_000
_MARGIN = 3.3  # standard errors; later rows bring chance of their own, so two are not enough
_DOUBTED = 4.0  # rows
_MAX_SURE_TEXTS = 0.97  # of the out-of-fold rows
_CURVE_POINTS = 100


class Sureness(BaseModel):
    """Every calibrated classifier keeps it, so that a cut can be chosen later, with no refit."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    # Rows x (confidence, whether the answer was right, weight). With two classes it depends on the threshold.
    out_of_fold: Floats
    held_out: Floats | None = None  # the first two of those
    familiarity: Familiarity | None = None
    precision: float | None = None  # None if answers do not say whether they are sure
    cut: float = NO_BOUND

    @property
    def has_valid_shapes(self) -> bool:
        known = self.familiarity
        if known and (known.examples.ndim, known.lowest.ndim, known.highest.ndim) != (2, 1, 1):
            return False
        return self.out_of_fold.shape[1:] == (3,) and (self.held_out is None or self.held_out.shape[1:] == (2,))

    def _assured(self) -> tuple[Floats, Floats]:
        """Cuts from the highest down, and the precision that each, or a lower one, has beyond chance."""
        if not len(self.out_of_fold):
            return np.array([NO_BOUND]), np.zeros(1)
        confidences, is_right, weights = self.out_of_fold.T
        ranking = Ranking.of(is_right == 1, confidences, weights * weights.sum() / (weights @ weights))
        count = ranking.true_positives + ranking.false_positives
        # As Wilson's lower bound, which counts a few more rows than there are, half of them wrong.
        spread = np.sqrt(_MARGIN**2 * ranking.true_positives * ranking.false_positives / count + (_DOUBTED / 2) ** 2)
        wilson = (ranking.true_positives + _DOUBTED / 2 - spread) / (count + _DOUBTED)
        if self.familiarity and self.familiarity.topics is not None:
            # If nearly all answers are right, no error shows where those for off-topic texts begin.
            wilson[1:][count[:-1] > _MAX_SURE_TEXTS * count[-1]] = 0.0
        return ranking.scores, np.maximum.accumulate(wilson[::-1])[::-1]

    def at(self, precision: float) -> Self:
        """With the lowest cut that assures the precision. If there is none, no answer is sure."""
        cuts, assured = self._assured()
        cut = cuts[assured >= precision].min(initial=NO_BOUND) - 1e-9  # so that rounding moves no row across
        return self.model_copy(update={"precision": precision, "cut": float(cut)})

    @property
    def shortfall(self) -> str | None:
        """If no cut assures its precision: sentences that say so."""
        if self.precision is None or self.cut < NO_BOUND:
            return None
        return (
            f"No cut assures that {self.precision:.4g} of the sure answers are right. The most that "
            f"{len(self.out_of_fold):,} out-of-fold rows can show is {np.floor(1000 * self._assured()[1][0]) / 1000}. "
            "Lower `sure_precision`, or train on more rows."
        )

    def add_to(self, report: Scores, confidences: Floats, is_right: Floats) -> None:
        """Fill in the report's figures on sure answers, from its rows."""
        is_sure = confidences >= self.cut
        report.sure_precision = self.precision
        report.sure_share = float(is_sure.mean())
        report.sure_accuracy = float(is_right[is_sure].mean()) if is_sure.any() else None
        ranking = Ranking.of(is_right == 1, confidences)
        shares = (ranking.true_positives + ranking.false_positives) / len(confidences)
        shares = shares[ranking.scores > UNFAMILIAR]
        steps = np.linspace(0, shares.max(initial=0), _CURVE_POINTS + 1)[1:]
        cuts, assured = self._assured()
        nearest = np.searchsorted(-cuts, -ranking.scores).clip(max=len(cuts) - 1)
        report.sure_curve = [
            SurePoint(sure_precision=assured[nearest[at]], sure_share=shares[at], sure_accuracy=ranking.precision[at])
            for at in np.unique(np.searchsorted(shares, steps - 1e-12))[: len(shares)]
        ]
