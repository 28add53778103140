"""Reading a file into its task, its targets and its feature columns."""

from dataclasses import dataclass, replace

import numpy as np

from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.roles import Roles, role_notices
from svm_service.dataset.whole_numbers import code_columns
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.category import Category
from svm_service.features.column import Column
from svm_service.features.far_values import FEATURE_LEAP, far_notice, far_rows
from svm_service.features.feature import Feature
from svm_service.features.number import Number
from svm_service.limits import TableLimits
from svm_service.schemas import Dropped, Notice
from svm_service.schemas.options import ColumnOptions
from svm_service.svm.arrays import Ints
from svm_service.tasks.targets import Targets, no_targets
from svm_service.tasks.task import Task

_FEW_LEFT_OUT = 3
_MAX_LEFT_OUT = 0.01  # of the rows


@dataclass(frozen=True)
class Dataset:
    loaded: LoadedTable
    task: Task
    target: Column | None
    y: Targets
    features: dict[Column, type[Feature]]
    auxiliary_columns: dict[str, Column]  # by option: weight, group and time
    dropped: list[Dropped]
    notices: list[Notice]
    task_reason: str
    far: dict[Column, Ints]  # the rows that have no target in `y` because of a far value, by its column

    def with_codes_as_categories(self, rows: Ints) -> "Dataset":
        """Only training rows may be asked, or the held-out ones would have a say in the model."""
        numbers = [column for column, kind in self.features.items() if kind is Number]
        codes = [] if self.task.detects_novelty else code_columns(numbers, self.y, bool(self.task.labels), rows)
        return replace(self, features=self.features | dict.fromkeys(codes, Category))


def dataset_in(loaded: LoadedTable, options: ColumnOptions, limits: TableLimits) -> Dataset:
    roles = Roles(loaded, options, limits)
    return dataset_of(loaded, roles, *roles.choose_task())


def dataset_of(loaded: LoadedTable, roles: Roles, task: Task, notices: list[Notice]) -> Dataset:
    assigned = roles.assign(task.detects_novelty)
    features = {column: role.kind for column, role in assigned.items() if role.exclusion is None}
    dropped = [Dropped(name=column.name, **vars(role.exclusion)) for column, role in assigned.items() if role.exclusion]
    needed = [*features, *roles.auxiliary_columns.values()] if features else loaded.columns
    loaded.table.require(column.position for column in needed)
    if not features:
        why = "; ".join(f"{column.name!r}: {column.reason}" for column in dropped[:8])
        raise Errors.no_features(
            f"No column is left to learn from ({why}). Name one in `features`.",
            columns=[column.name for column in dropped],
        )
    y = no_targets(loaded.rows)
    far = {} if task.detects_novelty else _far_features(features, loaded.rows)  # which are what it is to find
    notices = loaded.table.notices + notices
    far_notices = [far_notice(Warnings.far_value, far)] if far else []
    if roles.target is not None:
        y, skip_notices = task.read_training(roles.target)
        notices += skip_notices
        if len(mistyped := task.left_out(roles.target, y)[0]):
            far[roles.target] = mistyped
    for rows in far.values():
        y[rows] = np.nan
    notices += role_notices(assigned) + far_notices
    return Dataset(
        loaded, task, roles.target, y, features, roles.auxiliary_columns, dropped, notices, roles.task_reason, far
    )


def _far_features(features: dict[Column, type[Feature]], rows: int) -> dict[Column, Ints]:
    """If many rows have a far value, the columns are simply long-tailed."""
    numbers = (column for column, kind in features.items() if kind is Number and not column.is_numeric)
    far = {column: found for column in numbers if len(found := far_rows(column.values, FEATURE_LEAP))}
    count = len({row for found in far.values() for row in found.tolist()})
    return far if count <= max(_FEW_LEFT_OUT, _MAX_LEFT_OUT * rows) else {}
