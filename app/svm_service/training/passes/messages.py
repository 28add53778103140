"""What a pass asks of its tasks, and what they find: JSON beside arrays in a NumPy archive. Nothing is pickled."""

import io
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow.compute as pc
from pydantic import BaseModel

from svm_service.cells.batch import Batch
from svm_service.dataset.dependence import stem_of
from svm_service.features.column import Column
from svm_service.features.date import Date
from svm_service.features.encoder import Encoder
from svm_service.svm.arrays import Flags, Floats, Hashes, Ints, is_sparse
from svm_service.tables.batches import FileBatch
from svm_service.tables.folders import PartFile
from svm_service.tables.parts import LINES_IN_A_PART
from svm_service.tables.table import find_column


def row_ids(part: int, lines: Ints) -> Hashes:
    return (lines + part * LINES_IN_A_PART).astype(np.uint64)


def uniform(ids: Hashes, seed: int) -> Floats:
    """For each id, a number from 0 to 1 that looks drawn at random, by SplitMix64."""
    bits = ids + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return np.asarray(((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53)


def numbers_in(batch: Batch, place: int) -> Floats:
    return Column(batch, place, "", None, batch.numbers([place])[:, 0]).values


class Sides(BaseModel):
    seed: int
    test_size: float
    group: str | None = None  # the names of columns
    time: str | None = None
    stem: tuple[int, int] | None = None  # as in `Group`
    copied: list[str] = []  # rows that are equal in these columns stay on one side
    dates: Date | None = None  # how `time` is read, unless it holds numbers
    held_out_from: float = np.finfo(float).max

    def of(self, batch: FileBatch, names: list[str], ids: Hashes) -> tuple[Flags, Flags]:
        """The rows to train on, and those held out. With both `group` and `time`, some are neither."""
        if not self.test_size:
            return np.ones(len(ids), dtype=bool), np.zeros(len(ids), dtype=bool)
        if self.group:
            ids = _group_ids(batch, find_column(names, self.group, "group"), ids, self.stem)
        elif self.copied:
            blank = np.zeros_like(ids)
            cells = (_group_ids(batch, find_column(names, name, "features"), blank) for name in self.copied)
            ids = reduce(lambda left, right: left * np.uint64(0x9E3779B97F4A7C15) + (right ^ right >> 32), cells)
        is_drawn = uniform(ids, self.seed) < self.test_size
        if not self.time:
            return ~is_drawn, is_drawn
        place = find_column(names, self.time, "time")
        times = Encoder([self.dates]).read(batch, [place]).values[:, 0] if self.dates else numbers_in(batch, place)
        is_early, is_late = times < self.held_out_from, times >= self.held_out_from
        return (is_early & ~is_drawn, is_late & is_drawn) if self.group else (is_early, is_late)


def _group_ids(batch: FileBatch, place: int, ids_of_rows: Hashes, stem: tuple[int, int] | None = None) -> Hashes:
    """Equal for equal numbers, and for texts that differ only in case or outer spaces. Each blank is its own group."""
    numbers = batch.numbers([place])[:, 0] + 0.0
    ids = numbers.view(np.uint64).copy()
    if len(others := np.flatnonzero(np.isnan(numbers))):
        from pandas.util import hash_array

        coded = pc.utf8_lower(pc.utf8_trim_whitespace(batch.texts(place).take(others))).dictionary_encode()
        coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
        texts = coded.dictionary.to_numpy(zero_copy_only=False)
        if stem:
            texts = np.array([stem_of(text, stem) for text in texts], dtype=object)
        codes = coded.indices.to_numpy()
        ids[others] = np.where((texts == "")[codes], ids_of_rows[others], hash_array(texts, categorize=False)[codes])
    return ids


# Runs so many tasks of a request, and yields what each found, in order. It is told their progress.
FanOut = Callable[["Pass", dict[str, Any], Callable[[float], None]], Iterator[bytes]]


class Piece(BaseModel):
    """A part of the table or, of a large Parquet file, some of its row groups."""

    part: PartFile
    number: int  # the part's place in the table
    row_groups: tuple[int, int] | None = None
    size: int


class Pass(BaseModel):
    kind: Literal["survey", "count", "band", "products", "score"]
    tasks: list[list[Piece]]
    options: dict[str, Any]  # the job's
    header: list[str] | None  # the first part's, by which those of the others are known
    sides: Sides
    number: int = 0  # it seeds what is drawn at random
    most: int = 0  # rows that all tasks of a survey together may keep
    outputs: list[int] = []
    C: float = 1.0

    @property
    def task_shares(self) -> Floats:
        """Of the table's bytes."""
        sizes = np.array([sum(piece.size for piece in task) for task in self.tasks])
        return np.asarray(sizes / sizes.sum())


def pack(content: Any) -> bytes:
    """`content` is JSON in which any value may be bytes, an array or a sparse matrix."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            return {"$bytes": np.frombuffer(value, np.uint8)}
        if is_sparse(value):
            return {"$sparse": [value.data, value.indices, value.indptr, value.shape]}
        arrays[name := f"array{len(arrays)}"] = value
        return {"$array": name}

    text = orjson.dumps(content, set_aside)
    np.savez(file := io.BytesIO(), allow_pickle=False, manifest=np.frombuffer(text, np.uint8), **arrays)
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    with np.load(io.BytesIO(packed), allow_pickle=False) as archive:

        def restored(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(restored, value)) if value and isinstance(value[0], dict) else value
            if not isinstance(value, dict):
                return value
            if "$array" in value:
                return archive[value["$array"]]
            if "$bytes" in value:
                return restored(value["$bytes"]).tobytes()
            if "$sparse" in value:
                from scipy.sparse import csr_array

                *parts, shape = restored(value["$sparse"])
                return csr_array(tuple(parts), shape=tuple(shape))
            return {name: restored(item) for name, item in value.items()}

        return restored(orjson.loads(archive["manifest"].tobytes()))
