"""Classification: a problem for each pair of classes, or for wide data one for each class against the rest."""

import math
import re
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from app.errors import BadData, TooLarge, quoted
from app.model import labels, probability
from app.model.batch import NUMBER_TYPES, Cell, Cells, Style, text_of
from app.model.columns.column import Column
from app.model.columns.feature import Graph
from app.model.encoder import Encoder
from app.model.machine import Kernel, Machine, class_pairs, pairs_by_class, vote
from app.model.matrix import Floats, Ints, Matrix
from app.model.metrics import Evidence, Tally
from app.model.names import is_gap, level_key, truth_of
from app.model.problem import Problem, Problems
from app.model.tasks import class_onnx, class_report, operating_point
from app.model.tasks.task import Answers, Asked, Decided, Explained, Task
from app.options import ColumnOptions, Goal, TrainOptions, class_costs
from app.schemas import Measured, Notice, Scores
from app.settings import TableLimits

GOAL_METRIC = "average_precision"  # it does not depend on the threshold
_MOST_PAIRED_WEIGHTS = 2_000_000  # for LIBSVM files; past this, each class stands against the rest
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)")
_RARE = 0.35
_FLAT = 1e-3  # scores that vary less than this differ only by the solver's tolerance
_MOST_KEPT = 50_000  # out-of-fold scores, from which a threshold can be chosen later


def class_problems(codes: Ints, n_classes: int, C: Floats, against_rest: bool = False) -> Problems:
    """`C` has one value for each row."""
    if n_classes == 2 or against_rest:
        first = 1 if n_classes == 2 else 0
        ones = np.ones(len(codes))
        return Problems(n_classes - first, lambda k: Problem(np.where(codes == first + k, 1.0, -1.0), C, ones))
    members = [np.flatnonzero(codes == code) for code in range(n_classes)]
    pairs = class_pairs(n_classes)

    def pair_problem(number: int) -> Problem:
        earlier, later = pairs[number]
        rows = np.concatenate([members[earlier], members[later]])
        return Problem(np.where(codes[rows] == later, 1.0, -1.0), C[rows], np.ones(len(rows)), rows)

    return Problems(len(pairs), pair_problem, codes, n_classes, C)


def balanced_costs(codes: Ints, n_classes: int, weights: Floats | None) -> Floats:
    counts = np.bincount(codes, weights, n_classes)
    return np.asarray(counts.sum() / np.count_nonzero(counts) / np.where(counts > 0, counts, 1))


def _wants_weights(y: Floats, options: TrainOptions) -> bool:
    """Unweighted, an SVM often gives up on a rare class, and then ranks it badly."""
    shares = np.bincount(y.astype(np.intp)) / len(y)
    return bool(shares.min() < 2 * _RARE / len(shares)) and "class_weight" not in options.given


def check_ranks_rows(scores: Floats) -> None:
    if len(scores) >= 20 and np.std(scores) < _FLAT:
        raise BadData(
            "goal_unreachable",
            "The model gives every row nearly the same score, so no threshold can divide them. "
            "Train it with class_weight=balanced.",
        )


