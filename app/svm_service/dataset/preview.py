"""How training would read a file, and which of its columns give the target away."""

from contextlib import suppress
from dataclasses import replace
from typing import IO

import numpy as np

from svm_service.dataset.dataset import Dataset, dataset_of
from svm_service.dataset.encoding import fit_encoder, read_rows
from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.roles import Role, Roles, role_notices
from svm_service.errors import BadData, ServiceError
from svm_service.errors.warnings import Warnings, as_notice
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.features.kinds import KINDS
from svm_service.limits import Cancellation, TableLimits
from svm_service.schemas import ColumnPreview, Notice, Preview
from svm_service.schemas.options import ColumnOptions, TrainOptions
from svm_service.svm.arrays import Ints, rows_with_nan
from svm_service.tables.formats import open_table
from svm_service.tasks.label_column import likely_labels
from svm_service.tasks.task import Task

_MAX_SAMPLED_ROWS = 5000
_MIN_ROWS = 20
_PREVIEW_CELLS = 1_000_000


def column_leak_notices(data: Dataset, encoder: Encoder, train: Ints) -> list[Notice]:
    """Warn of features that give the target away, judging by a sample of the training rows."""
    if len(train) < _MIN_ROWS or len(encoder.features) == 1:
        return []
    rng = np.random.default_rng(0)
    count = min(len(train), _MAX_SAMPLED_ROWS, max(200, 2**21 // len(encoder.features)))
    rows = np.sort(rng.choice(train, count, replace=False))
    # Shuffled, so that rows with equal values are not neighbours merely by file order.
    order = rng.permutation(count)
    return data.task.leak_notices(read_rows(data, encoder, rows).values[order], encoder, data.y[rows][order])


def _leak_notices(data: Dataset, rows: Ints, options: ColumnOptions, limits: TableLimits) -> list[Notice]:
    """The same before any training. Texts and tags take long to encode, so they are not looked at."""
    data = replace(data, features={column: kind for column, kind in data.features.items() if not kind.needs_cells})
    if len(data.features) < 2 or len(rows) < _MIN_ROWS:
        return []
    return column_leak_notices(data, fit_encoder(data, rows, None, TrainOptions(missing=options.missing), limits), rows)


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
    assigned = roles.assign(bool(task and task.detects_novelty))
    try:
        notices += role_notices(assigned, bool(task and task.detects_novelty))
    except BadData as error:
        notices.append(as_notice(error))
        refusal = refusal or notices[-1]
    if task and roles.target:
        with suppress(ServiceError):  # training would say what is wrong
            data = dataset_of(loaded, roles, task, [])
            rows = np.flatnonzero(~rows_with_nan(data.y))
            data = data.with_codes_as_categories(rows)
            assigned |= {column: replace(assigned[column], kind=kind) for column, kind in data.features.items()}
            notices += [notice for notice in data.notices if notice.code == Warnings.far_value.name]
            notices += _leak_notices(data, rows, options, limits)
    return Preview(
        rows=loaded.rows,
        complete=loaded.is_complete,
        options=loaded.table.resolved,
        task=task and task.name,
        target=roles.target and roles.target.name,
        classes=task.class_names if task else [],
        likely_targets=[column.name for column in likely_labels(loaded.possible_targets, limits.max_classes)],
        columns=[_describe(column, assigned.get(column), task, loaded.table.sample[:200]) for column in loaded.columns],
        warnings=loaded.table.notices + notices,
        error=refusal,
    )


def _describe(column: Column, role: Role | None, task: Task | None, sample: list[list[str]]) -> ColumnPreview:
    kind = task.column_type if task else "number"
    if role is not None:
        kind = next(name for name, known in KINDS.items() if known is role.kind)
    exclusion = role.exclusion if role else None
    cells = (row[column.position].strip()[:60] for row in sample if column.position < len(row))
    return ColumnPreview(
        name=column.name,
        position=column.position + 1,
        type=kind,
        role="label" if role is None else "dropped" if exclusion else "feature",
        reason=exclusion.reason if exclusion else None,
        reason_code=exclusion.code if exclusion else None,
        gaps=column.missing_count,
        distinct=column.distinct,
        examples=list(dict.fromkeys(filter(None, cells)))[:3],
    )
