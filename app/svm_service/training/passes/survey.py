"""The first pass: it counts the rows, and draws a sample from which all but the solver's last digits are learned.

Each row has a draw from 0 to 1, and a task keeps its lowest. Below the least of all tasks' limits, the sample is even.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, cast

import numpy as np
import pyarrow as pa

from svm_service.cells.batch import Style
from svm_service.cells.names import label_rank, match_names
from svm_service.errors import BadData
from svm_service.errors.codes import Errors
from svm_service.limits import Cancellation, TableLimits
from svm_service.schemas import Notice
from svm_service.schemas.options import ReadOptions, TrainOptions, split_list
from svm_service.svm.arrays import Flags, Floats, Hashes, Ints
from svm_service.tables.batches import ArrowBatch, FileBatch, chunks_of, in_usual_type, no_rows, python_cells
from svm_service.tables.folders import PartFile
from svm_service.tables.parts import Parts
from svm_service.tables.source import PartFiles, Source
from svm_service.tables.table import Hints, Table
from svm_service.training.passes.messages import Pass, Piece, row_ids, uniform, unpack
from svm_service.training.passes.pieces import STREAMED_FORMATS, opened, with_doubles

_MAX_VALUES = 1000  # of a column; past it, a column of numbers is watched only for cells that are none
_ROWS_FOR_EACH = 3  # so that one is likely to be trained on
_ROWS_FOR_EACH_CLASS = 30  # so that it can be learned and scored
_DRAW_SEED = 2**32  # added to the job's, so that the draw has nothing to do with the split
_HEAD_FIELDS = ("header", "names", "other_names", "format", "unit", "delimiter")
_HEAD_ROWS = 100
_EXTRA_COLUMNS = ("line", "index", "draw", "is_witness")  # after the table's own


class Witnesses:
    def __init__(self, target: str | None) -> None:
        self._target = target
        self._seen: dict[tuple[str, bool], Counter[Any]] = defaultdict(Counter)  # by column, and whether of words only
        self._unwatched: set[tuple[str, bool]] = set()
        self._ranges: dict[str, tuple[float, float]] = {}

    def find(self, batch: ArrowBatch, names: list[str], number_places: list[int], numbers: Floats) -> Flags:
        """The rows that show something which earlier batches did not. `numbers` are those of the `number_places`."""
        is_witness = np.zeros(len(batch), dtype=bool)
        by_place = dict(zip(number_places, numbers.T, strict=True))
        for place, name in enumerate(names):
            column = batch.columns[place]
            if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
                continue
            is_witness[self._first_rows(column, (name, False))] = True
            if place not in by_place:
                continue
            values = by_place[place]
            lowest, highest = int(values.argmin()), int(values.argmax())
            if np.isnan(values[lowest]):
                absent = np.flatnonzero(np.isnan(values))
                is_witness[absent[self._first_rows(column.take(absent), (name, True))]] = True
                if len(absent) == len(values):
                    continue
                lowest, highest = int(np.nanargmin(values)), int(np.nanargmax(values))
            low, high = self._ranges.get(name, (np.inf, -np.inf))
            is_witness[[lowest] * bool(values[lowest] < low) + [highest] * bool(values[highest] > high)] = True
            self._ranges[name] = min(low, values[lowest]), max(high, values[highest])
        return is_witness

    def _first_rows(self, column: Any, key: tuple[str, bool]) -> list[int]:
        """Those whose values have been seen less than a few times."""
        seen = self._seen[key]
        if key in self._unwatched:
            return []
        coded = pa.chunked_array(chunks_of(in_usual_type(column))).dictionary_encode("encode").combine_chunks()
        if max(len(coded.dictionary), len(seen)) > _MAX_VALUES:
            self._unwatched.add(key)
            return []
        is_label = match_names([self._target], key[:1]) == [0] if self._target else label_rank(key[0]) is not None
        wanted = _ROWS_FOR_EACH_CLASS if is_label else _ROWS_FOR_EACH
        rows = []
        codes = coded.indices.to_numpy()
        for code, text in enumerate(map(repr, python_cells(coded.dictionary))):  # as text, because NaN equals nothing
            if seen[text] < wanted:
                found = np.flatnonzero(codes == code)[: wanted - seen[text]].tolist()
                seen[text] += len(found)
                rows += found
        return rows


def survey_task(files: PartFiles, request: Pass, task: int, options: ReadOptions, limits: TableLimits) -> Any:
    survey = _TaskSurvey(request, max(8, round(request.task_shares[task] * request.most)))
    for piece in request.tasks[task]:
        try:
            with opened(files, piece, options, limits, request.header) as table:
                survey.read(piece, table)
        except BadData as error:
            if error.code not in (Errors.no_rows.name, Errors.empty_file.name):
                raise
    return survey.found()


class _TaskSurvey:
    def __init__(self, request: Pass, most: int) -> None:
        self._request = request
        self._most = most
        self._limit = 1.0
        self._witnesses = Witnesses(request.options.get("target"))
        self._pieces: list[dict[str, Any]] = []
        self._kept: list[list[pa.Table]] = []  # for each piece
        self._count = 0

    def read(self, piece: Piece, table: Table) -> None:
        if table.format not in STREAMED_FORMATS:
            raise Errors.out_of_memory(
                f"The table is too large for memory, and {table.format} cannot be read in passes. Use Parquet or CSV."
            )
        sides = self._request.sides
        places = table.number_places
        moments = np.zeros((3, len(places)))
        origin = None
        rows = 0
        kept: list[pa.Table] = []
        self._kept.append(kept)
        for batch in cast(Iterator[ArrowBatch], table.data_batches()):
            ids = row_ids(piece.number, batch.lines)
            draws = uniform(ids, sides.seed + _DRAW_SEED)
            numbers = with_doubles(batch, places).numbers(places)
            is_witness = self._witnesses.find(batch, table.names, places, numbers)
            picked = np.flatnonzero((draws < self._limit) | is_witness)
            extras = [values[picked] for values in (batch.lines, rows + np.arange(len(batch)), draws, is_witness)]
            columns = [column.take(picked) for column in batch.columns[: len(table.names)]]
            kept.append(pa.table([*columns, *extras], [*map(str, range(len(columns))), *_EXTRA_COLUMNS]))
            self._count += len(picked)
            if self._count > 1.5 * self._most:
                self._prune()
            if not sides.time:
                origin = np.nan_to_num(numbers[0]) if origin is None else origin
                moments += _sums(numbers, origin, sides.of(batch, table.names, ids)[0])
            rows += len(batch)
        head = {name: getattr(table, name) for name in _HEAD_FIELDS} | {
            "sample": table.sample[:_HEAD_ROWS],
            "number_places": places,
            "index_places": list(table.index_places),
            "decimal": table.style.decimal,
            "decimal_by_column": list(table.style.decimal_by_column.items()),
            "encoding": table.source.encoding,
            "notices": [notice.model_dump() for notice in table.notices],
        }
        origin = np.zeros(len(places)) if origin is None else origin
        self._pieces.append({"number": piece.number, "rows": rows, "head": head, "moments": moments, "origin": origin})

    def _prune(self) -> None:
        draws = np.concatenate([table["draw"].to_numpy() for kept in self._kept for table in kept] or [[]])
        if len(draws) > self._most:
            self._limit = min(self._limit, float(np.partition(draws, self._most)[self._most]))
        for kept in filter(None, self._kept):
            rows = pa.concat_tables(kept)
            kept[:] = [rows.filter((rows["draw"].to_numpy() < self._limit) | rows["is_witness"].to_numpy())]
        self._count = self._most

    def found(self) -> dict[str, Any]:
        self._prune()
        for piece, (rows,) in zip(self._pieces, filter(None, self._kept), strict=True):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
                writer.write(rows.combine_chunks())
            piece["kept"] = sink.getvalue().to_pybytes()
        return {"limit": self._limit, "pieces": self._pieces}


def _sums(numbers: Floats, origin: Floats, is_train: Flags) -> Floats:
    """Of the training rows' distances from `origin` to the powers 0, 1 and 2. NaN for a column with a missing value."""
    with np.errstate(all="ignore"):
        centred = (numbers.T if is_train.all() else numbers.T.compress(is_train, axis=1)) - origin[:, None]
        return np.array([np.full(len(origin), centred.shape[1]), centred.sum(axis=1), np.vecdot(centred, centred)])


