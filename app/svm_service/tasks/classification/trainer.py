"""Classification as a problem for each pair of classes, or for wide data one for each class against the rest."""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.features.encoder import Encoder
from svm_service.schemas.options import Goal, TrainOptions, class_costs
from svm_service.svm.arrays import Floats, Matrix
from svm_service.svm.machine import Machine
from svm_service.svm.one_vs_one import pairs_by_class
from svm_service.svm.problem import Problems, balanced_costs, class_problems
from svm_service.tasks.answerer import Extras, RowBlock
from svm_service.tasks.classification import odds, probability, sure
from svm_service.tasks.classification.answerer import ClassAnswerer
from svm_service.tasks.classification.familiarity import Familiarity
from svm_service.tasks.classification.link import fit_link
from svm_service.tasks.classification.record import Classification
from svm_service.tasks.classification.sure import Sureness
from svm_service.tasks.classification.threshold import choose_threshold, useful_cut
from svm_service.tasks.target import Targets
from svm_service.tasks.trainer import Trainer

GOAL_METRIC = "average_precision"  # it does not depend on the threshold
_RARE = 0.35  # one of two classes is rare below this share; with more classes, the share shrinks in proportion
_ROWS_FOR_SURE = 8000
_MAX_KEPT = 50_000  # out-of-fold scores, from which a threshold can be chosen later


