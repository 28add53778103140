"""A table ready to train on, and the preview of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

from app.errors import BadData, ServiceError, counted
from app.leash import Leash
from app.model.columns import KINDS, Column, Feature, Vector
from app.model.labels import likely_labels
from app.model.matrix import Floats
from app.model.tasks import Task
from app.options import ColumnOptions
from app.schemas import ColumnPreview, Dropped, Notice, Preview
from app.settings import TableLimits
from app.tables.formats import open_table
from app.tables.loaded import Loaded
from app.tables.roles import Role, Roles, role_notices

_PREVIEW_CELLS = 1_000_000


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
    assigned = roles.assign(keeps_constants=task.knows_every_row)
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


def preview(file: IO[bytes], options: ColumnOptions, limits: TableLimits, leash: Leash) -> Preview:
    """How training would read the file. A doubtful label is a warning here, so that one can be picked."""
    loaded = Loaded(open_table(file, options, limits, leash=leash), most_cells=_PREVIEW_CELLS)
    roles = Roles(loaded, options, limits)
    task = None
    try:
        task, notices = roles.choose_task()
    except ServiceError as error:
        roles.target = None
        notices = [Notice(code=error.code, message=error.detail)]
    assigned = roles.assign(keeps_constants=bool(task and task.knows_every_row))
    try:
        notices += role_notices(assigned)
    except BadData as error:
        notices.append(Notice(code=error.code, message=error.detail))
    plain = [column for column in loaded.columns if not Vector.recognises(column)]
    return Preview(
        rows=loaded.rows,
        complete=loaded.is_complete,
        options=loaded.table.resolved,
        task=task and task.name,
        target=roles.target and roles.target.name,
        classes=task.labels if task and task.output_names() else [],
        likely_targets=[column.name for column in likely_labels(plain, limits.max_classes)],
        columns=[_describe(column, assigned.get(column), task, loaded.table.sample[:200]) for column in loaded.columns],
        warnings=loaded.table.notices + notices,
    )


def _describe(column: Column, role: Role | None, task: Task | None, sample: list[list[str]]) -> ColumnPreview:
    kind = "category" if task and task.labels else "number"
    if role is not None:
        kind = next(name for name, known in KINDS.items() if known is role.kind)
    # Older clients know only these two kinds, and asked for no others.
    is_plain = role is None or role.reason is None or not role.kind.left_out_as
    cells = (row[column.position].strip()[:60] for row in sample if column.position < len(row))
    return ColumnPreview(
        name=column.name,
        position=column.position + 1,
        type=kind if is_plain else "number" if column.is_numbers else "category",
        role="label" if role is None else "dropped" if role.reason else "feature",
        reason=role and role.reason,
        gaps=column.gaps,
        distinct=column.distinct,
        examples=list(dict.fromkeys(filter(None, cells)))[:3],
    )
