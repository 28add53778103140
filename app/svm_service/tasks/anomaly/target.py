"""Reading the optional label column by which an anomaly detector is scored, and never trained."""

import numpy as np

from svm_service.cells.batch import Cells, Style, text_of
from svm_service.cells.levels import level_key
from svm_service.cells.missing import is_gap
from svm_service.cells.names import label_rank
from svm_service.cells.numbers import parse
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.limits import TableLimits
from svm_service.schemas import Notice
from svm_service.schemas.options import ColumnOptions
from svm_service.tasks.anomaly.record import Anomaly
from svm_service.tasks.target import Target, Targets


class AnomalyTarget(Target[Anomaly]):
    is_required = False

    @classmethod
    def new_task(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Anomaly, list[Notice]]:
        if target is None:
            if options.positive is not None:
                raise Errors.invalid_option(
                    "`positive` names a label's odd value, so it needs `target`.", options=["positive", "target"]
                )
            named = [column.name for column in columns if label_rank(column.name) is not None and len(column.name) > 1]
            message = f"{quoted(named)} looks like a label, but is used as a column. Name it in `target` to only score."
            return Anomaly(), [Warnings.possible_leak(message, columns=named, options=["target"])] if named else []
        if options.positive is not None or target.distinct != 2:
            return Anomaly(positive=options.positive), []
        levels = target.levels
        rarer = levels.names[np.bincount(levels.codes[levels.codes >= 0]).argmin()]
        message = f"Took {quoted([rarer])}, the rarer value of {target.name!r}, as the odd one. See `positive`."
        return Anomaly(positive=rarer), [Warnings.target_guessed(message, columns=[target.name], options=["positive"])]

    def read(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """1 for an anomaly, 0 for a normal row, -1 if not known. `anomaly` and `normal` are always understood."""
        positive = self.task.positive or "anomaly"

        def code_of(text: str) -> int:
            key = level_key(text)
            if key == level_key(positive) or parse(text, ".") == parse(positive, "."):
                return 1
            if key in self.task.labels:
                return key == "anomaly" and level_key(positive) != "normal"
            return -1 if self.task.positive is None or is_gap(text) else 0

        return np.array([code_of(text_of(cell)) for cell in cells.values], dtype=float)[cells.codes]
