"""How training would read a file."""

from typing import IO

from app.errors import BadData, ServiceError
from app.leash import Leash
from app.model.columns import KINDS, Column, Vector
from app.model.labels import likely_labels
from app.model.tasks import Task
from app.options import ColumnOptions
from app.schemas import ColumnPreview, Notice, Preview
from app.settings import TableLimits
from app.tables.formats import open_table
from app.tables.loaded import Loaded
from app.tables.roles import Role, Roles, role_notices

_PREVIEW_CELLS = 1_000_000


def preview_of(file: IO[bytes], options: ColumnOptions, limits: TableLimits, leash: Leash) -> Preview:
    """A doubtful label is a warning here, so that one can be picked."""
    loaded = Loaded(open_table(file, options, limits, leash=leash), most_cells=_PREVIEW_CELLS)
    roles = Roles(loaded, options, limits)
    task = None
    try:
        task, notices = roles.choose_task()
    except ServiceError as error:
        roles.target = None
        notices = [Notice(code=error.code, message=error.detail)]
    assigned = roles.assign(is_for_anomalies=bool(task and task.knows_every_row))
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
    # Text and dates are named only where they were asked for, so a caller that knows two kinds sees no third.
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