@dataclass
class _Part:
    head: dict[str, Any]
    kept: list[pa.Table] = field(default_factory=list)


@dataclass(frozen=True)
class Drawn:
    table: Table
    ids: Hashes  # of its rows
    rows: Ints  # their places among the whole table's rows of data


class Survey:
    def __init__(self, files: PartFiles, found: Iterable[bytes]) -> None:
        self._files = files
        self._parts: dict[int, _Part] = {}
        self._limit = 1.0
        self._moments: dict[str, list[Floats]] = defaultdict(list)  # by column: each piece's count, mean and squares
        self.rows = 0
        for task in map(unpack, found):
            self._limit = min(self._limit, task["limit"])
            for piece in task["pieces"]:
                self._add(piece)
        if not self.rows:
            raise no_rows()
        self.part_numbers = set(self._parts)

    def _add(self, piece: dict[str, Any]) -> None:
        head = piece["head"]
        part = self._parts.setdefault(piece["number"], _Part(head))
        kept = pa.ipc.open_stream(piece["kept"]).read_all()
        indices = pa.array(kept["index"].to_numpy() + self.rows)  # among the whole table's rows of data
        part.kept.append(kept.set_column(kept.schema.get_field_index("index"), "index", indices))
        self.rows += piece["rows"]
        count, total, squares = piece["moments"]
        with np.errstate(all="ignore"):
            figures = np.array([count, piece["origin"] + total / count, squares - total**2 / count])
        for place, of_column in zip(head["number_places"], figures.T, strict=True):
            pieces = self._moments[head["names"][place]]
            if of_column[0]:
                pieces.append(of_column)

    def moments(self, column: str) -> tuple[float, float] | None:
        """The mean and the standard deviation of all training rows, if every one holds a plain number there."""
        if not (pieces := self._moments.get(column)) or len(pieces) < max(map(len, self._moments.values())):
            return None
        counts, means, squares = np.transpose(pieces)
        mean = float(counts @ means / counts.sum())
        deviation = float(np.sqrt((squares.sum() + counts @ (means - mean) ** 2) / counts.sum()))
        return (mean, deviation) if 1e-100 < deviation < 1e100 else None

    def forget_rows(self) -> None:
        self._parts.clear()

    def draw(self, most: int, options: TrainOptions, limits: TableLimits) -> Drawn:
        """About so many rows, and the witnesses of what those lack."""
        limit = min(self._limit, most / self.rows)
        witnesses = Witnesses(options.target)
        tables = {number: _DrawnPart(part, options, limits) for number, part in self._parts.items()}
        is_kept = {number: table.rows["draw"].to_numpy() < limit for number, table in tables.items()}
        for number, table in tables.items():
            table.witnesses(witnesses, np.flatnonzero(is_kept[number]))
        for number, table in tables.items():
            others = np.flatnonzero(table.rows["is_witness"].to_numpy() & ~is_kept[number])
            is_kept[number][table.witnesses(witnesses, others)] = True
            table.rows = table.rows.filter(is_kept[number])

        def open_part(part: PartFile, _: Hints) -> Any:
            return nullcontext(tables[int(part.stamp)])

        # These parts are never checked for changes, so their stamps can carry their numbers to `open_part`.
        members = [self._files.parts[number].model_copy(update={"stamp": str(number)}) for number in tables]
        ids = [row_ids(number, table.rows["line"].to_numpy()) for number, table in tables.items()]
        rows = [table.rows["index"].to_numpy() for table in tables.values()]
        return Drawn(Parts(members, open_part, options, Hints()), np.concatenate(ids), np.concatenate(rows))


