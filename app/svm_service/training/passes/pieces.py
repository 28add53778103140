"""Dividing a table into tasks, and opening a task's pieces. The division depends on the table alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from svm_service.limits import MB, TableLimits
from svm_service.schemas.options import ReadOptions
from svm_service.tables.batches import ArrowBatch
from svm_service.tables.formats import open_file
from svm_service.tables.formats.arranged import arranged
from svm_service.tables.formats.parquet import Parquet
from svm_service.tables.parts import is_like_header
from svm_service.tables.source import PartFiles
from svm_service.tables.table import Hints, Table
from svm_service.training.passes.messages import Piece

STREAMED_FORMATS = ("csv", "parquet")
_USUAL_TASKS = 16
_TASK_BYTES = (4 * MB, 512 * MB)
_BATCH_CELLS = 2**19


def tasks_of(files: PartFiles, options: ReadOptions, limits: TableLimits) -> list[list[Piece]]:
    """Small parts go together. A CSV stays whole, because a quoted cell can hide where its rows begin."""
    wanted = np.clip(files.size / _USUAL_TASKS, *_TASK_BYTES)
    pieces = []
    for number, part in enumerate(files.parts):
        whole = Piece(part=part, number=number, size=max(part.size, 1))
        if part.size < 1.5 * wanted:
            pieces.append(whole)
            continue
        with opened(files, whole, options, limits, None) as table:
            ends = [0, *accumulate(table.group_rows)] if table.format == "parquet" else [0, 1]
        cuts = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], round(part.size / wanted) + 1))).tolist()
        for first, last in pairwise(cuts):
            size = 1 + part.size * (ends[last] - ends[first]) // ends[-1]
            pieces.append(whole.model_copy(update={"row_groups": (first, last), "size": size}))
    tasks: list[list[Piece]] = [[]]
    size = 0
    for piece in pieces:
        if size and size + piece.size / 2 > wanted:
            tasks.append([])
            size = 0
        tasks[-1].append(piece)
        size += piece.size
    return tasks


@contextmanager
def opened(
    files: PartFiles,
    piece: Piece,
    options: ReadOptions,
    limits: TableLimits,
    header: list[str] | None,
    decimal: str | None = None,
) -> Iterator[Table]:
    """`header` is the first part's, and `decimal` the whole table's mark."""
    with files.open(piece.part) as file:
        table = open_file(file, options, limits, Hints(lambda cells: is_like_header(header, cells) or None, decimal))
        if isinstance(table, Parquet):
            table.batch_cells = _BATCH_CELLS
            table.row_groups = range(*piece.row_groups) if piece.row_groups else None
        yield arranged(table, piece.part, files.columns)


def with_doubles(batch: ArrowBatch, places: list[int]) -> ArrowBatch:
    """Those columns' float32 values as they are. By way of their shortest text, a pass would take ten times as long."""
    columns = list(batch.columns)
    for place in places:
        if columns[place].type == pa.float32():
            columns[place] = columns[place].cast(pa.float64())
    return ArrowBatch(columns, batch.lines, batch.style, batch.line_name)
