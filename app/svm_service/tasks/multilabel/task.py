"""Several labels a row, as a two-class problem for each label. Out-of-fold scores set each threshold.

A row's target has a 0 or a 1 for each label, and last the number of its labels that the model does not know.
"""

from collections.abc import Container, Iterator
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import orjson

from svm_service.cells import tags
from svm_service.cells.batch import Cell, Cells, Style, text_of
from svm_service.errors import ServiceError, counted, in_sentence, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.limits import TableLimits
from svm_service.schemas import Label, Measured, MultilabelScores, Notice
from svm_service.schemas.options import ColumnOptions, Extras, TrainOptions
from svm_service.svm.arrays import Flags, Floats, Ints, Matrix, logistic, rows_with_nan
from svm_service.svm.machine import Machine
from svm_service.svm.problem import Problem, Problems
from svm_service.tasks import label_column
from svm_service.tasks.answers import Answers, Attribution, RowBlock, check_calibrated, probability_fields
from svm_service.tasks.classification.classes import MAX_UNKNOWN_LABELS
from svm_service.tasks.classification.probability import fit_sigmoids
from svm_service.tasks.metrics import Ranking, Results, Tally, share_changes
from svm_service.tasks.multilabel.labels import is_unlabelled, label_key, labels_in, read_labels, usual_separator
from svm_service.tasks.multilabel.report import f1_metrics, label_counts, multilabel_report
from svm_service.tasks.targets import Targets, training_skip_notices
from svm_service.tasks.task import CalibrationRows, Task

# By class_weight. On GoEmotions, the hinge loss ignores a rare label with less than sqrt, and ranks it worse with more.
_BALANCES = {"none": 0.0, "sqrt": 0.5, "balanced": 1.0}
_SCORE_BINS = 200  # Platt's sigmoid is fitted to so many means of a label's scores, which is far faster
_ROWS_OF_RAREST = 50
_MAX_CALIBRATION_ROWS = 8000
_MIN_THRESHOLD = 0.05
_MAX_EXPLAINED = 5  # labels of a row
_MAX_WATCHED = 50  # the commonest labels, whose shares are watched for drift