class _DrawnPart(Table):
    """A part's drawn rows, as a table that is read in that part's own way."""

    may_have_non_data_rows = False

    def __init__(self, part: _Part, options: ReadOptions, limits: TableLimits) -> None:
        self._head = part.head
        self.rows = pa.concat_tables(part.kept)
        super().__init__(Source(BytesIO(), limits, part.head["encoding"], None, Cancellation()), options, Hints())

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return False

    def open(self) -> None:
        head = self._head
        vars(self).update({name: head[name] for name in (*_HEAD_FIELDS, "sample", "number_places", "index_places")})
        missing = tuple(split_list(self.options.missing))
        self.style = Style(head["decimal"], dict(head["decimal_by_column"]), self.options.date_order, missing, True)

    @property
    def notices(self) -> list[Notice]:
        return list(map(Notice.model_validate, self._head["notices"]))

    def _batch(self, rows: pa.Table) -> ArrowBatch:
        return ArrowBatch(rows.columns[: len(self.names)], rows["line"].to_numpy(), self.style, self.line_name)

    def read(self) -> Iterator[FileBatch]:
        yield self._batch(self.rows)

    def witnesses(self, witnesses: Witnesses, rows: Ints) -> Ints:
        if not len(rows):
            return rows
        batch = self._batch(self.rows.take(rows))
        numbers = with_doubles(batch, self.number_places).numbers(self.number_places)
        return rows[witnesses.find(batch, self.names, self.number_places, numbers)]
