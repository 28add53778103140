"""The F1 of a model with several labels a row: of all labels together, of each, and their mean."""

from typing import TYPE_CHECKING

import numpy as np

from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.schemas import ClassScore, Measured, MultilabelScores, Notice
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.classification.classes import describe_unknown, unknown_labels_error
from svm_service.tasks.metrics import Results, Tally

if TYPE_CHECKING:
    from svm_service.tasks.multilabel.task import Multilabel

_MIN_SUPPORT = 5  # of a label that is said to be never given


def label_counts(results: Results, weights: Floats | None) -> Floats:
    """For each label, and last for all unknown ones: the rows that rightly get it, that have it, and that get it."""
    truth, given = results["truth"], results["labels"]
    weights = np.ones(len(truth)) if weights is None else weights
    known = [weights @ flags for flags in (truth & given, truth, given)]
    return np.column_stack([known, [0, weights @ results["unknown"], 0]])


def _f1(counts: Floats) -> Floats:
    found, support, given = counts
    return np.asarray(2 * found / np.maximum(support + given, 1e-300))


def f1_metrics(counts: Floats) -> dict[str, float]:
    is_present = counts[1:, :-1].any(axis=0)
    if not counts.any():  # no row has a label, and none got one
        return {"micro_f1": 1.0, "macro_f1": 1.0}
    macro = _f1(counts)[:-1][is_present].sum() / max(is_present.sum(), 1)
    return {"micro_f1": float(_f1(counts.sum(axis=1))), "macro_f1": float(macro)}


def _baseline(task: "Multilabel", support: Floats, rows: int) -> float:
    """That of giving every row the commonest labels of training, as many as is best."""
    assert task.shares is not None
    ranks = np.append(np.argsort(np.argsort(-task.shares, kind="stable")), np.inf)
    guesses = (ranks <= last for last in range(len(task.shares)))
    return max(f1_metrics(np.array([support * given, support, rows * given]))[task.metric] for given in guesses)


def _quality_notices(scores: MultilabelScores, is_never_given: Floats) -> list[Notice]:
    assert scores.metric_value is not None and scores.metric_baseline is not None
    notices = []
    if scores.metric_value <= scores.metric_baseline < 1:
        message = (
            f"Its {scores.metric} is {scores.metric_value:.3f}, no better than the {scores.metric_baseline:.3f} "
            "of giving every row the commonest labels."
        )
        notices.append(Warnings.below_baseline(message))
    if never := [scores.classes[code] for code in np.flatnonzero(is_never_given)]:
        message = f"The model never gives {quoted(never)} on these rows. class_weight=balanced may help."
        notices.append(Warnings.class_never_predicted(message, options={"class_weight": "balanced"}))
    return notices


def multilabel_report(
    task: "Multilabel", tally: Tally, unknown_labels: list[str], groups: Ints | None = None
) -> Measured:
    classes = task.classes
    counts = tally.totals[:-1].reshape(3, -1)
    found, support, given = counts[:, :-1]
    if unknown_labels and not support.any():
        raise unknown_labels_error(unknown_labels, classes)
    figures = f1_metrics(counts)
    per_class = zip(found / given.clip(min=1), found / support.clip(min=1), _f1(counts), support, strict=False)
    scores = MultilabelScores(
        **figures,
        exact_match=tally.totals[-1] / tally.rows,
        total=tally.rows,
        classes=classes,
        per_class={
            name: ClassScore(precision=precision, recall=recall, f1=f1, support=count)
            for name, (precision, recall, f1, count) in zip(classes, per_class, strict=True)
        },
        metric=task.metric,
        metric_value=figures[task.metric],
        metric_baseline=_baseline(task, counts[1], tally.rows),
        warnings=[],
    )
    if unknown_labels:
        message = f"{describe_unknown(unknown_labels, classes)} They count as missed."
        scores.warnings.append(Warnings.unknown_labels(message))
    scores.warnings += _quality_notices(scores, (support >= _MIN_SUPPORT) & (given == 0))
    return scores
