"""The F1 of a model with several labels a row: of all labels together, of each, and their mean."""

import numpy as np

from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.schemas import ClassScore, Measured, MultilabelScores, Notice
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.answerer import Answers
from svm_service.tasks.classification.target import describe_unknown, unknown_labels_error
from svm_service.tasks.label_shares import share_changes
from svm_service.tasks.metrics import Results, Tally
from svm_service.tasks.multilabel.record import Multilabel
from svm_service.tasks.reporter import Reporter
from svm_service.tasks.target import Targets

_MIN_SUPPORT = 5  # of a label that is said to be never given


class MultilabelReporter(Reporter[Multilabel]):
    report_type = MultilabelScores

    def results(self, answers: Answers, y: Targets) -> Results:
        return {"truth": y[:, :-1] > 0, "unknown": y[:, -1], "labels": answers["labels"]}

    def totals(self, results: Results) -> Floats:
        is_exact = (results["truth"] == results["labels"]).all(axis=1) & (results["unknown"] == 0)
        return np.append(_counts(results, None), is_exact.sum())

    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float:
        return _f1_metrics(_counts(results, weights))[metric]

    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured:
        classes = self.task.classes
        counts = tally.totals[:-1].reshape(3, -1)
        found, support, given = counts[:, :-1]
        if unknown_labels and not support.any():
            raise unknown_labels_error(unknown_labels, classes)
        figures = _f1_metrics(counts)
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
            metric=self.task.metric,
            metric_value=figures[self.task.metric],
            metric_baseline=self._baseline(counts[1], tally.rows),
            warnings=[],
        )
        if unknown_labels:
            message = f"{describe_unknown(unknown_labels, classes)} They count as missed."
            scores.warnings.append(Warnings.unknown_labels(message))
        scores.warnings += self._quality_notices(scores, (support >= _MIN_SUPPORT) & (given == 0))
        return scores

    def _baseline(self, support: Floats, rows: int) -> float:
        """That of giving every row the commonest labels of training, as many as is best."""
        assert self.task.shares is not None
        ranks = np.append(np.argsort(np.argsort(-self.task.shares, kind="stable")), np.inf)
        guesses = (ranks <= last for last in range(len(self.task.shares)))
        return max(
            _f1_metrics(np.array([support * given, support, rows * given]))[self.task.metric] for given in guesses
        )

    def _quality_notices(self, scores: MultilabelScores, is_never_given: Floats) -> list[Notice]:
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

    def label_changes(self, before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
        if isinstance(before, MultilabelScores) and isinstance(now, MultilabelScores):
            return share_changes(before, now)
        return []

    def unscored_notices(self, y: Targets) -> list[Notice]:
        unscored = [self.task.classes[code] for code in np.flatnonzero(~y[:, :-1].any(axis=0))]
        message = f"Not scored: {quoted(unscored)}. No held-out row has such a label."
        return [Warnings.class_too_small(message)] if unscored else []


def _counts(results: Results, weights: Floats | None) -> Floats:
    """For each label, and last for all unknown ones: the rows that rightly get it, that have it, and that get it."""
    truth, given = results["truth"], results["labels"]
    weights = np.ones(len(truth)) if weights is None else weights
    known = [weights @ flags for flags in (truth & given, truth, given)]
    return np.column_stack([known, [0, weights @ results["unknown"], 0]])


def _f1(counts: Floats) -> Floats:
    found, support, given = counts
    return np.asarray(2 * found / np.maximum(support + given, 1e-300))


def _f1_metrics(counts: Floats) -> dict[str, float]:
    is_present = counts[1:, :-1].any(axis=0)
    if not counts.any():  # no row has a label, and none got one
        return {"micro_f1": 1.0, "macro_f1": 1.0}
    macro = _f1(counts)[:-1][is_present].sum() / max(is_present.sum(), 1)
    return {"micro_f1": float(_f1(counts.sum(axis=1))), "macro_f1": float(macro)}
