"""How training would read a file, and which of its columns give the target away."""

from contextlib import suppress
from dataclasses import replace
from typing import IO

import numpy as np

from svm_service.dataset.dataset import Dataset, dataset_of
from svm_service.dataset.encoding import fit_encoder, read_rows
from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.roles import Role, Roles, role_notices
from svm_service.errors import BadData, ServiceError, quoted
from svm_service.errors.warnings import Warnings, as_notice
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.features.exclusions import IGNORED
from svm_service.features.kinds import KINDS
from svm_service.features.number import Number
from svm_service.limits import Cancellation, TableLimits
from svm_service.schemas import ColumnPreview, Notice, Preview
from svm_service.schemas.options import ColumnOptions, TrainOptions
from svm_service.svm.arrays import Ints, rows_with_nan
from svm_service.tables.formats import open_table
from svm_service.tables.sample import even_sample
from svm_service.tasks.label_column import likely_labels
from svm_service.tasks.task import Task

_MAX_SAMPLED_ROWS = 5000
_MIN_ROWS = 20


def column_leak_notices(data: Dataset, encoder: Encoder, train: Ints) -> list[Notice]:
    """Warn of features that give the target away, judging by a sample of the training rows."""
    if len(train) < _MIN_ROWS:
        return []
    rng = np.random.default_rng(0)
    count = min(len(train), _MAX_SAMPLED_ROWS, max(200, 2**21 // len(encoder.features)))
    rows = np.sort(rng.choice(train, count, replace=False))
    # Shuffled, so that rows with equal values are not neighbours merely by file order.
    order = rng.permutation(count)

    def found_in(data: Dataset, encoder: Encoder) -> list[Notice]:
        if len(encoder.features) == 1:
            return []
        return data.task.leak_notices(read_rows(data, encoder, rows).values[order], encoder, data.y[rows][order])

    if (notices := found_in(data, encoder)) or data.task.labels or data.target is None:
        return notices
    # To leave out one part of a sum does not make the others harmless.
    names = {column.name for column in data.dropped if column.code == IGNORED.code}
    if not (ignored := [column for column in data.loaded.columns if column.name in names and column.is_numbers]):
        return []
    numbers = [column for column, kind in data.features.items() if kind is Number]
    whole = replace(data, features=dict.fromkeys([*numbers, *ignored], Number))
    notices = found_in(whole, fit_encoder(whole, rows, None, TrainOptions(), TableLimits(max_encoded_width=10**6)))
    parts = [name for notice in notices for name in notice.columns]
    if not (used := [name for name in parts if name not in names]):
        return []
    message = (
        f"The target is nearly a sum of {quoted(parts)}, and the model still uses {quoted(used)}. "
        "Leave out with `ignore` what is not known before the target is."
    )
    return [Warnings.possible_leak(message, columns=used, options=["ignore"])]


def _leak_notices(data: Dataset, rows: Ints, options: ColumnOptions, limits: TableLimits) -> list[Notice]:
    """The same before any training. Texts and tags take long to encode, so they are not looked at."""
    data = replace(data, features={column: kind for column, kind in data.features.items() if not kind.needs_cells})
    if not data.features or len(rows) < _MIN_ROWS:
        return []
    return column_leak_notices(data, fit_encoder(data, rows, None, TrainOptions(missing=options.missing), limits), rows)


def preview_of(file: IO[bytes], options: ColumnOptions, limits: TableLimits, cancellation: Cancellation) -> Preview:
    """Describe a file's columns and task. A bad target is only a warning here, so that the user can pick another."""
    table = open_table(file, options, limits, cancellation=cancellation)
    loaded = LoadedTable(table, sample=(sample := even_sample(table)))
    roles = Roles(loaded, options, limits)
    task = None
    refusal = positive = None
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
            if task.name == "classification" and len(task.labels) == 2:
                positive = options.positive or task.labels[int(data.y[rows].mean() <= 0.5)]
            data = data.with_codes_as_categories(rows)
            assigned |= {column: replace(assigned[column], kind=kind) for column, kind in data.features.items()}
            notices += [notice for notice in data.notices if notice.code == Warnings.far_value.name]
            notices += _leak_notices(data, rows, options, limits)
    return Preview(
        rows=sample.total,
        complete=loaded.rows == sample.total,
        options=loaded.table.resolved,
        task=task and task.name,
        target=roles.target and roles.target.name,
        classes=task.class_names if task else [],
        positive=positive,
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
