"""The accuracy report, and the warnings that keep it honest."""

import math

import numpy as np

from app.errors import quoted
from app.model.machine import Flags, Floats, Ints
from app.schemas import ClassScore, Notice, Scores

_Z95 = 1.959963984540054


def score(truth: Ints, predicted: Ints, scores: Floats, classes: list[str], commonest: int) -> Scores:
    k, total = len(classes), len(truth)
    confusion = np.bincount(truth.astype(np.intp) * k + predicted, minlength=k * k).reshape(k, k)
    hits, support, chosen = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    precision, recall = hits / np.maximum(chosen, 1), hits / np.maximum(support, 1)
    f1 = 2 * hits / np.maximum(support + chosen, 1)
    correct = int(hits.sum())
    accuracy, baseline = correct / total, float(support[commonest] / total)
    warnings = []
    if accuracy <= baseline:
        message = (
            f"At {accuracy:.1%}, the model does no better than always guessing "
            f"{quoted([classes[commonest]])}, which scores {baseline:.1%}."
        )
        warnings.append(Notice(code="below_baseline", message=message))
    if never := [classes[c] for c in np.flatnonzero((chosen == 0) & (support > 0))]:
        message = f"The model never predicts {quoted(never)} on these rows. class_weight=balanced may help."
        warnings.append(Notice(code="class_never_predicted", message=message))
    return Scores(
        accuracy=accuracy,
        correct=correct,
        total=total,
        interval=wilson_interval(correct, total),
        baseline=baseline,
        balanced_accuracy=float(recall[support > 0].mean()),
        classes=classes,
        confusion=confusion.tolist(),
        per_class={
            name: ClassScore(precision=precision[c], recall=recall[c], f1=f1[c], support=support[c])
            for c, name in enumerate(classes)
        },
        roc_auc=roc_auc(truth == 1, scores) if k == 2 and support.all() else None,
        warnings=warnings,
    )


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    middle = (correct + _Z95**2 / 2) / (total + _Z95**2)
    half = _Z95 * math.sqrt(correct * (total - correct) / total + _Z95**2 / 4) / (total + _Z95**2)
    return (middle - half if correct else 0.0), (middle + half if correct < total else 1.0)


def roc_auc(positive: Flags, scores: Floats) -> float:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))
