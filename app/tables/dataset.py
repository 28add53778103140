"""A table ready to train on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

from app.errors import BadData, counted
from app.model.columns import Column, Feature
from app.model.matrix import Floats
from app.model.tasks import Task
from app.options import ColumnOptions
from app.schemas import Dropped, Notice
from app.settings import TableLimits
from app.tables.formats import open_table
from app.tables.loaded import Loaded
from app.tables.roles import Roles, role_notices


@dataclass(frozen=True)
class Dataset:
    loaded: Loaded
    task: Task
    target: Column | None
    y: Floats  # NaN where a row has no target
    features: dict[Column, type[Feature]]
    helpers: dict[str, Column]  # by option: weight, group and time
    dropped: list[Dropped]
    notices: list[Notice]


def load_dataset(
    file: IO[bytes], options: ColumnOptions, limits: TableLimits, progress: Callable[[float], None] = lambda _: None
) -> Dataset:
    loaded = Loaded(open_table(file, options, limits), progress)
    roles = Roles(loaded, options, limits)
    task, notices = roles.choose_task()
    assigned = roles.assign(is_for_anomalies=task.knows_every_row)
    features = {column: role.kind for column, role in assigned.items() if role.reason is None}
    dropped = [Dropped(name=column.name, reason=role.reason) for column, role in assigned.items() if role.reason]
    if not features:
        why = "; ".join(f"{column.name!r}: {column.reason}" for column in dropped[:8])
        raise BadData("no_features", f"No column is left to learn from ({why}). Name one in `features`.")
    y = np.full(loaded.rows, -1.0)
    if roles.target is not None:
        y = task.training_targets(roles.target)
        lacks = np.isnan(y) if task.labels else np.isnan(roles.target.values)
        notices += skipped_notices(int(lacks.sum()), loaded.batch.where(int(lacks.argmax())), roles.target.name)
    notices = loaded.table.notices + notices + role_notices(assigned)
    return Dataset(loaded, task, roles.target, y, features, roles.helpers, dropped, notices)


def skipped_notices(count: int, first: str, target: str) -> list[Notice]:
    message = f"Skipped {counted(count, 'row')} with no label in {target!r}, from {first[:-2].lower()}."
    return [Notice(code="rows_skipped", message=message)] if count else []
