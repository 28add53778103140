"""Reading a file into its task, its targets and its feature columns."""

from dataclasses import dataclass, replace

from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.roles import Roles, role_notices
from svm_service.dataset.whole_numbers import code_columns
from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.column import Column, refuse_misreads
from svm_service.features.feature import Feature
from svm_service.features.number import Number
from svm_service.limits import TableLimits
from svm_service.schemas import Dropped, Notice
from svm_service.schemas.options import ColumnOptions
from svm_service.svm.arrays import Ints
from svm_service.tasks.targets import Targets, no_targets
from svm_service.tasks.task import Task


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
    unchosen = [column for column, role in assigned.items() if not role.is_user_choice and not role.kind.noun]
    refuse_misreads(
        loaded.table.notices, [*features, *filter(None, [roles.target])], [*unchosen, *filter(None, [roles.target])]
    )
    y = no_targets(loaded.rows)
    notices = loaded.table.notices + notices
    if roles.target is not None:
        y, skip_notices = task.read_training(roles.target)
        notices += skip_notices
    notices += role_notices(assigned, task.detects_novelty)
    return Dataset(
        loaded, task, roles.target, y, features, roles.auxiliary_columns, dropped, notices, roles.task_reason
    )
