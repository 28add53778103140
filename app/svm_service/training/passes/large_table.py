"""A table that is too large for memory: its survey, the sample that stands for it, and the passes over all its rows."""

import io
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from svm_service.dataset.dataset import Dataset
from svm_service.dataset.splits import RowSelection
from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.date import Date
from svm_service.features.feature import FitContext
from svm_service.limits import TableLimits
from svm_service.model import file as model_format
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Floats
from svm_service.svm.certificate import Progress
from svm_service.tables.source import PartFiles
from svm_service.training.passes.messages import FanOut, Pass, Sides, unpack
from svm_service.training.passes.pieces import tasks_of
from svm_service.training.passes.survey import Drawn, Survey
from svm_service.training.passes.tasks import pack_request, run_task

_SPARE_ROWS = 1.15  # tasks keep more than is wanted, because the sample ends at the least of their limits


def in_this_process(files: PartFiles, limits: TableLimits) -> FanOut:
    def fan_out(request: Pass, arrays: dict[str, Any], progress: Callable[[float], None]) -> Iterator[bytes]:
        packed = pack_request(request, arrays)
        for task in range(len(request.tasks)):
            progress(task / len(request.tasks))
            yield run_task(files, packed, task, limits)

    return fan_out


class LargeTable:
    def __init__(
        self,
        files: PartFiles,
        header: list[str] | None,
        options: TrainOptions,
        limits: TableLimits,
        fan_out: FanOut,
        test_size: float,
    ) -> None:
        self._files = files
        self._options = options
        self._limits = limits
        self._fan_out = fan_out
        sides = Sides(
            seed=options.seed, test_size=test_size, group=options.column_in("group"), time=options.column_in("time")
        )
        tasks = tasks_of(files, options, limits)
        self._pass = Pass(kind="survey", tasks=tasks, options=options.given, header=header, sides=sides)
        self.room = math.inf  # the bytes that the rows of a pass may take
        self._cleaned: set[str] = set()
        self.passes = 0
        self.seconds_a_pass = 0.0
        self.used_rows = 0  # in the latest pass
        self._failed = {False: 0, True: 0}  # by whether they were held out
        self._first_failure = ""

    def survey(self, rows: int, progress: Progress) -> None:
        started = time.monotonic()
        request = self._pass.model_copy(update={"most": int(_SPARE_ROWS * rows)})
        self._survey = Survey(self._files, self._fan_out(request, {}, progress))
        self.rows = self._survey.rows
        self.passes += 1
        self.seconds_a_pass = time.monotonic() - started
        # Parts with no rows are not opened again.
        tasks = [[piece for piece in task if piece.number in self._survey.part_numbers] for task in self._pass.tasks]
        self._pass = self._pass.model_copy(update={"tasks": list(filter(None, tasks))})
        self.task_shares = self._pass.task_shares

    def draw(self, rows: int) -> Drawn:
        self.drawn = self._survey.draw(rows, self._options, self._limits)
        return self.drawn

    def forget_undrawn(self) -> None:
        self._survey.forget_rows()

    def split_of_sample(self, data: Dataset, rows: RowSelection) -> RowSelection:
        """The sample's rows, each on the side that it will be on in a pass."""
        sides = self._pass.sides
        sides.group, sides.time = rows.split.group, rows.split.time
        sides.stem = rows.found_group.stem if rows.found_group else None
        sides.copied = [column.name for column in data.features] if rows.split.copies and not sides.group else []
        times = rows.splitter.times
        if times is not None and len(rows.test):
            column = next(column for column in data.loaded.columns if column.name == sides.time)
            sides.held_out_from = float(times[rows.test].min())
            if not column.is_numbers or Date.recognises(column):
                sides.dates = Date.fit(column, FitContext(rows.usable, None, "none", 1, False, False, []))
        # The survey's sums hold what the model takes for missing, and were not made for a split that was found.
        is_found = bool(rows.found or sides.copied)
        self._cleaned = {column.name for column in data.loaded.columns if is_found or column.implausible.size}
        flags = sides.of(data.loaded.batch, data.loaded.table.names, self.drawn.ids)
        train, test = (rows.usable[side[rows.usable]] for side in flags)
        if len(train) < 2 or (sides.test_size and not len(test) and (sides.group or sides.time)):
            raise Errors.cannot_split("There are too few groups or times to hold rows out. Change `test_size`.")
        return replace(rows, train=train, test=test, notices=[])

    def train_on_all(self) -> None:
        self._pass.sides = Sides(seed=self._options.seed, test_size=0)

    def moments(self, column: str) -> tuple[float, float] | None:
        """A column's mean and standard deviation over all training rows, if the survey knows them."""
        is_unknown = self._options.weight or self._options.missing or column in self._cleaned
        return None if is_unknown else self._survey.moments(column)

    def read(self, model: Model, progress: Progress, arrays: dict[str, Floats], **fields: Any) -> Iterator[Any]:
        """One pass. Yields what each task found."""
        model_format.write(model, file := io.BytesIO())
        request = self._pass.model_copy(update=fields | {"number": self.passes})
        is_held_out = request.kind == "score"
        # No task reads these. They put the model into the request's digest, which leaves the model's file out.
        arrays = arrays | {
            "machine": model.machine.decide(model.sample),
            "scales": np.array(model.encoder.term_scaling),
        }
        self.passes += 1
        self.used_rows = self._failed[is_held_out] = 0
        for task in map(unpack, self._fan_out(request, arrays | {"model": file.getvalue()}, progress)):
            self.used_rows += task["rows"]
            self._failed[is_held_out] += task["failed"]
            self._first_failure = self._first_failure or task["first_failure"]
            yield task["found"]

    def totals_of(self, model: Model, progress: Progress) -> tuple[Floats, int]:
        """The report's totals over every held-out row, and their number."""
        totals = sum(self.read(model, progress, {}, kind="score"), np.zeros(()))
        return totals, self.used_rows

    def notices(self, unused: int) -> list[Notice]:
        notices = []
        if failed := sum(self._failed.values()):
            notices.append(
                Warnings.rows_failed(f"Left out {counted(failed, 'row')} that cannot be read. {self._first_failure}")
            )
        if unused > failed:
            options = self._options
            sides = self._pass.sides
            why = "no label" + " or no weight" * bool(options.weight)
            why += ", or a `group` and a `time` on different sides of the split" * bool(sides.group and sides.time)
            notices.append(
                Warnings.rows_skipped(f"Left out {counted(unused - failed, 'row')} of the whole table, with {why}.")
            )
        return notices
