"""Reading a job's table: whole if memory allows, and otherwise as a sample that is drawn in a pass over it."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from svm_service.cells.names import match_names
from svm_service.dataset.dataset import Dataset, dataset_in
from svm_service.dataset.encoding import levels_to_keep
from svm_service.dataset.loaded import LoadedTable, TooManyCells, release_memory
from svm_service.dataset.upgrade import spelled_out
from svm_service.errors import BadData, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import unused_notice
from svm_service.limits import TableLimits
from svm_service.schemas.options import COLUMN_LISTS, TrainOptions, joined_list, split_list
from svm_service.scoring.accuracy import segment_places
from svm_service.svm.certificate import Progress
from svm_service.tables.formats import open_file, open_parts, open_table
from svm_service.tables.source import PartFiles, parts_in
from svm_service.tables.table import Hints, Table
from svm_service.training.memory import bytes_per_row, room_for_rows
from svm_service.training.passes.large_table import LargeTable, in_this_process
from svm_service.training.passes.messages import FanOut, Piece
from svm_service.training.passes.pieces import STREAMED_FORMATS, opened
from svm_service.training.plan import why_not_streamed

_LEAST_SAMPLE = 2000  # rows
_MAX_SAMPLE = 2_000_000
_MAX_STREAMED_SAMPLE = 400_000
_SHARE_FOR_WHOLE = 0.8  # of the room, since a fit may need more than was reckoned
_SHARE_FOR_SAMPLE = 0.5
_SHARE_FOR_STREAMED_SAMPLE = 0.2  # the rest is for bands, and for the processes that read
_LESS_EACH_TIME = 3


@dataclass(frozen=True)
class Upload:
    """What a job trains on, and how."""

    table: IO[bytes] | PartFiles  # the latter for `path`
    test_file: IO[bytes] | None = None
    may_lack: Sequence[str] = ()  # columns that inherited options name
    fan_out: FanOut | None = None  # by default, passes run in this process
    overruns: int = 0  # how often this job has outgrown its memory
    named_kinds_only: bool = False  # see `NAMED_KINDS_ONLY`

    def opened(self, options: TrainOptions, limits: TableLimits) -> Table:
        if isinstance(self.table, PartFiles):
            return open_parts(self.table, partial(open_file, options=options, limits=limits), options, Hints())
        return open_table(self.table, options, limits)

    def sha256(self) -> str:
        """Of the upload or, as that would take one more pass, of the list of a `path`'s parts."""
        table = self.table
        if isinstance(table, PartFiles):
            return hashlib.sha256(
                "".join(part.model_dump_json(exclude_defaults=True) for part in table.parts).encode()
            ).hexdigest()
        table.seek(0)
        return str(hashlib.file_digest(table, "sha256").hexdigest())  # type: ignore[call-overload]


@dataclass(frozen=True)
class Read:
    data: Dataset
    options: TrainOptions  # less the columns that the table may lack, and does
    given: dict[str, Any]  # those options whole
    sha256: str
    large: LargeTable | None = None  # if `data` is only a sample


