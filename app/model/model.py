"""A trained model. It never changes, so any number of requests may share it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from app.errors import BadData
from app.model.encoder import Encoder
from app.model.machine import Floats, Ints, LinearMachine, Machine, duels, rows_per_block, vote
from app.model.names import IRIS_NAMES, match_names
from app.model.one_row import MAX_WEIGHTS, OneRow
from app.model.probability import probabilities
from app.schemas import Facts, Scores

_BLOCK_CELLS = 2**20


@dataclass(frozen=True)
class Model:
    facts: Facts
    held_out: Scores | None
    encoder: Encoder
    machine: Machine
    sigmoids: Floats | None  # a slope and an offset for each class pair
    columns: list[str]  # every column of the training file
    commonest: int  # the commonest training class
    term_means: Floats  # of the encoded training rows
    term_deviations: Floats
    sample: Floats  # some encoded training rows, for plots
    sample_classes: Ints

    @cached_property
    def block_rows(self) -> int:
        """How many rows to answer at once, in bounded memory."""
        return max(1, min(rows_per_block(self.machine), _BLOCK_CELLS // len(self.encoder.terms)))

    @cached_property
    def one_row(self) -> OneRow | None:
        machine = self.machine
        if isinstance(machine, LinearMachine) and self.encoder.all_numbers and machine.weights.size <= MAX_WEIGHTS:
            return OneRow(self.encoder, machine, len(self.facts.classes))
        return None

    def classify(self, raw: Floats) -> tuple[Ints, Floats]:
        """The winning class and the score of each raw row."""
        winners, scores = np.empty(len(raw), dtype=np.intp), np.empty(len(raw))
        for at in range(0, len(raw), self.block_rows):
            rows = slice(at, at + self.block_rows)
            decisions = self.machine.decide(self.encoder.encode(raw[rows]))
            winners[rows], scores[rows] = vote(decisions, len(self.facts.classes))
        return winners, scores

    def check_can(self, with_probabilities: bool, with_explanation: bool) -> None:
        if with_probabilities and self.sigmoids is None:
            raise BadData("not_calibrated", "This version has no probabilities. Train it with calibrate=true.")
        if with_explanation and not isinstance(self.machine, LinearMachine):
            raise BadData("not_linear", "Only linear models have exact explanations. Train with kernel=linear.")

    def probabilities(self, decisions: Floats, winners: Ints) -> Floats:
        assert self.sigmoids is not None
        return probabilities(decisions, self.sigmoids, winners, len(self.facts.classes))

    def explain(self, X: Floats, decisions: Floats, winners: Ints) -> tuple[Floats, Floats, Ints]:
        """For each row: the average row's score, what each feature adds, and the rival class."""
        assert isinstance(self.machine, LinearMachine)
        n_classes, rows = len(self.facts.classes), np.arange(len(X))
        pairs, signs = duels(n_classes)
        # With two classes the score is always that of the second.
        favoured = np.ones(len(X), dtype=np.intp) if n_classes == 2 else winners
        closest = (decisions[rows[:, None], pairs[favoured]] * signs[favoured]).argmin(axis=1)
        pair, sign = pairs[favoured, closest], signs[favoured, closest]
        weights = self.machine.weights[pair] * sign[:, None]
        base = weights @ self.term_means + sign * self.machine.bias[pair]
        contributions = np.add.reduceat(weights * (X - self.term_means), self.encoder.starts, axis=1)
        return base, contributions, closest + (closest >= favoured)

    def locate(self, names: list[str]) -> list[int | None]:
        """For each training column, its place among the names that a caller sent."""
        places = match_names(self.columns, names)
        positions = [feature.position for feature in self.encoder.features]
        if self._takes_iris_names and all(places[position] is None for position in positions):
            for position, place in zip(positions, match_names(IRIS_NAMES, names), strict=True):
                places[position] = place
        return places

    @property
    def _takes_iris_names(self) -> bool:
        unnamed = all(f.name == f"x{f.position + 1}" for f in self.encoder.features)
        return unnamed and self.encoder.all_numbers and len(self.encoder.features) == len(IRIS_NAMES)

    def linear_form(self) -> dict[str, Any]:
        """W and b in the file's own units, or nothing for a kernel model."""
        if not isinstance(self.machine, LinearMachine):
            return {}
        encoder = self.encoder
        W = self.machine.weights / encoder.term_spread
        return {
            "terms": encoder.terms,
            "W": W.tolist(),
            "b": (self.machine.bias - W @ encoder.term_centre).tolist(),
            "term_spreads": (self.term_deviations * encoder.term_spread).tolist(),
        }

    def row_schema(self) -> dict[str, Any]:
        """The JSON Schema of one row, with a typical row as its example."""
        properties: dict[str, Any] = {}
        example: dict[str, Any] = {}
        for feature in self.encoder.features:
            if feature.type == "number":
                kind, example[feature.name] = "number", feature.fill
                details: dict[str, Any] = {"description": f"From {feature.low:g} to {feature.high:g} in training."}
            else:
                kind, example[feature.name] = "string", feature.levels[feature.commonest]
                details = {"examples": feature.levels}
            properties[feature.name] = {"type": [kind, "null"] if feature.has_gaps else kind, **details}
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": properties,
            "required": self.encoder.names,
            "examples": [example],
        }
