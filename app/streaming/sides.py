"""Which rows of a streamed table are trained on, and which are held out. Each row can tell by itself."""

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel

from app.arrays import Flags, Floats, Hashes, Ints
from app.cells.batch import Batch
from app.columns.column import Column
from app.columns.date import Date
from app.columns.encoder import Encoder
from app.tables.batches import FileBatch
from app.tables.lookup import find_column
from app.tables.parts import LINES_IN_A_PART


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
    dates: Date | None = None  # how `time` is read, unless it holds numbers
    held_out_from: float = np.finfo(float).max

    def of(self, batch: FileBatch, names: list[str], ids: Hashes) -> tuple[Flags, Flags]:
        """The rows to train on, and those held out. With both `group` and `time`, some are neither."""
        if not self.test_size:
            return np.ones(len(ids), dtype=bool), np.zeros(len(ids), dtype=bool)
        if self.group:
            ids = _group_ids(batch, find_column(names, self.group, "group"), ids)
        is_drawn = uniform(ids, self.seed) < self.test_size
        if not self.time:
            return ~is_drawn, is_drawn
        place = find_column(names, self.time, "time")
        times = Encoder([self.dates]).read(batch, [place]).values[:, 0] if self.dates else numbers_in(batch, place)
        is_early, is_late = times < self.held_out_from, times >= self.held_out_from
        return (is_early & ~is_drawn, is_late & is_drawn) if self.group else (is_early, is_late)


def _group_ids(batch: FileBatch, place: int, own_ids: Hashes) -> Hashes:
    """Equal for equal numbers, and for texts that differ only in case or outer spaces. A gap is a group to itself."""
    numbers = batch.numbers([place])[:, 0] + 0.0
    ids = numbers.view(np.uint64).copy()
    if len(others := np.flatnonzero(np.isnan(numbers))):
        from pandas.util import hash_array

        coded = pc.utf8_lower(pc.utf8_trim_whitespace(batch.texts(place).take(others))).dictionary_encode()
        coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
        texts = coded.dictionary.to_numpy(zero_copy_only=False)
        codes = coded.indices.to_numpy()
        ids[others] = np.where((texts == "")[codes], own_ids[others], hash_array(texts, categorize=False)[codes])
    return ids