class Reader:
    def __init__(self, upload: Upload, options: TrainOptions, limits: TableLimits) -> None:
        self._upload = upload
        self._options = options
        self._limits = limits
        self._files = upload.table if isinstance(upload.table, PartFiles) else parts_in(upload.table)
        self._room = room_for_rows(limits)

    def read(self, progress: Progress) -> Read:
        is_surely_large = self._upload.overruns or self._files.size > self._room
        head = self._head() if is_surely_large else None
        if head is None and self._upload.overruns:
            raise Errors.out_of_memory("Only a long table of CSV or Parquet can be sampled.")
        if head is None:
            with suppress(TooManyCells):
                return self._whole(progress)
        release_memory()
        head = head or self._head()
        assert head is not None
        return self._sample(*head, progress)

    def _whole(self, progress: Progress) -> Read:
        options = self._options
        limits = self._limits
        table = self._upload.opened(options, limits)
        width = len(table.names)
        can_sample = table.format in (*STREAMED_FORMATS, "mixed")
        room = _SHARE_FOR_WHOLE * self._room if can_sample else math.inf
        most_rows = max(2 * _LEAST_SAMPLE, room / bytes_per_row(width))
        options = self._checked_options(table)
        if table.stated_rows > most_rows:
            raise TooManyCells
        loaded = LoadedTable(table, progress, most_rows * width)
        data, options, given = self._dataset(loaded, options)
        if loaded.rows > max(2 * _LEAST_SAMPLE, room / self._bytes_per_row(data)):
            raise TooManyCells
        return Read(data, options, given, self._upload.sha256())

    def _head(self) -> tuple[list[str] | None, float] | None:
        """The header of the first part that has rows, and the cells in one. None if it cannot be read in passes."""
        for number, part in enumerate(self._files.parts):
            try:
                with opened(
                    self._files, Piece(part=part, number=number, size=1), self._options, self._limits, None
                ) as table:
                    if table.format not in STREAMED_FORMATS:
                        return None
                    batch = next(table.data_batches())
                    return table.header, batch.size_in_cells(len(table.names)) / len(batch)
            except BadData as error:
                if error.code not in (Errors.no_rows.name, Errors.empty_file.name):
                    raise
        return None

    def _sample(self, header: list[str] | None, cells: float, progress: Progress) -> Read:
        upload = self._upload
        options = self._options
        is_streamed = not why_not_streamed(options, self._limits)
        room = self._room * (_SHARE_FOR_STREAMED_SAMPLE if is_streamed else _SHARE_FOR_SAMPLE)
        most = min(room / bytes_per_row(cells), _MAX_STREAMED_SAMPLE if is_streamed else _MAX_SAMPLE)
        fan_out = upload.fan_out or in_this_process(self._files, self._limits)
        large = LargeTable(
            self._files, header, options, self._limits, fan_out, 0 if upload.test_file else options.test_size
        )
        large.survey(max(_LEAST_SAMPLE, int(most)), progress)
        if upload.overruns and large.rows <= 2 * _LEAST_SAMPLE:
            raise Errors.out_of_memory("Only a long table of CSV or Parquet can be sampled.")
        less = _LESS_EACH_TIME**upload.overruns
        rows = max(_LEAST_SAMPLE, int(min(most, large.rows) / less))
        while True:
            table = large.draw(rows).table
            checked = self._checked_options(table)
            data, options, given = self._dataset(LoadedTable(table), checked)
            affordable = max(_LEAST_SAMPLE, int(room / self._bytes_per_row(data)))
            if rows <= 1.5 * affordable:
                large.forget_undrawn()
                large.room = self._room * _SHARE_FOR_STREAMED_SAMPLE / less
                return Read(data, options, given, self._upload.sha256(), large)
            rows = affordable

    def _dataset(self, loaded: LoadedTable, options: TrainOptions) -> tuple[Dataset, TrainOptions, dict[str, Any]]:
        added = spelled_out(options, loaded, self._limits) if self._upload.named_kinds_only and not options.auto else {}
        options = options.model_copy(update=added)
        return dataset_in(loaded, options, self._limits), options, self._options.given | added

    def _checked_options(self, table: Table) -> TrainOptions:
        for notice in self._files.notices:
            table.add_notice(notice)
        options = without_absent(self._options, self._upload.may_lack, table)
        if self._upload.test_file is None:
            segment_places(table, options.by)  # a mistake in it is told before the fit, not after
        return options

    def _bytes_per_row(self, data: Dataset) -> float:
        return bytes_per_row(
            data.loaded.cells / data.loaded.rows, data, levels_to_keep(data, self._options, self._limits)
        )


def without_absent(options: TrainOptions, may_lack: Sequence[str], table: Table) -> TrainOptions:
    """The version still records the options whole, so that such a column is left out again if it comes back."""
    absent = {name for name in may_lack if match_names([name], table.names) == [None]}
    changes = {}
    for option in COLUMN_LISTS:
        text = getattr(options, option)
        names = [text] if text in absent else split_list(text)
        if lacking := [name for name in names if name in absent]:
            changes[option] = joined_list(name for name in names if name not in absent) or None
            if option == "by":
                table.add_notice(unused_notice(["by"], f"this table lacks {quoted(lacking)}, so it has no segments"))
    return options.model_copy(update=changes)