class ClassTrainer(Trainer[Classification]):
    def prepare(
        self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions
    ) -> Classification:
        count = len(self.task.classes)
        counts = np.bincount(y.astype(np.intp), weights, count)
        usual = "accuracy" if options.class_weight == "none" else "balanced_accuracy"
        if options.auto and options.class_weight == "none":
            usual = "roc_auc" if count == 2 else "log_loss" if options.calibrate else usual
        metric = options.metric or (GOAL_METRIC if options.goals else usual)
        needs_two = [*options.goals, *(["positive"] if options.positive else [])]
        if count > 2 and (needs_two or metric in ("roc_auc", "average_precision")):
            detail = f"`{needs_two[0] if needs_two else f'metric={metric}'}` needs two classes, and there are {count}."
            raise Errors.invalid_option(detail, options=needs_two[:1] or ["metric"])
        if metric == "log_loss" and not options.calibrate:
            raise Errors.invalid_option(
                "metric=log_loss needs probabilities; use calibrate=true.",
                options={"metric": "log_loss", "calibrate": "true"},
            )
        pairs = count * (count - 1) // 2
        fields = {
            "metric": metric,
            "loss": options.loss,
            "wants_sure": options.sure_precision is not None,
            "commonest": int(counts.argmax()),
            "positive": int(counts[1] <= counts[0]),
            "class_weight": "balanced"
            if options.goals and not options.auto and _should_balance(y, options)
            else options.class_weight,
            "against_rest": count > 2 and any(feature.needs_one_vs_rest(pairs) for feature in encoder.features),
        }
        return self.task.model_copy(update=fields).with_positive(options.positive)

    def variants(self, y: Targets, options: TrainOptions) -> list[Classification]:
        if self.task.metric != "accuracy" and _should_balance(y, options):
            return [self.task.model_copy(update={"class_weight": weights}) for weights in ("none", "balanced")]
        return [self.task]

    @property
    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options | {"class_weight": self.task.class_weight}

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        codes = y.astype(np.intp)
        costs = np.ones(len(self.task.classes))
        if self.task.class_weight == "balanced":
            costs = balanced_costs(codes, len(costs), weights)
        elif self.task.class_weight != "none":
            for name, cost in class_costs(self.task.class_weight).items():
                costs[self.task.code_in_option(name, "class_weight")] = cost
        row_costs = C * costs[codes] * (1 if weights is None else weights)
        problems = class_problems(codes, len(costs), row_costs, self.task.against_rest)
        return replace(problems, is_squared=self.task.loss == "squared")

    def for_blend(self) -> tuple[Classification, Classification]:
        """Two classes are ranked best if both weigh the same. A shift of the scores then undoes that for the labels."""
        has_two = len(self.task.classes) == 2
        task = self.task.model_copy(update={"loss": "squared", "against_rest": not has_two})
        if task.class_weight != "none" or task.metric in ("accuracy", "log_loss"):
            return task, task
        balanced = task.model_copy(update={"class_weight": "balanced"})
        return task if has_two else balanced, balanced

    def rows_to_judge(self, y: Targets) -> int:
        return _ROWS_FOR_SURE if self.task.wants_sure else super().rows_to_judge(y)

    def even_score(self) -> float:
        task = self.task
        if len(task.classes) > 2 or task.class_weight != "none" or task.link is None or task.sigmoids is None:
            return 0.0
        knots, heights = task.link
        logits = heights + task.sigmoids[0, 1]
        # Beyond its knots the link has a slope of 1.
        return float(np.interp(0, logits, knots) - np.clip(0, logits[0], logits[-1]))

    def with_useful_answers(self) -> tuple[Classification, list[str]]:
        task = self.task
        if task.out_of_fold is None or task.threshold is not None or task.class_weight != "none":
            return task, []
        found = useful_cut(task.metric, task.out_of_fold, task.positive)
        if found is None:
            return task, []
        cut, reason = found
        threshold = float(ClassAnswerer(task).positive_probability(np.array([cut]))[0])
        sentence = (
            f"It says {quoted([task.positive_label])} from a probability of {threshold:.1%}, {reason}. "
            "`threshold`, `min_recall` or `min_precision` sets another."
        )
        return task.model_copy(update={"threshold": threshold, "cut": cut}), [sentence]

    def standardised_targets(self, y: Targets) -> Floats:
        first = 1 if len(self.task.classes) == 2 else 0  # with two classes, one indicator column is enough
        indicators = np.equal.outer(y, np.arange(first, len(self.task.classes))) * 1.0
        indicators -= indicators.mean(axis=0)
        return np.asarray(indicators / (indicators.std() or 1.0))

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        count = len(self.task.classes)
        if self.task.wants_sure and len(y) < _ROWS_FOR_SURE:
            return True
        if count == 2:
            return len(y) < 4000 or np.bincount(y.astype(np.intp), minlength=2).min() < 500
        return len(y) < (1500 if self.task.against_rest else max(4000, 200 * count))

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        evidence = odds.evidence_of(self.task, block.decisions)
        if not self.task.is_one_vs_one:
            return evidence
        # A row calibrates only the pairs that include its own class.
        return np.hstack([evidence, odds.pair_decisions(self.task, block.decisions, y.astype(np.intp))])

    def _evidence_and_own_pairs(self, inputs: Floats) -> tuple[Floats, Floats]:
        count = len(self.task.classes)
        return inputs[:, :count], inputs[:, count:]

    def calibrate(self, inputs: Floats, y: Targets, weights: Floats | None, machine: Machine) -> Classification:
        weights = np.ones(len(y)) if weights is None else weights * max(1, len(y) / (weights.sum() or 1))
        task = self._with_sigmoids(inputs, y, weights)
        sureness = Sureness(out_of_fold=_confidence_rows(task, self._evidence_and_own_pairs(inputs)[0], y, weights))
        return task.model_copy(update={"sureness": sureness})

    def _with_sigmoids(self, inputs: Floats, y: Targets, weights: Floats) -> Classification:
        codes = y.astype(np.intp)
        count = len(self.task.classes)
        kept = np.column_stack([inputs, y, weights])[:: 1 + len(y) // _MAX_KEPT] if count == 2 else None
        if self.task.loss == "squared" and (count == 2 or self.task.against_rest):
            link, offsets = fit_link(inputs, codes, weights)
            sigmoids = np.column_stack([np.ones(len(offsets)), offsets])
            return self.task.model_copy(update={"link": link, "sigmoids": sigmoids, "out_of_fold": kept})
        if self.task.against_rest:
            sigmoids = probability.fit_softmax(inputs, codes, weights, self.task.class_weight != "none")
            return self.task.model_copy(update={"sigmoids": sigmoids})
        pairs, signs = pairs_by_class(count)
        sigmoids = probability.fit_sigmoids(
            (inputs if count == 2 else self._evidence_and_own_pairs(inputs)[1]).ravel(),
            signs[codes].ravel() > 0,
            np.repeat(weights, count - 1),
            pairs[codes].ravel(),
            count * (count - 1) // 2,
        )
        return self.task.model_copy(update={"sigmoids": sigmoids, "out_of_fold": kept})

    def suspicions(self, inputs: Floats, y: Targets) -> tuple[Floats, Targets]:
        log_odds, others = odds.likeliest_others(self.task, *self._evidence_and_own_pairs(inputs), y.astype(np.intp))
        return log_odds, others.astype(float)

    def knowing(self, encoder: Encoder, X: Matrix, y: Targets) -> Classification:
        if self.task.sureness is None:
            return self.task
        sureness = self.task.sureness.model_copy(update={"familiarity": Familiarity.of(encoder, X, y.astype(np.intp))})
        return self.task.model_copy(update={"sureness": sureness})

    def with_sure_cut(self, precision: float | None) -> Classification:
        task = self.task
        if precision is None:
            return task
        if task.sureness is None:
            raise Errors.no_out_of_fold_scores(
                "This version has no out-of-fold answers to choose a cut by. Train it again, with `sure_precision`."
            )
        sureness = task.sureness
        if task.out_of_fold is not None:  # the threshold may have moved
            scores, y, weights = task.out_of_fold.T
            sureness = sureness.model_copy(update={"out_of_fold": _confidence_rows(task, scores[:, None], y, weights)})
        return task.model_copy(update={"sureness": sureness.at(precision)})

    def with_goal(self, goal: Goal) -> Classification:
        if not goal.goals:
            return self.task
        if len(self.task.classes) > 2:
            raise Errors.invalid_option(
                f"A threshold needs two classes, and there are {len(self.task.classes)}.", options=goal.goals
            )
        answerer = ClassAnswerer(self.task)
        answerer.check_supports(Extras(probabilities=True))
        threshold, cut = choose_threshold(
            goal, self.task.out_of_fold, self.task.positive, answerer.positive_probability
        )
        return self.task.model_copy(update={"threshold": threshold, "cut": cut})


def _confidence_rows(task: Classification, evidence: Floats, y: Targets, weights: Floats) -> Floats:
    kept = slice(None, None, 1 + len(y) // sure.MAX_KEPT)
    winners, confidences = odds.winners_and_confidences(task, evidence[kept])
    return np.column_stack([confidences, winners == y[kept], weights[kept]])


def _should_balance(y: Floats, options: TrainOptions) -> bool:
    """Whether a class is rare and the user chose no `class_weight`. Unweighted, an SVM often ranks it badly."""
    shares = np.bincount(y.astype(np.intp)) / len(y)
    return bool(shares.min() < 2 * _RARE / len(shares)) and "class_weight" not in options.given
