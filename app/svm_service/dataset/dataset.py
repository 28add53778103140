"""Reading a file into its task, its targets and its feature columns."""

from dataclasses import dataclass

import numpy as np

from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.roles import Roles, role_notices
from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.feature import Feature
from svm_service.features.number import Number, absurd_rows, far_value_clause
from svm_service.limits import TableLimits
from svm_service.schemas import Dropped, Notice
from svm_service.schemas.options import ColumnOptions
from svm_service.tasks.registry import TASKS, target_of
from svm_service.tasks.target import Targets, no_targets
from svm_service.tasks.task import Task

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


def dataset_in(loaded: LoadedTable, options: ColumnOptions, limits: TableLimits) -> Dataset:
    roles = Roles(loaded, options, limits)
    return dataset_of(loaded, roles, *roles.choose_task(), options)


def dataset_of(loaded: LoadedTable, roles: Roles, task: Task, notices: list[Notice], options: ColumnOptions) -> Dataset:
    assigned = roles.assign(TASKS[task.name].detects_novelty)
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
    if roles.target is not None:
        y, skip_notices = target_of(task).read_training(roles.target)
        notices = notices + skip_notices
    notices = loaded.table.notices + notices + role_notices(assigned, options)
    others = [notice for notice in notices if notice.code != Warnings.far_value.name]
    if TASKS[task.name].detects_novelty:
        notices = others  # a far value cannot spoil it
    elif options.auto and (left_out := _leave_out_absurd_rows(features, y)):
        notices = others + left_out
    return Dataset(
        loaded, task, roles.target, y, features, roles.auxiliary_columns, dropped, notices, roles.task_reason
    )


def _leave_out_absurd_rows(features: dict[Column, type[Feature]], y: Targets) -> list[Notice]:
    """One such value would set its column's scale. If many rows have one, the columns are simply long-tailed."""
    found = {column: absurd_rows(column.values) for column, kind in features.items() if kind is Number}
    found = {column: rows for column, rows in found.items() if len(rows)}
    all_rows = np.unique(np.concatenate([np.empty(0, dtype=np.intp), *found.values()]))
    if not found or len(all_rows) > max(1, _MAX_LEFT_OUT * len(y)):
        return []
    y[all_rows] = np.nan
    column, rows = next(iter(found.items()))
    message = (
        f"{far_value_clause(column, rows)} that it would spoil the model. "
        f"So {counted(len(all_rows), 'row')} with such a value went unused."
    )
    return [Warnings.far_value(message, columns=[column.name for column in found])]
