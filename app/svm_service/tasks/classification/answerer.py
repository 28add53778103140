"""A classifier's label, score and probabilities."""

from typing import Any

import numpy as np

from svm_service.svm.arrays import Floats, Ints, logistic
from svm_service.svm.machine import Machine
from svm_service.svm.one_vs_one import class_pairs, pairs_by_class, vote
from svm_service.tasks.answerer import (
    Answerer,
    Answers,
    Attribution,
    Extras,
    RowAnswerer,
    RowBlock,
    check_calibrated,
    probability_fields,
)
from svm_service.tasks.classification import odds, probability
from svm_service.tasks.classification.record import Classification
from svm_service.tasks.classification.sure import UNFAMILIAR, Sureness


class ClassAnswerer(Answerer[Classification]):
    @property
    def fields(self) -> tuple[str, ...]:
        return (*super().fields, "sure") if self.task.sure_precision else super().fields

    @property
    def output_count(self) -> int:
        return len(self.class_pairs)

    @property
    def class_pairs(self) -> list[tuple[str, str]]:
        classes = self.task.classes
        if self.task.against_rest:
            return [("(rest)", name) for name in classes]
        return [(classes[earlier], classes[later]) for earlier, later in class_pairs(len(classes))]

    def directions(self) -> dict[str, Floats]:
        classes = self.task.classes
        if self.task.against_rest:
            return dict(zip(classes, np.eye(len(classes)), strict=True))
        earlier, later = np.transpose(class_pairs(len(classes)))
        return {name: 1.0 * (later == code) - (earlier == code) for code, name in enumerate(classes)}

    @property
    def report_extras(self) -> Extras:
        return Extras(probabilities=self.task.sigmoids is not None, confidence=bool(self.task.sure_precision))

    def check_supports(self, extras: Extras) -> None:
        check_calibrated(extras, self.task.sigmoids is not None)
        super().check_supports(Extras(interval=extras.interval))

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        decisions = block.decisions
        count = len(self.task.classes)
        winners: Ints
        if count == 2:
            scores = decisions[:, 0]
            winners = (scores >= self.task.cut).view(np.int8)
        elif self.task.against_rest:
            winners = decisions.argmax(axis=1)
            scores = np.diff(np.partition(decisions, -2, axis=1)[:, -2:])[:, 0]
        else:
            winners, scores = vote(decisions, count)
        answers: Answers = {"label": winners, "score": scores}
        sureness = self.task.sureness
        if sureness and (sureness.precision or extras.confidence):
            confidences = self._confidences(block, sureness)
            answers |= {"sure": confidences >= sureness.cut} if sureness.precision else {}
            answers |= {"_confidence": confidences} if extras.confidence else {}
        if extras.probabilities or extras.top:
            answers |= probability_fields(self._probabilities(decisions, winners), extras)
        return answers

    def _confidences(self, block: RowBlock, sureness: Sureness) -> Floats:
        confidences = odds.winners_and_confidences(self.task, odds.evidence_of(self.task, block.decisions))[1]
        if sureness.familiarity is None or block.X is None or not len(block.values):
            return confidences
        return np.where(sureness.familiarity.is_familiar(block), confidences, UNFAMILIAR)

    def uncertainties(self, block: RowBlock) -> Floats:
        return np.asarray(-np.abs(self.answer(block, Extras())["score"] - self.task.cut))

    def row_answerer(self) -> RowAnswerer | None:
        classes = self.task.classes
        cut = self.task.cut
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

        if self.task.against_rest or self.task.sure_precision:
            return None
        return of_two_classes if len(classes) == 2 else by_vote

    def positive_probability(self, scores: Floats) -> Floats:
        return self._two_class_probabilities(scores)[:, self.task.positive]

    def _linked(self, decisions: Floats) -> Floats:
        link = self.task.link_warp
        return link.apply(decisions) if link else decisions

    def _two_class_probabilities(self, scores: Floats) -> Floats:
        assert self.task.sigmoids is not None
        slope, offset = self.task.sigmoids[0]
        linked = self._linked(scores[:, None])[:, 0]
        logits = probability.two_class_logits(linked, slope, offset, even_at_zero=self.task.class_weight == "none")
        # A score of 0 means the second class, so that class must lead there too.
        return logistic(np.multiply.outer(np.where(logits == 0, 1e-12, logits), [-1, 1]))

    def _probabilities(self, decisions: Floats, winners: Ints) -> Floats:
        assert self.task.sigmoids is not None
        if len(self.task.classes) == 2:
            return self._two_class_probabilities(decisions[:, 0])
        if self.task.against_rest:
            probabilities = probability.softmax(
                self._linked(decisions) * self.task.sigmoids[:, 0] + self.task.sigmoids[:, 1]
            )
        else:
            probabilities = probability.pairwise_coupling(decisions, self.task.sigmoids, len(self.task.classes))
        return (
            probability.with_winner_on_top(probabilities, winners)
            if self.task.class_weight == "none"
            else probabilities
        )

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        """With more than two classes, what is explained is the winner's lead over its closest rival."""
        count = len(self.task.classes)
        if self.task.against_rest:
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