def _fit_binned_sigmoids(scores: Floats, has_label: Flags, weights: Floats) -> Floats:
    count = scores.shape[1]
    if not len(scores):
        return np.tile([2.0, 0.0], (count, 1))
    bins = ((scores - scores.min(axis=0)) / (np.ptp(scores, axis=0) + 1e-300) * (_SCORE_BINS - 1)).astype(np.intp)
    keys = ((np.arange(count) * _SCORE_BINS + bins) * 2 + has_label).ravel()
    totals = np.bincount(keys, np.repeat(weights, count)).astype(float)
    used = np.flatnonzero(totals)
    means = np.bincount(keys, (scores * weights[:, None]).ravel())[used] / totals[used]
    return fit_sigmoids(means, used % 2 == 1, totals[used], used // (2 * _SCORE_BINS), count)


def _best_f1(has_label: Flags, probabilities: Floats, weights: Floats) -> float:
    if not has_label.any():
        return 0.0
    _, found, false = Ranking.of(has_label, probabilities, weights)
    return float((2 * found / (found + false + found[-1])).max())


class Multilabel(Task):
    name: Literal["multilabel"] = "multilabel"
    metric: str = "micro_f1"
    classes: list[str]
    separator: str  # between the labels of a cell in training
    writes_lists: bool = False  # whether those cells were JSON lists instead
    has_empty_cells: bool = False  # whether some were empty, for no labels
    loss: str = "hinge"
    balance: float = 0.0  # the power of a label's rarity, by which its rows weigh more: 1 for class_weight=balanced
    shares: Floats | None = None  # of the training rows that have each label
    sigmoids: Floats | None = None  # Platt's slope and offset for each label
    thresholds: Floats | None = None  # the probability from which each is given

    accepted_options = ("class_weight", "loss", "tune", "C", "calibrate")
    metrics = ("micro_f1", "macro_f1")
    takes_lists = True
    prediction_field = "labels"
    score_field = "_scores"
    report_type = MultilabelScores

    @property
    def labels(self) -> list[str]:
        return self.classes

    @property
    def has_one_label(self) -> bool:
        return False

    def joined_labels(self, labels: list[str]) -> str:
        return orjson.dumps(labels).decode() if self.writes_lists else self.separator.join(labels)

    @property
    def cuts(self) -> Floats:
        """The thresholds as scores."""
        if self.sigmoids is None or self.thresholds is None:
            return np.zeros(len(self.classes))
        return np.asarray((np.log(self.thresholds / (1 - self.thresholds)) - self.sigmoids[:, 1]) / self.sigmoids[:, 0])

    @property
    def operating_point(self) -> dict[str, Any]:
        thresholds = None if self.thresholds is None else dict(zip(self.classes, self.thresholds.tolist(), strict=True))
        return super().operating_point | {"thresholds": thresholds}

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        if self.shares is None or self.shares.shape != (outputs,) or len(self.separator) != 1:
            return False
        if self.sigmoids is None or self.thresholds is None:
            return self.sigmoids is None and self.thresholds is None
        are_probabilities = bool(((self.thresholds > 0) & (self.thresholds < 1)).all())
        return self.sigmoids.shape == (outputs, 2) and self.thresholds.shape == (outputs,) and are_probabilities

    # Reading the target

    @classmethod
    def guess_column(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        lists = list(filter(label_column.holds_label_lists, columns))
        return label_column.find_label(lists or columns, limits.max_classes)

    @classmethod
    def from_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        assert target is not None
        texts = list(map(text_of, target.cells.values))
        separator = usual_separator(texts)
        classes, notices = read_labels(target, texts, separator, limits)
        writes_lists = sum(text.startswith("[") for text in texts) > len(texts) / 2
        task = cls(classes=classes, separator=separator, writes_lists=writes_lists, has_empty_cells="" in texts)
        return task, notices

    @property
    def column_type(self) -> str:
        return "tags"

    @property
    def class_names(self) -> list[str]:
        return self.classes

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {label_key(name): code for code, name in enumerate(self.classes)}

    def _labels_in(self, text: str) -> list[str] | None:
        """A later file may join them otherwise, so this takes the reading that leaves the fewest unknown."""
        if label_key(text) in self._codes:
            return [text]
        labels = labels_in(text, self.separator)
        if not labels or self._known_share(labels) == 1:
            return labels
        marks = (self.separator, tags.usual_separator([text]))
        readings = [labels_in(text, mark, self._codes) or labels for mark in marks]
        by_spaces = text.split()
        return by_spaces if self._known_share(by_spaces) == 1 else max(readings, key=self._known_share)

    def _known_share(self, labels: list[str]) -> float:
        return sum(label_key(label) in self._codes for label in labels) / max(len(labels), 1)

    def read_targets(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """An empty cell has no labels. One such as ? or NA has no target."""
        found = np.zeros((len(cells.values), len(self.classes) + 1))
        for targets, text in zip(found, map(text_of, cells.values), strict=True):
            labels = self._labels_in(text)
            if labels is None or is_unlabelled(text, self._codes):
                targets[:] = np.nan
                continue
            targets[[self._codes[key] for key in map(label_key, labels) if key in self._codes]] = 1
            for label in (label for label in labels if label_key(label) not in self._codes):
                targets[-1] += 1
                if label not in unknown_labels and len(unknown_labels) < MAX_UNKNOWN_LABELS:
                    unknown_labels.append(label)
        return found[cells.codes]

    def read_training(self, target: Column) -> tuple[Targets, list[Notice]]:
        y = self.read_targets(target.cells, target.style, [])
        notices = training_skip_notices(target, rows_with_nan(y))
        is_empty = np.array([not text_of(cell) for cell in target.cells.values])[target.cells.codes]
        if is_empty.any():
            message = (
                f"{target.name!r} is empty in {counted(int(is_empty.sum()), 'row')}, from "
                f"{in_sentence(target.batch.location(int(is_empty.argmax())))}. They train as rows that have none of "
                "the labels. Write ? in those that are not labelled yet."
            )
            notices.append(Warnings.empty_labels(message, columns=[target.name]))
        return y, notices

    def shown_targets(self, y: Targets) -> list[Label]:
        return [[self.classes[code] for code in np.flatnonzero(row[: len(self.classes)])] for row in y]

    def feedback_texts(self, cells: list[Cell], decimal: str) -> list[str]:
        """An empty cell means what it did in training."""
        return [text or "[]" * self.has_empty_cells for text in map(text_of, cells)]

    def feedback_error(self, sentence: str) -> ServiceError:
        return Errors.invalid_label(f"{sentence}, and must be a list of labels.")

    def strata(self, y: Targets) -> Ints:
        """Each row's rarest label, so that a rare one is on both sides of a split."""
        has_label = y[:, :-1] > 0
        rarest_first = np.argsort(has_label.sum(axis=0), kind="stable")
        strata = np.where(has_label.any(axis=1), has_label[:, rarest_first].argmax(axis=1), len(self.classes))
        return np.unique(strata, return_inverse=True)[1]

    # Training

    def accurate_options(self, request: TrainOptions) -> dict[str, Any]:
        return {"class_weight": "sqrt"} if request.loss == "hinge" and request.calibrate else {}

    @property
    def resolved_options(self) -> dict[str, Any]:
        names = {balance: name for name, balance in _BALANCES.items()}
        return super().resolved_options | {"class_weight": names[self.balance]}

    def prepare(self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        if options.class_weight not in _BALANCES:
            raise Errors.invalid_option(
                "`class_weight` for task=multilabel: give none or balanced.", options=["class_weight"]
            )
        fields = {
            "metric": options.metric,
            "loss": options.loss,
            "balance": _BALANCES[options.class_weight],
            "shares": np.average(y[:, :-1], axis=0, weights=weights),
        }
        return self.model_copy(update=fields)

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        costs = np.full(len(y), C) if weights is None else C * weights
        ones = np.ones(len(y))

        def problem(label: int) -> Problem:
            has_label = y[:, label] > 0
            share = np.average(has_label, weights=weights)
            factors = (2 * np.where(has_label, share, 1 - share)) ** -self.balance
            return Problem(np.where(has_label, 1.0, -1.0), costs * factors, ones)

        return Problems(len(self.classes), problem, share_costs=not self.balance).with_loss(self.loss)

    def for_blend(self, searched: Container[str]) -> tuple[Self, Self]:
        """The parts are solved for all labels at once, so each row has one weight."""
        task = self.model_copy(update={"loss": "squared", "balance": 0.0})
        return task, task

    def with_choices(self) -> Self:
        sentence = "Each label has its own threshold, chosen for F1 on rows that it did not see."
        return self if self.thresholds is None else self.model_copy(update={"choices": [sentence]})

    def standardised_targets(self, y: Targets) -> Floats:
        centred = y[:, :-1] - y[:, :-1].mean(axis=0)
        return np.asarray(centred / (centred.std() or 1.0))

    @property
    def is_scored_calibrated(self) -> bool:
        return True

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        has_too_few = len(y) < _MAX_CALIBRATION_ROWS and y[:, :-1].sum(axis=0).min() < _ROWS_OF_RAREST
        return bool(super().needs_more_calibration_rows(y) or has_too_few)

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return block.decisions

    def calibrate(self, rows: CalibrationRows) -> Self:
        inputs, has_label, weights = rows.inputs, rows.y[:, :-1] > 0, rows.row_weights
        sigmoids = _fit_binned_sigmoids(inputs, has_label, weights)
        probabilities = logistic(inputs * sigmoids[:, 0] + sigmoids[:, 1])
        # With true probabilities, the best threshold is half of the best F1 (Lipton, Elkan and Naryanaswamy, 2014).
        # That is far steadier than the best cut of a rare label's few rows.
        by_label = np.array([_best_f1(*label, weights) for label in zip(has_label.T, probabilities.T, strict=True)])
        pooled = _best_f1(has_label.ravel(), probabilities.ravel(), np.repeat(weights, has_label.shape[1]))
        # Micro F1 is highest with one threshold for all, but that seldom gives a rare label.
        best = by_label if self.metric == "macro_f1" else (2 * by_label + pooled) / 3
        thresholds = np.where(has_label.any(axis=0), best / 2, 0.5).clip(min=_MIN_THRESHOLD)
        return self.model_copy(update={"sigmoids": sigmoids, "thresholds": thresholds})

    def suspicions(self, rows: CalibrationRows) -> tuple[Floats, Targets]:
        """By the label that is most surely missing, or most surely not due."""
        inputs, y = rows.inputs, rows.y
        given = inputs >= self.cuts
        against = np.where(y[:, :-1] > 0, -1, 1) * self.logits(inputs)
        differs = (given != y[:, :-1]).any(axis=1)
        return np.where(differs, against.max(axis=1), against.max(axis=1).clip(max=0)), np.pad(
            given * 1.0, ((0, 0), (0, 1))
        )

    # Answering

    @property
    def fields(self) -> tuple[str, ...]:
        return ("labels",)

    @property
    def output_count(self) -> int:
        return len(self.classes)

    @property
    def class_pairs(self) -> list[tuple[str, str]]:
        return [("(without)", name) for name in self.classes]

    def directions(self) -> dict[str, Floats]:
        return dict(zip(self.classes, np.eye(self.output_count), strict=True))

    def check_supports(self, extras: Extras) -> None:
        check_calibrated(extras, self.sigmoids is not None)
        super().check_supports(Extras(interval=extras.interval))

    def logits(self, decisions: Floats) -> Floats:
        sigmoids = self.sigmoids
        return decisions if sigmoids is None else decisions * sigmoids[:, 0] + sigmoids[:, 1]

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        leads = block.decisions - self.cuts
        answers: Answers = {"labels": leads >= 0, "_scores": leads.max(axis=1)}
        if extras.probabilities or extras.top:
            answers |= probability_fields(logistic(self.logits(block.decisions)), extras)
        return answers

    def uncertainties(self, block: RowBlock) -> Floats:
        return np.asarray(-np.abs(block.decisions - self.cuts).min(axis=1))

    def _ranked(self, decisions: Floats) -> Ints:
        """Each row's own labels first, and then the others, each likeliest first."""
        return np.lexsort([-self.logits(decisions), decisions < self.cuts])

    def _attribution(
        self, machine: Machine, X: Floats, decisions: Floats, average: Floats, labels: Ints
    ) -> Attribution:
        """A label's score is 0 at its cut."""
        base, contributions = machine.explain(X, average, labels)
        scores = decisions[np.arange(len(X)), labels] - self.cuts[labels]
        return Attribution(base - self.cuts[labels], contributions, about={"label": labels, "score": scores})

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        return self._attribution(machine, X, decisions, average, self._ranked(decisions)[:, 0])

    def explain_further(
        self, machine: Machine, X: Floats, decisions: Floats, average: Floats
    ) -> Iterator[tuple[Ints, Attribution]]:
        counts = (decisions >= self.cuts).sum(axis=1)
        ranked = self._ranked(decisions)
        for place in range(1, min(counts.max(), _MAX_EXPLAINED)):
            rows = np.flatnonzero(counts > place)
            yield rows, self._attribution(machine, X[rows], decisions[rows], average, ranked[rows, place])

    @property
    def _watched(self) -> Ints:
        assert self.shares is not None
        return np.argsort(-self.shares, kind="stable")[:_MAX_WATCHED]

    @property
    def drift_parts(self) -> list[list[str]]:
        return [[], *(["", self.classes[code]] for code in self._watched)]

    def drift_values(self, answers: Answers) -> Floats:
        """Each row's number of labels, and then whether it has each watched one."""
        return np.column_stack([answers["labels"].sum(axis=1), answers["labels"][:, self._watched]]).astype(float)

    # Reporting

    def results(self, answers: Answers, y: Targets) -> Results:
        return {"truth": y[:, :-1] > 0, "unknown": y[:, -1], "labels": answers["labels"]}

    def totals(self, results: Results) -> Floats:
        is_exact = (results["truth"] == results["labels"]).all(axis=1) & (results["unknown"] == 0)
        return np.append(label_counts(results, None), is_exact.sum())

    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float:
        return f1_metrics(label_counts(results, weights))[metric]

    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured:
        return multilabel_report(self, tally, unknown_labels, groups)

    def label_changes(self, before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
        if isinstance(before, MultilabelScores) and isinstance(now, MultilabelScores):
            return share_changes(before, now)
        return []

    def unscored_notices(self, y: Targets) -> list[Notice]:
        unscored = [self.classes[code] for code in np.flatnonzero(~y[:, :-1].any(axis=0))]
        message = f"Not scored: {quoted(unscored)}. No held-out row has such a label."
        return [Warnings.class_too_small(message)] if unscored else []
