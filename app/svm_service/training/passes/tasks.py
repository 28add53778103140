"""One task of a pass: reading its pieces with the model's encoder, and adding up what the pass asks for."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.features.encoder import Rows
from svm_service.features.number import Number
from svm_service.limits import TableLimits
from svm_service.model import file as model_format
from svm_service.model.model import Model
from svm_service.schemas.options import TrainOptions
from svm_service.scoring.accuracy import LabelledRows
from svm_service.scoring.binding import bind
from svm_service.svm.arrays import Floats
from svm_service.svm.band import BandScan, Guess, products, reaches_of
from svm_service.svm.problem import Problems
from svm_service.svm.threads import one_blas_thread
from svm_service.tables.batches import ArrowBatch
from svm_service.tables.source import PartFiles
from svm_service.tables.table import find_column
from svm_service.tasks.targets import Targets
from svm_service.tasks.task import Task
from svm_service.training.passes.messages import Pass, numbers_in, pack, row_ids, unpack
from svm_service.training.passes.pieces import opened, with_doubles
from svm_service.training.passes.survey import survey_task


def pack_request(request: Pass, arrays: dict[str, Any]) -> bytes:
    return pack({"request": request.model_dump_json().encode(), **arrays})


def run_task(files: PartFiles, packed_request: bytes, task: int, limits: TableLimits) -> bytes:
    arrays = unpack(packed_request)
    request = Pass.model_validate_json(arrays.pop("request"))
    options = TrainOptions.model_validate(request.options)
    # With one thread, the sums are the same on any machine.
    with one_blas_thread(), np.errstate(all="ignore"):
        if request.kind == "survey":
            return pack(survey_task(files, request, task, options, limits))
        reader = _Reader(files, request, task, options, limits, model_format.read(io.BytesIO(arrays["model"])))
        found = _KINDS[request.kind](reader, arrays)
    return pack({"found": found, "rows": reader.rows, "failed": reader.failed, "first_failure": reader.first_failure})


def problems_of(task: Task, y: Targets, weights: Floats, C: float, class_costs: Floats | None) -> Problems:
    """`class_costs` stand in for class_weight=balanced, which would go by the shares of these rows alone."""
    if class_costs is not None:
        task = task.model_copy(update={"class_weight": "none"})
        weights = weights * class_costs[y.astype(np.intp)]
    return task.problems(y, weights, C)


class _Block(NamedTuple):
    rows: Rows
    y: Targets
    weights: Floats


@dataclass
class _Reader:
    files: PartFiles
    request: Pass
    task: int
    options: TrainOptions
    limits: TableLimits
    model: Model
    rows: int = 0  # that were used
    failed: int = 0
    first_failure: str = ""

    def blocks(self, held_out: bool = False) -> Iterator[_Block]:
        request = self.request
        for piece in request.tasks[self.task]:
            decimal = self.model.facts.options["decimal"]
            with opened(self.files, piece, self.options, self.limits, request.header, decimal) as table:
                binding = bind(self.model, table)
                labelled = LabelledRows(binding)
                features = zip(binding.features, self.model.encoder.features, strict=True)
                number_places = [place for place, feature in features if isinstance(feature, Number)]
                if binding.target in binding.number_places:
                    number_places.append(binding.target)
                for batch in cast(Iterator[ArrowBatch], table.data_batches()):
                    is_wanted = request.sides.of(batch, table.names, row_ids(piece.number, batch.lines))[held_out]
                    weights = np.ones(len(batch))
                    if self.options.weight:
                        weights = numbers_in(batch, find_column(table.names, self.options.weight, "weight"))
                        is_wanted &= weights > 0
                    if not is_wanted.all():
                        weights = weights[is_wanted]
                        batch = batch.take(np.flatnonzero(is_wanted))
                    if len(batch):
                        rows, y, places, *_ = labelled.read(with_doubles(batch, number_places))
                        self._check_labels(labelled)
                        self.rows += len(y)
                        if len(y):
                            yield _Block(rows, y, weights[places])
                self.failed += labelled.failed
                self.first_failure = self.first_failure or labelled.first_failure

    def _check_labels(self, labelled: LabelledRows) -> None:
        """The survey finds every class, unless a column has more values than it watches."""
        if labelled.unknown_labels and self.model.task.labels:
            raise Errors.too_many_classes(f"The label {labelled.unknown_labels[0]!r} is one of too many to learn.")

    def problems(self, block: _Block, arrays: dict[str, Any]) -> Problems:
        return problems_of(self.model.task, block.y, block.weights, self.request.C, arrays.get("class_costs"))


def _count(reader: _Reader, arrays: dict[str, Any]) -> Any:
    """Each class's total weight."""
    totals = np.zeros(len(reader.model.task.labels))
    for block in reader.blocks():
        totals += np.bincount(block.y.astype(np.intp), block.weights, len(totals))
    return totals


def _band(reader: _Reader, arrays: dict[str, Any]) -> Any:
    request = reader.request
    guesses = map(Guess, arrays["weights"], arrays["rules"], arrays["moved"])
    scans = list(map(BandScan, guesses, arrays["quotas"][reader.task]))
    random = np.random.default_rng([request.sides.seed, request.number, reader.task])
    for block in reader.blocks():
        X = reader.model.encoder.encode(block.rows)
        reaches = reaches_of(X, arrays["rarities"])
        problems = reader.problems(block, arrays)
        for output, scan in zip(request.outputs, scans, strict=True):
            if len((problem := problems.make(output)).y):
                scan.add(X, reaches, problem, random)
    return [vars(band) if (band := scan.band()) else {} for scan in scans]


def _products(reader: _Reader, arrays: dict[str, Any]) -> Any:
    size = reader.model.encoder.width + 2
    sums = np.zeros((len(reader.request.outputs), size, size))
    for block in reader.blocks():
        X = reader.model.encoder.encode(block.rows)
        problems = reader.problems(block, arrays)
        for total, output in zip(sums, reader.request.outputs, strict=True):
            total += products(X, problems.make(output))
    return sums


def _score(reader: _Reader, arrays: dict[str, Any]) -> Any:
    """The totals of the held-out rows, from which a report's main figures come. They need no probabilities."""
    model = reader.model
    extras = replace(model.task.report_extras, probabilities=False, confidence=False)
    totals: Any = np.zeros(())
    for rows, y, _ in reader.blocks(held_out=True):
        for some, answers in model.predict(rows, extras):
            totals = totals + model.task.totals(model.task.results(answers, y[some]))
    return totals


_KINDS: dict[str, Callable[[_Reader, dict[str, Any]], Any]] = {
    "count": _count,
    "band": _band,
    "products": _products,
    "score": _score,
}
