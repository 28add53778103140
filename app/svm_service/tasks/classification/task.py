"""Classification as a problem for each pair of classes, or for wide data one for each class against the rest."""

import math
import re
from collections.abc import Container
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from svm_service.cells.batch import NUMBER_TYPES, Cell, Cells, Style, text_of
from svm_service.cells.levels import LevelCodes, truth_of
from svm_service.cells.missing import is_missing
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.limits import TableLimits
from svm_service.schemas import Measured, Notice, Scores
from svm_service.schemas.options import ColumnOptions, Extras, Goal, TrainOptions, class_costs
from svm_service.svm.arrays import Floats, Ints, Matrix, logistic
from svm_service.svm.machine import Machine
from svm_service.svm.one_vs_one import class_pairs, pairs_by_class, vote
from svm_service.svm.problem import Problems, balanced_costs, class_problems
from svm_service.svm.warp import Warp
from svm_service.tasks import label_column
from svm_service.tasks.answers import Answers, Attribution, RowAnswerer, RowBlock, check_calibrated, probability_fields
from svm_service.tasks.classification import odds, probability, sure
from svm_service.tasks.classification.classes import (
    MAX_UNKNOWN_LABELS,
    checked_classes,
    class_leak_notices,
    index_of_unknown,
)
from svm_service.tasks.classification.probability import fit_link
from svm_service.tasks.classification.report import (
    class_changes,
    class_ranking,
    class_report,
    class_skill,
    confusion,
    metrics_from_confusion,
)
from svm_service.tasks.classification.sure import UNFAMILIAR, Familiarity, Sureness
from svm_service.tasks.classification.threshold import choose_threshold, useful_cut
from svm_service.tasks.metrics import (
    Results,
    Tally,
)
from svm_service.tasks.targets import Targets
from svm_service.tasks.task import CalibrationRows, Task

_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)")
GOAL_METRIC = "average_precision"  # it does not depend on the threshold
_RARE = 0.35  # one of two classes is rare below this share; with more classes, the share shrinks in proportion
# Below this share the hinge loss often goes flat. With balanced classes and this C, it ranked the rare class of seven
# public tables as well as logistic regression did, or better.
_VERY_RARE = 0.2
_RARE_C = 0.03
_MIN_RARE_ROWS = 10
_ROWS_FOR_SURE = 8000
_MAX_KEPT = 50_000  # out-of-fold scores, from which a threshold can be chosen later
_RANKING_METRICS = ("roc_auc", "average_precision")


def are_two_class_scores(rows: Floats | None) -> bool:
    """Whether each row holds a score, a class of 0 or 1, and one more number."""
    return rows is None or (rows.shape[1] == 3 and bool(np.isin(rows[:, 1], (0, 1)).all()))


