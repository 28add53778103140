"""A row's labels: those whose scores reach their cuts."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from svm_service.svm.arrays import Floats, Ints, logistic
from svm_service.svm.machine import Machine
from svm_service.tasks.answerer import (
    Answerer,
    Answers,
    Attribution,
    Extras,
    RowBlock,
    check_calibrated,
    probability_fields,
)
from svm_service.tasks.multilabel.record import Multilabel

_MAX_EXPLAINED = 5  # labels of a row
_MAX_WATCHED = 50  # the commonest labels, whose shares are watched for drift


class MultilabelAnswerer(Answerer[Multilabel]):
    prediction_field = "labels"
    score_field = "_scores"

    @property
    def fields(self) -> tuple[str, ...]:
        return ("labels",)

    @property
    def output_count(self) -> int:
        return len(self.task.classes)

    @property
    def class_pairs(self) -> list[tuple[str, str]]:
        return [("(without)", name) for name in self.task.classes]

    def directions(self) -> dict[str, Floats]:
        return dict(zip(self.task.classes, np.eye(self.output_count), strict=True))

    def check_supports(self, extras: Extras) -> None:
        check_calibrated(extras, self.task.sigmoids is not None)
        super().check_supports(Extras(interval=extras.interval))

    @cached_property
    def _cuts(self) -> Floats:
        return self.task.cuts

    def logits(self, decisions: Floats) -> Floats:
        sigmoids = self.task.sigmoids
        return decisions if sigmoids is None else decisions * sigmoids[:, 0] + sigmoids[:, 1]

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        leads = block.decisions - self._cuts
        answers: Answers = {"labels": leads >= 0, "_scores": leads.max(axis=1)}
        if extras.probabilities or extras.top:
            answers |= probability_fields(logistic(self.logits(block.decisions)), extras)
        return answers

    def uncertainties(self, block: RowBlock) -> Floats:
        return np.asarray(-np.abs(block.decisions - self._cuts).min(axis=1))

    def _ranked(self, decisions: Floats) -> Ints:
        """Each row's own labels first, and then the others, each likeliest first."""
        return np.lexsort([-self.logits(decisions), decisions < self._cuts])

    def _attribution(
        self, machine: Machine, X: Floats, decisions: Floats, average: Floats, labels: Ints
    ) -> Attribution:
        """A label's score is 0 at its cut."""
        base, contributions = machine.explain(X, average, labels)
        scores = decisions[np.arange(len(X)), labels] - self._cuts[labels]
        return Attribution(base - self._cuts[labels], contributions, about={"label": labels, "score": scores})

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        return self._attribution(machine, X, decisions, average, self._ranked(decisions)[:, 0])

    def explain_further(
        self, machine: Machine, X: Floats, decisions: Floats, average: Floats
    ) -> Iterator[tuple[Ints, Attribution]]:
        counts = (decisions >= self._cuts).sum(axis=1)
        ranked = self._ranked(decisions)
        for place in range(1, min(counts.max(), _MAX_EXPLAINED)):
            rows = np.flatnonzero(counts > place)
            yield rows, self._attribution(machine, X[rows], decisions[rows], average, ranked[rows, place])

    @cached_property
    def _watched(self) -> Ints:
        assert self.task.shares is not None
        return np.argsort(-self.task.shares, kind="stable")[:_MAX_WATCHED]

    @property
    def drift_parts(self) -> list[list[str]]:
        return [[], *(["", self.task.classes[code]] for code in self._watched)]

    def drift_values(self, answers: Answers) -> Floats:
        """Each row's number of labels, and then whether it has each watched one."""
        return np.column_stack([answers["labels"].sum(axis=1), answers["labels"][:, self._watched]]).astype(float)
