"""How training would read a file."""

from contextlib import suppress
from typing import IO

from app.cancellation import Cancellation
from app.codes.warnings import as_notice
from app.columns.column import Column
from app.columns.kinds import KINDS
from app.dataset.column_leaks import previewed_leak_notices
from app.dataset.dataset import dataset_of
from app.dataset.loaded import LoadedTable
from app.dataset.role_notices import role_notices
from app.dataset.roles import Role, Roles
from app.errors import BadData, ServiceError
from app.options import ColumnOptions
from app.schemas import ColumnPreview, Preview
from app.settings import TableLimits
from app.tables.formats import open_table
from app.tasks.label_column import likely_labels
from app.tasks.registry import TASKS, target_of
from app.tasks.task import Task

_PREVIEW_CELLS = 1_000_000


def preview_of(file: IO[bytes], options: ColumnOptions, limits: TableLimits, cancellation: Cancellation) -> Preview:
    """Describe a file's columns and task. A bad target is only a warning here, so that the user can pick another."""
    loaded = LoadedTable(open_table(file, options, limits, cancellation=cancellation), enough_cells=_PREVIEW_CELLS)
    roles = Roles(loaded, options, limits)
    task = None
    refusal = None
    try:
        task, notices = roles.choose_task()
    except ServiceError as error:
        roles.target = None
        notices = [refusal := as_notice(error)]
    assigned = roles.assign(bool(task and TASKS[task.name].detects_novelty))
    try:
        notices += role_notices(assigned, options)
    except BadData as error:
        notices.append(as_notice(error))
        refusal = refusal or notices[-1]
    if task and roles.target:
        with suppress(ServiceError):  # training would say what is wrong
            notices += previewed_leak_notices(dataset_of(loaded, roles, task, [], options), options, limits)
    return Preview(
        rows=loaded.rows,
        complete=loaded.is_complete,
        options=loaded.table.resolved,
        task=task and task.name,
        target=roles.target and roles.target.name,
        classes=target_of(task).classes if task else [],
        likely_targets=[column.name for column in likely_labels(loaded.possible_targets, limits.max_classes)],
        columns=[_describe(column, assigned.get(column), task, loaded.table.sample[:200]) for column in loaded.columns],
        warnings=loaded.table.notices + notices,
        error=refusal,
    )


def _describe(column: Column, role: Role | None, task: Task | None, sample: list[list[str]]) -> ColumnPreview:
    kind = target_of(task).column_type if task else "number"
    if role is not None:
        kind = next(name for name, known in KINDS.items() if known is role.kind)
    exclusion = role.exclusion if role else None
    # A text or date column that is left out shows as a number or a category, for callers that know only those two.
    shows_own_kind = role is None or exclusion is None or not role.kind.opt_in_name
    cells = (row[column.position].strip()[:60] for row in sample if column.position < len(row))
    return ColumnPreview(
        name=column.name,
        position=column.position + 1,
        type=kind if shows_own_kind else "number" if column.is_numbers else "category",
        role="label" if role is None else "dropped" if exclusion else "feature",
        reason=exclusion.reason if exclusion else None,
        reason_code=exclusion.code if exclusion else None,
        gaps=column.gaps,
        distinct=column.distinct,
        examples=list(dict.fromkeys(filter(None, cells)))[:3],
    )