def _confidence_rows(task: "Classification", evidence: Floats, y: Targets, weights: Floats) -> Floats:
    kept = slice(None, None, 1 + len(y) // sure.MAX_KEPT)
    winners, confidences = odds.winners_and_confidences(task, evidence[kept])
    return np.column_stack([confidences, winners == y[kept], weights[kept]])


class Classification(Task):
    name: Literal["classification"] = "classification"
    metric: str = "accuracy"
    classes: list[str]
    commonest: int = 0  # an index into `classes`, as is `positive`
    positive: int = 1
    class_weight: str = "none"
    weighs_to_rank: bool = False  # whether the weights are not the user's, and so say nothing of where to cut
    against_rest: bool = False  # one machine output for each class, and not for each pair
    loss: str = "hinge"
    sigmoids: Floats | None = None  # Platt's slope and offset for each output
    shift: float = 0.0  # added to the solver's score, so that a straight sigmoid is even at 0
    link: Floats | None = None  # the knots and the heights of a rising curve, which comes before the sigmoids
    out_of_fold: Floats | None = None  # with two classes, rows x (score, class, weight)
    threshold: float | None = None  # the probability from which `positive` is predicted
    cut: float = 0.0  # the threshold as a score: at or above it, the second class is predicted
    wants_sure: bool = False  # whether it was trained for `sure_precision`, which needs more out-of-fold rows
    sureness: Sureness | None = None
    held_out_segments: Ints | None = None  # with two classes and `by`: rows x columns, of places in `segments`

    accepted_options = (
        "class_weight", "positive", "threshold", "min_recall", "min_precision", "loss", "tune", "C", "calibrate",
        "sure_precision",
    )  # fmt: skip
    metrics = ("accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision", "log_loss")
    report_type = Scores

    @property
    def sure_precision(self) -> float | None:
        return self.sureness.precision if self.sureness else None

    @property
    def is_one_vs_one(self) -> bool:
        return len(self.classes) > 2 and not self.against_rest

    @property
    def link_warp(self) -> Warp | None:
        """The link as a curve for each output."""
        if self.link is None or self.sigmoids is None:
            return None
        outputs = len(self.sigmoids)
        knots, heights = np.repeat(self.link[:, None], outputs, axis=1)
        return Warp(np.ones(outputs), np.arange(outputs), knots, heights)

    @property
    def labels(self) -> list[str]:
        return self.classes

    @property
    def positive_label(self) -> str:
        return self.classes[self.positive]

    @property
    def positive_sign(self) -> int:
        return 2 * self.positive - 1 if len(self.classes) == 2 else 0

    def with_positive(self, label: str | None) -> Self:
        if label is None or self.threshold is not None:
            return self
        return self.model_copy(update={"positive": self.code_in_option(label, "positive")})

    def why_not_positive(self, label: str) -> str | None:
        if len(self.classes) > 2:
            return "the model has more than two classes"
        if self.threshold is not None and self.code_of(label) != self.positive:
            return f"this version's threshold is about {quoted([self.positive_label])}"
        return None

    @property
    def operating_point(self) -> dict[str, Any]:
        positive = self.positive_label if len(self.classes) == 2 else None
        cut = self.cut if self.threshold else None
        return {"positive": positive, "threshold": self.threshold, "cut": cut, "sure_precision": self.sure_precision}

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        if self.link is not None and not (self.link.shape[:-1] == (2,) and (np.diff(self.link) > 0).all()):
            return False
        if self.sureness and not self.sureness.has_valid_shapes:
            return False
        return (self.sigmoids is None or self.sigmoids.shape == (outputs, 2)) and are_two_class_scores(self.out_of_fold)

    @cached_property
    def _codes(self) -> dict[Any, int]:
        """Each class's index, by its value if numeric, and by its truth if a yes or a no."""
        codes: dict[Any, int] = {}
        if {truth_of(name) for name in self.classes} == {True, False} and len(self.classes) == 2:
            codes = {("truth", truth_of(name)): code for code, name in enumerate(self.classes)}
        for code, name in enumerate(self.classes):
            if _DECIMAL.fullmatch(name) and abs(float(name)) < 2**53:
                codes[float(name)] = code
        return codes

    @cached_property
    def _spellings(self) -> LevelCodes:
        return LevelCodes({name: code for code, name in enumerate(self.classes)})

    def code_of(self, cell: Cell) -> int | None:
        text = text_of(cell)
        if (code := self._spellings.get(text)) is not None:
            return code
        is_number = type(cell) in NUMBER_TYPES or bool(_DECIMAL.fullmatch(text))
        keys = (float(text) if is_number and text else None, ("truth", truth_of(text)))
        return next((self._codes[key] for key in keys if key in self._codes), None)

    def code_in_option(self, name: str, option: str) -> int:
        """The index of a class that an option names. An unknown class is an error about that option."""
        code = self.code_of(name)
        if code is None:
            raise Errors.unknown_class(
                f"`{option}` names {quoted([name])}; the classes are {quoted(self.classes)}.", options=[option]
            )
        return code

    # Reading the target

    @classmethod
    def guess_column(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        return label_column.find_label(columns, limits.max_classes)

    @classmethod
    def from_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        assert target is not None
        classes, notices = checked_classes(target, columns, limits)
        return cls(classes=classes), notices

    @property
    def class_names(self) -> list[str]:
        return self.classes

    def read_targets(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """Each row's class by its index. Unknown labels get the indices after those of the classes."""

        def code_of(cell: Cell) -> float:
            code = self.code_of(cell)
            if code is not None or is_missing(text_of(cell)):
                return math.nan if code is None else code
            return len(self.classes) + index_of_unknown(unknown_labels, text_of(cell), self.classes)

        return np.array(list(map(code_of, cells.values)), dtype=float)[cells.codes]

    def strata(self, y: Targets) -> Ints:
        return y.astype(np.intp)

    def leak_notices(self, values: Floats, encoder: Encoder, y: Targets) -> list[Notice]:
        return class_leak_notices(values, encoder, y)

    # Training

    def default_options(self, request: TrainOptions, y: Targets) -> dict[str, Any]:
        usual = super().default_options(request, y)
        if request.class_weight != "none":
            return usual | {"metric": GOAL_METRIC if request.goals else "balanced_accuracy"}
        counts = np.bincount(y.astype(np.intp), minlength=2)
        is_rare = len(self.classes) == 2 and _MIN_RARE_ROWS <= counts.min() < _VERY_RARE * len(y)
        is_free = "class_weight" not in request.given and not request.weight and request.metric != "accuracy"
        if request.kernel == "additive" and "loss" not in request.given:  # the squared hinge loss never goes flat
            usual |= {"metric": "roc_auc"} if is_rare and is_free else {}
        elif is_rare and is_free and request.solver != "step-search":
            usual |= {"metric": "roc_auc", "class_weight": "balanced"}
            usual |= {"C": _RARE_C} if request.kernel == "linear" and not request.auto else {}
        elif request.goals and _has_rare_class(y):
            usual["class_weight"] = "balanced"
        return usual | ({"metric": GOAL_METRIC} if request.goals else {})

    def accurate_options(self, request: TrainOptions) -> dict[str, Any]:
        """Accuracy is too coarse to choose among good machines. Whether to weigh the classes is left to the search."""
        if request.goals or request.class_weight != "none":
            return {"class_weight": "none"} if request.given.get("tune", True) else {}
        metric = "roc_auc" if len(self.classes) == 2 else "log_loss" if request.calibrate else "accuracy"
        return {"metric": metric} | ({"class_weight": "none"} if request.given.get("tune", True) else {})

    def prepare(self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        count = len(self.classes)
        counts = np.bincount(y.astype(np.intp), weights, count)
        metric = options.metric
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
        has_too_many_terms = any(feature.needs_one_vs_rest(pairs) for feature in encoder.features)
        fields = {
            "metric": metric,
            "loss": options.loss,
            "wants_sure": options.sure_precision is not None,
            "commonest": int(counts.argmax()),
            "positive": int(counts[1] <= counts[0]),
            "class_weight": options.class_weight,
            "weighs_to_rank": "class_weight" not in options.given,
            "against_rest": count > 2 and (options.kernel == "additive" or has_too_many_terms),
        }
        return self.model_copy(update=fields).with_positive(options.positive)

    def variants(self, y: Targets, searched: Container[str]) -> list[Self]:
        if self.metric != "accuracy" and "class_weight" in searched and _has_rare_class(y):
            return [self.model_copy(update={"class_weight": weights}) for weights in ("none", "balanced")]
        return [self]

    def for_flat_fit(self) -> Self | None:
        if len(self.classes) > 2 or self.class_weight != "none" or not self.weighs_to_rank:
            return None
        return self.model_copy(update={"class_weight": "balanced"})

    @property
    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options | {"class_weight": self.class_weight}

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        codes = y.astype(np.intp)
        costs = np.ones(len(self.classes))
        if self.class_weight == "balanced":
            costs = balanced_costs(codes, len(costs), weights)
        elif self.class_weight != "none":
            for name, cost in class_costs(self.class_weight).items():
                costs[self.code_in_option(name, "class_weight")] = cost
        row_costs = C * costs[codes] * (1 if weights is None else weights)
        return class_problems(codes, len(costs), row_costs, self.against_rest).with_loss(self.loss)

    def for_blend(self, searched: Container[str]) -> tuple[Self, Self]:
        """Two classes are ranked best if both weigh the same. A shift of the scores then undoes that for the labels."""
        has_two = len(self.classes) == 2
        task = self.model_copy(update={"loss": "squared", "against_rest": not has_two})
        if "class_weight" not in searched or task.metric in ("accuracy", "log_loss"):
            return task, task
        balanced = task.model_copy(update={"class_weight": "balanced"})
        return task if has_two else balanced, balanced

    def rows_to_judge(self, y: Targets) -> int:
        return _ROWS_FOR_SURE if self.wants_sure else super().rows_to_judge(y)

    def even_score(self) -> float:
        if len(self.classes) > 2 or self.class_weight != "none" or self.link is None or self.sigmoids is None:
            return 0.0
        knots, heights = self.link
        logits = heights + self.sigmoids[0, 1]
        # Beyond its knots the link has a slope of 1.
        return float(np.interp(0, logits, knots) - np.clip(0, logits[0], logits[-1]))

    def with_choices(self) -> Self:
        is_weighted = self.class_weight != "none"
        if self.out_of_fold is None or self.threshold is not None or (is_weighted and not self.weighs_to_rank):
            return self
        needs_cut = is_weighted and self.metric != "balanced_accuracy"
        found = useful_cut("f1" if needs_cut else self.metric, self.out_of_fold, self.positive)
        if found is None:
            return self
        cut, reason = found
        threshold = float(self.positive_probability(np.array([cut]))[0])
        sentence = (
            f"It says {quoted([self.positive_label])} from a probability of {threshold:.1%}, {reason}. "
            "`threshold`, `min_recall` or `min_precision` sets another."
        )
        return self.model_copy(update={"threshold": threshold, "cut": cut, "choices": [sentence]})

    def in_target_units(self, machine: Machine) -> Machine:
        return machine.rescaled(1.0, self.shift) if self.shift else machine

    def standardised_targets(self, y: Targets) -> Floats:
        first = 1 if len(self.classes) == 2 else 0  # with two classes, one indicator column is enough
        indicators = np.equal.outer(y, np.arange(first, len(self.classes))) * 1.0
        indicators -= indicators.mean(axis=0)
        return np.asarray(indicators / (indicators.std() or 1.0))

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        count = len(self.classes)
        if self.wants_sure and len(y) < _ROWS_FOR_SURE:
            return True
        if count == 2:
            return len(y) < 4000 or np.bincount(y.astype(np.intp), minlength=2).min() < 500
        return len(y) < (1500 if self.against_rest else max(4000, 200 * count))

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        evidence = odds.evidence_of(self, block.decisions)
        if not self.is_one_vs_one:
            return evidence
        # A row calibrates only the pairs that include its own class.
        return np.hstack([evidence, odds.pair_decisions(self, block.decisions, y.astype(np.intp))])

    def _evidence_and_pairs(self, inputs: Floats) -> tuple[Floats, Floats]:
        count = len(self.classes)
        return inputs[:, :count], inputs[:, count:]

    def calibrate(self, rows: CalibrationRows) -> Self:
        inputs, y, weights = rows.inputs, rows.y, rows.row_weights
        task = self._with_sigmoids(inputs, y, weights)
        inputs = inputs + (task.shift - self.shift)
        sureness = Sureness(out_of_fold=_confidence_rows(task, self._evidence_and_pairs(inputs)[0], y, weights))
        return task.model_copy(update={"sureness": sureness})

    def _with_sigmoids(self, inputs: Floats, y: Targets, weights: Floats) -> Self:
        codes = y.astype(np.intp)
        count = len(self.classes)
        kept = np.column_stack([inputs, y, weights])[:: 1 + len(y) // _MAX_KEPT] if count == 2 else None
        if self.against_rest or (self.loss != "hinge" and count == 2):
            is_curved = self.loss == "squared"
            has_offsets = self.loss != "hinge" or self.class_weight != "none"
            link, offsets = fit_link(inputs, codes, weights, is_curved, has_offsets)
            slope = 1.0 if is_curved else np.ptp(link[1]) / np.ptp(link[0])
            shift = self.shift
            if kept is not None and not is_curved and self.class_weight == "none":
                kept[:, 0] += offsets[0] / slope
                shift, offsets = shift + offsets[0] / slope, 0 * offsets
            sigmoids = np.column_stack([np.full(len(offsets), slope), offsets])
            return self.model_copy(
                update={"link": link if is_curved else None, "sigmoids": sigmoids, "out_of_fold": kept, "shift": shift}
            )
        pairs, signs = pairs_by_class(count)
        sigmoids = probability.fit_sigmoids(
            (inputs if count == 2 else self._evidence_and_pairs(inputs)[1]).ravel(),
            signs[codes].ravel() > 0,
            np.repeat(weights, count - 1),
            pairs[codes].ravel(),
            count * (count - 1) // 2,
        )
        return self.model_copy(update={"sigmoids": sigmoids, "out_of_fold": kept})

    def suspicions(self, rows: CalibrationRows) -> tuple[Floats, Targets]:
        evidence, of_class = self._evidence_and_pairs(rows.inputs + self.shift)
        log_odds, others = odds.likeliest_others(self, evidence, of_class, rows.y.astype(np.intp))
        return log_odds, others.astype(float)

    def with_familiarity(self, encoder: Encoder, X: Matrix, y: Targets) -> Self:
        if self.sureness is None:
            return self
        sureness = self.sureness.model_copy(update={"familiarity": Familiarity.of(encoder, X, y.astype(np.intp))})
        return self.model_copy(update={"sureness": sureness})

    def without_examples(self) -> Self:
        sureness = self.sureness
        if not (sureness and sureness.familiarity) or sureness.precision is not None:
            return self
        familiarity = sureness.familiarity.model_copy(update={"examples": np.empty((0, 0))})
        return self.model_copy(update={"sureness": sureness.model_copy(update={"familiarity": familiarity})})

    def with_sure_cut(self, precision: float | None) -> Self:
        if precision is None:
            return self
        if self.sureness is None:
            raise Errors.no_out_of_fold_scores(
                "This version has no out-of-fold answers to choose a cut by. Train it again, with `sure_precision`."
            )
        sureness = self.sureness
        if self.out_of_fold is not None:  # the threshold may have moved
            scores, y, weights = self.out_of_fold.T
            sureness = sureness.model_copy(update={"out_of_fold": _confidence_rows(self, scores[:, None], y, weights)})
        return self.model_copy(update={"sureness": sureness.at(precision)})

    def with_goal(self, goal: Goal) -> Self:
        if not goal.goals:
            return self
        if len(self.classes) > 2:
            raise Errors.invalid_option(
                f"A threshold needs two classes, and there are {len(self.classes)}.", options=goal.goals
            )
        self.check_supports(Extras(probabilities=True))
        threshold, cut = choose_threshold(goal, self.out_of_fold, self.positive, self.positive_probability)
        return self.model_copy(update={"threshold": threshold, "cut": cut})

    # Answering

    @property
    def fields(self) -> tuple[str, ...]:
        return (*super().fields, "sure") if self.sure_precision else super().fields

    @property
    def output_count(self) -> int:
        return len(self.class_pairs)

    @property
    def class_pairs(self) -> list[tuple[str, str]]:
        classes = self.classes
        if self.against_rest:
            return [("(rest)", name) for name in classes]
        return [(classes[earlier], classes[later]) for earlier, later in class_pairs(len(classes))]

    def directions(self) -> dict[str, Floats]:
        classes = self.classes
        if self.against_rest:
            return dict(zip(classes, np.eye(len(classes)), strict=True))
        earlier, later = np.transpose(class_pairs(len(classes)))
        return {name: 1.0 * (later == code) - (earlier == code) for code, name in enumerate(classes)}

    @property
    def report_extras(self) -> Extras:
        return Extras(probabilities=self.sigmoids is not None, confidence=bool(self.sure_precision))

    def check_supports(self, extras: Extras) -> None:
        check_calibrated(extras, self.sigmoids is not None)
        super().check_supports(Extras(interval=extras.interval))

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        decisions = block.decisions
        count = len(self.classes)
        winners: Ints
        if count == 2:
            scores = decisions[:, 0]
            winners = (scores >= self.cut).view(np.int8)
        elif self.against_rest:
            winners = decisions.argmax(axis=1)
            scores = np.diff(np.partition(decisions, -2, axis=1)[:, -2:])[:, 0]
        else:
            winners, scores = vote(decisions, count)
        answers: Answers = {"label": winners, "score": scores}
        sureness = self.sureness
        if sureness and (sureness.precision or extras.confidence):
            confidences = self._confidences(block, sureness)
            answers |= {"sure": confidences >= sureness.cut} if sureness.precision else {}
            answers |= {"_confidence": confidences} if extras.confidence else {}
        if extras.probabilities or extras.top:
            answers |= probability_fields(self._probabilities(decisions, winners), extras)
        return answers

    def _confidences(self, block: RowBlock, sureness: Sureness) -> Floats:
        confidences = odds.winners_and_confidences(self, odds.evidence_of(self, block.decisions))[1]
        if sureness.familiarity is None or block.X is None or not len(block.values):
            return confidences
        return np.where(sureness.familiarity.is_familiar(block), confidences, UNFAMILIAR)

    def uncertainties(self, block: RowBlock) -> Floats:
        return np.asarray(-np.abs(self.answer(block, Extras())["score"] - self.cut))

    def row_answerer(self) -> RowAnswerer | None:
        classes = self.classes
        cut = self.cut
        pairs = class_pairs(len(classes))

        def of_two_classes(decisions: list[float]) -> dict[str, Any]:
            return {"label": classes[decisions[0] >= cut], "score": decisions[0]}

        def by_vote(decisions: list[float]) -> dict[str, Any]:
            wins = [0] * len(classes)
            for (earlier, later), decision in zip(pairs, decisions, strict=True):
                wins[later if decision >= 0 else earlier] += 1
            winner = wins.index(max(wins))
            leads = (d if pair[1] == winner else -d for pair, d in zip(pairs, decisions, strict=True) if winner in pair)
            return {"label": classes[winner], "score": min(leads)}

        if self.against_rest or self.sure_precision:
            return None
        return of_two_classes if len(classes) == 2 else by_vote

    def positive_probability(self, scores: Floats) -> Floats:
        return self._two_class_probabilities(scores)[:, self.positive]

    def _linked(self, decisions: Floats) -> Floats:
        link = self.link_warp
        return link.apply(decisions) if link else decisions

    def _two_class_probabilities(self, scores: Floats) -> Floats:
        assert self.sigmoids is not None
        slope, offset = self.sigmoids[0]
        linked = self._linked(scores[:, None])[:, 0]
        logits = probability.two_class_logits(linked, slope, offset, even_at_zero=self.class_weight == "none")
        # A score of 0 means the second class, so that class must lead there too.
        return logistic(np.multiply.outer(np.where(logits == 0, 1e-12, logits), [-1, 1]))

    def _probabilities(self, decisions: Floats, winners: Ints) -> Floats:
        assert self.sigmoids is not None
        if len(self.classes) == 2:
            return self._two_class_probabilities(decisions[:, 0])
        if self.against_rest:
            probabilities = probability.softmax(self._linked(decisions) * self.sigmoids[:, 0] + self.sigmoids[:, 1])
        else:
            probabilities = probability.pairwise_coupling(decisions, self.sigmoids, len(self.classes))
        return probability.with_winner_on_top(probabilities, winners) if self.class_weight == "none" else probabilities

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        """With more than two classes, what is explained is the winner's lead over its closest rival."""
        count = len(self.classes)
        if self.against_rest:
            ranked = np.argsort(-decisions, axis=1, kind="stable")
            base, contributions = machine.explain(X, average, ranked[:, 0])
            other_base, other_contributions = machine.explain(X, average, ranked[:, 1])
            return Attribution(base - other_base, contributions - other_contributions, ranked[:, 1])
        pairs, signs = pairs_by_class(count)
        # With two classes the score is always that of the second.
        favoured = np.ones(len(X), dtype=np.intp) if count == 2 else vote(decisions, count)[0]
        closest = (np.take_along_axis(decisions, pairs[favoured], axis=1) * signs[favoured]).argmin(axis=1)
        sign = signs[favoured, closest]
        base, contributions = machine.explain(X, average, pairs[favoured, closest])
        return Attribution(sign * base, sign[:, None] * contributions, closest + (closest >= favoured))

    # Reporting

    def results(self, answers: Answers, y: Targets) -> Results:
        truth = y.astype(np.intp)
        results = {"truth": truth, "label": answers["label"], "score": answers["score"]}
        results |= {"confidence": answers["_confidence"]} if "_confidence" in answers else {}
        if (probabilities := answers.get("probabilities")) is not None:
            rows = np.arange(len(truth))
            count = probabilities.shape[1]
            of_truth = np.where(truth < count, probabilities[rows, truth.clip(max=count - 1)], 0.0)
            results["probability_of_truth"] = of_truth
            # With two classes the Brier score is that of one of them, as is usual.
            results["brier"] = ((probabilities**2).sum(axis=1) - 2 * of_truth + 1) / (2 if count == 2 else 1)
            results["probability"] = probabilities[rows, self.positive if count == 2 else answers["label"]]
        return results

    def totals(self, results: Results) -> Floats:
        return confusion(results, len(self.classes) + MAX_UNKNOWN_LABELS)

    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float:
        n_classes = len(self.classes)
        if metric == "log_loss":
            return float(np.average(-np.log(results["probability_of_truth"].clip(min=1e-15)), weights=weights))
        if metric == "brier":
            return float(np.average(results["brier"], weights=weights))
        if metric in _RANKING_METRICS:
            ranking = class_ranking(results, self.positive, weights)
            return ranking.roc_auc() if metric == "roc_auc" else ranking.average_precision()
        counts = confusion(results, max(n_classes, results["truth"].max() + 1), weights)
        return metrics_from_confusion(counts, self.positive if n_classes == 2 else None)[metric]

    def accuracy(self, results: Results) -> float:
        return self.measure("accuracy", results)

    def deciding_rows(self, metric: str, results: Results) -> int:
        positives = int((results["truth"] == self.positive).sum())
        if metric in _RANKING_METRICS or (metric in ("f1", "balanced_accuracy") and len(self.classes) == 2):
            return min(positives, len(results["truth"]) - positives)
        return len(results["truth"])

    def shared_metric(self, metric: str, sides: list[Results]) -> str:
        lacks_probabilities = metric == "log_loss" and not all("probability" in results for results in sides)
        return "accuracy" if lacks_probabilities or not self.deciding_rows(metric, sides[0]) else metric

    def steadier_metric(self, sides: list[Results]) -> str | None:
        return "brier" if all("brier" in results for results in sides) else None

    def skill(self, report: Measured) -> tuple[float, float] | None:
        return class_skill(report)

    def label_changes(self, before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
        return class_changes(before, now, y, all_y)

    def unscored_notices(self, y: Targets) -> list[Notice]:
        unscored = [name for code, name in enumerate(self.classes) if not (y == code).any()]
        message = (
            f"Not scored: {quoted(unscored)}. No held-out row has such a class, because it is small or by the split."
        )
        return [Warnings.class_too_small(message)] if unscored else []

    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Scores:
        return class_report(self, tally, unknown_labels, groups)


def _has_rare_class(y: Floats) -> bool:
    """Unweighted, an SVM often ranks such a class badly."""
    shares = np.bincount(y.astype(np.intp)) / len(y)
    return bool(shares.min() < 2 * _RARE / len(shares))
