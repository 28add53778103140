"""Scoring a new model on its held-out rows or its test file, by the same steps as any later file."""

from dataclasses import replace
from typing import IO, Any

import numpy as np

from app.errors import BadData, ServiceError, counted
from app.model.batch import Batch, text_of
from app.model.doubts import Doubts
from app.model.encoder import fingerprints
from app.model.matrix import Ints
from app.model.metrics import Evidence
from app.model.model import Model
from app.model.names import level_key
from app.options import LabelOptions, ReadOptions, TrainOptions
from app.schemas import Notice
from app.settings import TableLimits
from app.tables.accuracy import LabelledRows, with_target
from app.tables.binding import Binding, open_for
from app.tables.dataset import Dataset
from app.training import leaks
from app.training.rows import ChosenRows

_MOST_KEPT = 200_000  # held-out scores, with which a later threshold is judged


class HeldOut:
    def __init__(
        self,
        model: Model,
        data: Dataset,
        rows: ChosenRows,
        test_file: IO[bytes] | None,
        options: TrainOptions,
        limits: TableLimits,
    ) -> None:
        self._data = data
        self._rows = rows
        self._is_a_file = test_file is not None
        self._wants_a_score = bool(options.test_size)
        self.batch: Batch | None = None
        self.groups: Ints | None = None
        self.predicted: Evidence = {}
        self._overlaps: list[Notice] = []
        if test_file is not None:
            self._open(model, test_file, options, limits)
            return
        positions = [feature.position for feature in model.encoder.features]
        self.binding = Binding(model, data.loaded.table, positions, data.target.position if data.target else None)
        if len(rows.test):
            self.batch = data.loaded.some(rows.test)
            self.groups = None if rows.splitter.groups is None else rows.splitter.groups[rows.test]

    def _open(self, model: Model, file: IO[bytes], options: TrainOptions, limits: TableLimits) -> None:
        try:
            binding = open_for(model, file, ReadOptions(date_order=options.date_order), limits)
            self.binding = with_target(binding, LabelOptions())
            parts = list(binding.table.sound_batches())
        except ServiceError as error:
            raise type(error)(error.code, f"In `test_file`: {error.detail}") from None
        self.batch = type(parts[0]).join(parts)
        group = self._data.helpers.get("group")
        if group and (place := model.locate(binding.table.names)[group.position]) is not None:
            values, self.groups = self.batch.cells(place)
            known = set(map(level_key, group.levels.names))
            if count := sum(level_key(text_of(value)) in known for value in values):
                message = f"`test_file` shares {counted(count, 'value')} of {group.name!r} with the training rows."
                self._overlaps.append(Notice(code="possible_group_leak", message=message))

    def scored(self, doubts: Doubts, column_leaks: list[Notice]) -> Model:
        """The model with its report, and with the warnings about that in its facts."""
        model = self.binding.model
        classes = model.facts.classes
        if self.batch is None:
            model.facts.warnings += leaks.unscored_notices(classes, np.empty(0)) * self._wants_a_score + column_leaks
            return model
        labelled = LabelledRows(self.binding)
        try:
            rows, y, places = labelled.read_whole(self.batch)
            tally = model.new_tally()
            for evidence in model.evidence(rows, y):
                tally.add(evidence)
            groups = None if self.groups is None or len(tally.sample["truth"]) < len(y) else self.groups[places]
            scores = model.task.report(tally, labelled.strangers, groups)
        except BadData as error:
            raise BadData(error.code, "In `test_file`: " * self._is_a_file + error.detail) from None
        self.predicted = tally.sample
        scores.cross_validation = model.facts.cross_validation
        scores.warnings += leaks.unscored_notices(classes, y)
        scores.warnings += leaks.repeat_notices(leaks.times_among(fingerprints(rows), model.trained_on) > 0)
        scores.warnings += column_leaks + self._overlaps
        if self._is_a_file:
            own = self.binding.table.notices + labelled.notices()
            scores.warnings[:0] = [Notice(code=n.code, message=f"In `test_file`: {n.message}") for n in own]
        else:
            doubts.add_gaps(rows)
            if "group" not in self._data.helpers:
                scores.warnings += leaks.group_leak_notices(self._data, self._rows.train, self._rows.test)
        model.facts.rows.test = len(y)
        model.facts.warnings += scores.warnings
        kept: Any = None
        if len(classes) == 2 and not labelled.strangers:
            sample = tally.sample
            owners = np.full(len(sample["truth"]), -1) if groups is None else groups
            kept = np.column_stack([sample["score"], sample["truth"], owners])[:: 1 + len(owners) // _MOST_KEPT]
        return replace(model, held_out=scores, held_out_scores=kept)
