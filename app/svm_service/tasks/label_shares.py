"""Whether the shares of a table's labels lie far from those of an earlier report."""

import math

from svm_service.errors import quoted
from svm_service.schemas import MultilabelScores, Scores

_FAR_FACTOR = 3
_FAR_SHARE = 0.3
_SURE = 4.0  # standard errors, so that many classes seldom raise a false alarm between them


def share_changes(before: Scores | MultilabelScores, now: Scores | MultilabelScores) -> list[str]:
    """A clause on the label that moved most, if any moved far."""
    moves = []
    for label in before.per_class.keys() & now.per_class.keys():
        counts = before.per_class[label].support, now.per_class[label].support
        was, has_become = counts[0] / before.total, counts[1] / now.total
        pooled = sum(counts) / (before.total + now.total)
        error = math.sqrt(pooled * (1 - pooled) * (1 / before.total + 1 / now.total))
        low, high = sorted((was, has_become))
        if high - low > _SURE * error and (high > _FAR_FACTOR * low or high - low > _FAR_SHARE):
            clause = f"the label {quoted([label])} went from {was:.1%} to {has_become:.1%} of rows"
            moves.append((round(high - low, 9), has_become > was, clause))
    return [max(moves)[-1]] if moves else []