class Classification(Task):
    own_options: ClassVar[tuple[str, ...]] = (
        "class_weight", "positive", "threshold", "min_recall", "min_precision", "tune", "C", "calibrate",
    )  # fmt: skip
    metrics: ClassVar[tuple[str, ...]] = (
        "accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision", "log_loss",
    )  # fmt: skip
    outputs: ClassVar[tuple[str, ...]] = ("label", "score")
    scores: ClassVar[type[Measured]] = Scores

    name: Literal["classification"] = "classification"
    metric: str = "accuracy"
    classes: list[str]
    commonest: int = 0
    positive: int = 1
    class_weight: str = "none"
    against_rest: bool = False
    sigmoids: Floats | None = None  # a slope and an offset for each output
    out_of_fold: Floats | None = None  # with two classes, rows of a score, a class and a weight
    threshold: float | None = None
    cut: float = 0.0  # the score from which the second class is predicted

    @classmethod
    def guess_target(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        return labels.find_label(columns, limits.max_classes)

    @classmethod
    def for_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        assert target is not None

        def advice() -> str:
            others = [column.name for column in labels.likely_labels(columns, limits.max_classes) if column != target]
            quantity = "For a quantity, give task=regression. " * target.is_numbers
            if not others:
                return f"{quantity}No other column looks like a label."
            return f"{quantity}Give `target`; likely label columns are {quoted(others)}."

        name = repr(target.name)
        if target.is_continuous and not target.is_forced:
            raise BadData("continuous_target", f"{name} holds {target.distinct:,} different numbers. {advice()}")
        classes, notices = labels.read_classes(target, columns)
        count = len(classes)
        if count < 2:
            found = f"only the class {quoted(classes)}" if count else "no labels"
            remedy = "To find unusual rows with no label, give task=anomaly."
            raise BadData("one_class", f"{name} has {found}, but a classifier needs two or more. {remedy} {advice()}")
        if count > limits.max_classes:
            limit = f"the limit is {limits.max_classes} (SVM_MAX_CLASSES)"
            raise TooLarge("too_many_classes", f"{name} has {count:,} classes; {limit}. {advice()}")
        if count > max(labels.FEW, 0.9 * target.rows) and not target.is_forced:
            detail = f"Nearly every row has its own value in {name}, so there is nothing to learn. {advice()}"
            raise BadData("unique_target", detail)
        if count > labels.FEW and target.is_numbers:
            message = f"{name} holds numbers, and trains as {count} classes. If it is a quantity, give task=regression."
            notices.append(Notice(code="numeric_classes", message=message))
        return cls(classes=classes), notices

    @property
    def labels(self) -> list[str]:
        return self.classes

    @cached_property
    def _codes(self) -> dict[Any, int]:
        """By spelling, by value where the classes are numbers, and by meaning where they are a yes and a no."""
        codes: dict[Any, int] = {}
        if {truth_of(name) for name in self.classes} == {True, False} and len(self.classes) == 2:
            codes = {("truth", truth_of(name)): code for code, name in enumerate(self.classes)}
        for code, name in enumerate(self.classes):
            codes[level_key(name)] = code
            if _DECIMAL.fullmatch(name):
                codes[float(name)] = code
        return codes

    def code_of(self, cell: Cell) -> int | None:
        text = text_of(cell)
        is_number = type(cell) in NUMBER_TYPES or bool(_DECIMAL.fullmatch(text))
        keys = (level_key(text), float(text) if is_number and text else None, ("truth", truth_of(text)))
        return next((self._codes[key] for key in keys if key in self._codes), None)

    def read_targets(self, cells: Cells, style: Style, strangers: list[str]) -> Floats:
        def read(cell: Cell) -> float:
            code = self.code_of(cell)
            if code is not None or is_gap(text_of(cell)):
                return math.nan if code is None else code
            return len(self.classes) + class_report.place_among(strangers, text_of(cell), self.classes)

        return np.array(list(map(read, cells.values)), dtype=float)[cells.codes]

    def strata(self, y: Floats) -> Ints:
        return y.astype(np.intp)

    def leak_notices(self, values: Floats, encoder: Encoder, y: Floats) -> list[Notice]:
        """Name each column by which alone, neighbouring rows nearly always share their class."""
        codes = y.astype(np.intp)
        n_classes = len(np.unique(codes))
        by_chance = 1 - float(((np.bincount(codes) / len(codes)) ** 2).sum())
        ordered = codes[np.argsort(values, axis=0, kind="stable")]
        changes = np.count_nonzero(ordered[1:] != ordered[:-1], axis=0) - (n_classes - 1)
        telling = [encoder.names[k] for k in np.flatnonzero(changes < 0.06 * by_chance * (len(codes) - n_classes))]
        message = (
            f"One column alone nearly gives the label away: {quoted(telling)}. "
            "If it is not known before the label is, leave it out with `ignore`."
        )
        return [Notice(code="possible_leak", message=message)] if telling else []

    def prepared(self, y: Floats, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        count = len(self.classes)
        counts = np.bincount(y.astype(np.intp), weights, count)
        usual = "accuracy" if options.class_weight == "none" else "balanced_accuracy"
        metric = options.metric or (GOAL_METRIC if options.goals else usual)
        needs_two = [*options.goals, *(["positive"] if options.positive else [])]
        needs_two += [f"metric={metric}"] if metric in ("roc_auc", "average_precision") else []
        if needs_two and count > 2:
            raise BadData("invalid_option", f"`{needs_two[0]}` needs two classes, and there are {count}.")
        if metric == "log_loss" and not options.calibrate:
            raise BadData("invalid_option", "metric=log_loss needs probabilities; use calibrate=true.")
        is_too_wide = encoder.takes_vectors and encoder.width * count * (count - 1) / 2 > _MOST_PAIRED_WEIGHTS
        settled = {
            "metric": metric,
            "commonest": int(counts.argmax()),
            "positive": int(counts[1] <= counts[0]),
            "class_weight": "balanced" if options.goals and _wants_weights(y, options) else options.class_weight,
            "against_rest": count > 2 and (encoder.has_text or is_too_wide),
        }
        return self.model_copy(update=settled).about(options.positive)

    def about(self, positive: str | None) -> Self:
        if positive is None or self.threshold is not None:
            return self
        return self.model_copy(update={"positive": self._named(positive, "positive")})

    def _named(self, name: str, option: str) -> int:
        code = self.code_of(name)
        if code is None:
            raise BadData(
                "unknown_class", f"`{option}` names {quoted([name])}; the classes are {quoted(self.classes)}."
            )
        return code

    def variants(self, y: Floats, options: TrainOptions) -> list[Self]:
        if self.metric != "accuracy" and _wants_weights(y, options):
            return [self.model_copy(update={"class_weight": weights}) for weights in ("none", "balanced")]
        return [self]

    @property
    def settled(self) -> dict[str, Any]:
        return super().settled | {"class_weight": self.class_weight}

    def problems(self, y: Floats, weights: Floats | None, C: float) -> Problems:
        codes = y.astype(np.intp)
        costs = np.ones(len(self.classes))
        if self.class_weight == "balanced":
            costs = balanced_costs(codes, len(costs), weights)
        elif self.class_weight != "none":
            for name, cost in class_costs(self.class_weight).items():
                costs[self._named(name, "class_weight")] = cost
        return class_problems(
            codes, len(costs), C * costs[codes] * (1 if weights is None else weights), self.against_rest
        )

    def numeric_targets(self, y: Floats) -> Floats:
        first = 1 if len(self.classes) == 2 else 0  # of two classes, one says it all
        members = np.equal.outer(y, np.arange(first, len(self.classes))) * 1.0
        members -= members.mean(axis=0)
        return np.asarray(members / (members.std() or 1.0))

    def wants_more_folds(self, y: Floats) -> bool:
        count = len(self.classes)
        if count == 2:
            return len(y) < 4000 or np.bincount(y.astype(np.intp), minlength=2).min() < 500
        return len(y) < (1500 if self.against_rest else max(4000, 200 * count))

    def digest(self, decided: Decided, y: Floats) -> Floats:
        if self.against_rest or len(self.classes) == 2:
            return decided.decisions
        # A row matters only to the pairs that include its own class.
        return np.take_along_axis(decided.decisions, pairs_by_class(len(self.classes))[0][y.astype(np.intp)], axis=1)

    def calibrated(self, digest: Floats, y: Floats, weights: Floats | None, kernel: Kernel) -> Self:
        codes = y.astype(np.intp)
        count = len(self.classes)
        weights = np.ones(len(y)) if weights is None else weights * max(1, len(y) / (weights.sum() or 1))
        if self.against_rest:
            sigmoids = probability.fit_softmax(digest, codes, weights, self.class_weight != "none")
            return self.model_copy(update={"sigmoids": sigmoids})
        pairs, signs = pairs_by_class(count)
        sigmoids = probability.fit_sigmoids(
            digest.ravel(),
            signs[codes].ravel() > 0,
            np.repeat(weights, count - 1),
            pairs[codes].ravel(),
            count * (count - 1) // 2,
        )
        kept = np.column_stack([digest, y, weights])[:: 1 + len(y) // _MOST_KEPT] if count == 2 else None
        return self.model_copy(update={"sigmoids": sigmoids, "out_of_fold": kept})

    def aimed(self, options: Goal) -> Self:
        if not options.goals:
            return self
        if len(self.classes) > 2:
            raise BadData("invalid_option", f"A threshold needs two classes, and there are {len(self.classes)}.")
        self.check_can(Asked(probabilities=True))
        threshold, cut = operating_point.choose(options, self.out_of_fold, self.positive, self.chance_of_positive)
        return self.model_copy(update={"threshold": threshold, "cut": cut})

    def chance_of_positive(self, scores: Floats) -> Floats:
        return self._two_class_shares(scores)[:, self.positive]

    def _two_class_shares(self, scores: Floats) -> Floats:
        assert self.sigmoids is not None
        slope, offset = self.sigmoids[0]
        logits = probability.two_class_logits(scores, slope, offset, even_at_zero=self.class_weight == "none")
        # A score of 0 means the second class, so that class must lead there too.
        return probability.logistic(np.multiply.outer(np.where(logits == 0, 1e-12, logits), [-1, 1]))

    def check_can(self, asked: Asked) -> None:
        if asked.probabilities and self.sigmoids is None:
            raise BadData("not_calibrated", "This version has no probabilities. Train it with calibrate=true.")
        super().check_can(Asked(interval=asked.interval))

    def answer(self, decided: Decided, asked: Asked) -> Answers:
        decisions = decided.decisions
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
        if asked.probabilities:
            answers["probabilities"] = self._probabilities(decisions, winners)
        return answers

    def _probabilities(self, decisions: Floats, winners: Ints) -> Floats:
        assert self.sigmoids is not None
        if len(self.classes) == 2:
            return self._two_class_shares(decisions[:, 0])
        if self.against_rest:
            shares = probability.softmax(decisions * self.sigmoids[:, 0] + self.sigmoids[:, 1])
        else:
            shares = probability.coupled(decisions, self.sigmoids, len(self.classes))
        return probability.led_by(shares, winners) if self.class_weight == "none" else shares

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Explained:
        count = len(self.classes)
        if self.against_rest:
            ranked = np.argsort(-decisions, axis=1, kind="stable")
            base, contributions = machine.explain(X, average, ranked[:, 0])
            other_base, other_contributions = machine.explain(X, average, ranked[:, 1])
            return Explained(base - other_base, contributions - other_contributions, ranked[:, 1])
        pairs, signs = pairs_by_class(count)
        # With two classes the score is always that of the second.
        favoured = np.ones(len(X), dtype=np.intp) if count == 2 else vote(decisions, count)[0]
        closest = (np.take_along_axis(decisions, pairs[favoured], axis=1) * signs[favoured]).argmin(axis=1)
        sign = signs[favoured, closest]
        base, contributions = machine.explain(X, average, pairs[favoured, closest])
        return Explained(sign * base, sign[:, None] * contributions, closest + (closest >= favoured))

    def output_names(self) -> list[tuple[str, str]]:
        if self.against_rest:
            return [("(rest)", name) for name in self.classes]
        return [(self.classes[earlier], self.classes[later]) for earlier, later in class_pairs(len(self.classes))]

    def to_onnx(self, graph: Graph, X: str, decisions: str, asked: Asked) -> None:
        class_onnx.add_outputs(self, graph, decisions, asked.probabilities)

    @property
    def fullest(self) -> Asked:
        return Asked(probabilities=self.sigmoids is not None)

    def judged(self, answers: Answers, y: Floats) -> Evidence:
        return class_report.evidence(answers, y.astype(np.intp), self.positive)

    def totals(self, evidence: Evidence) -> Floats:
        return class_report.confusion(evidence, len(self.classes) + class_report.MOST_STRANGERS)

    def measure(self, metric: str, evidence: Evidence, weights: Floats | None = None) -> float:
        return class_report.measure(metric, evidence, weights, len(self.classes), self.positive)

    def report(self, tally: Tally, strangers: list[str], groups: Ints | None = None) -> Measured:
        judged = class_report.Judged(self.classes, self.commonest, self.positive, self.metric, self.threshold)
        return class_report.report(judged, tally, strangers, groups)
