"""Work on uploaded tables. pandas is imported on first use, so a process that serves only JSON stays small."""

from typing import IO, TYPE_CHECKING

from app.options import ColumnOptions, LabelOptions, ReadOptions
from app.schemas import Preview, Report
from app.services.models import Served
from app.settings import TableLimits

if TYPE_CHECKING:
    from app.tables.scoring import ScoredFile


def preview(file: IO[bytes], options: ColumnOptions, limits: TableLimits) -> Preview:
    from app.tables import dataset

    return dataset.preview(file, options, limits)


def evaluate(served: Served, file: IO[bytes], options: LabelOptions, limits: TableLimits) -> Report:
    from app.tables import binding

    return Report(**served.identity, **dict(binding.evaluate(served.model, file, options, limits)))


def score(
    served: Served, file: IO[bytes], options: ReadOptions, limits: TableLimits, probabilities: bool, explain: bool
) -> "ScoredFile":
    from app.tables import scoring

    return scoring.ScoredFile(served.model, file, options, limits, probabilities, explain)
