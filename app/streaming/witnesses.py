"""Rows that a random sample would miss: those with a rare class, category or stray word, or an extreme value."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from app.arrays import Flags, Floats
from app.tables.arrow_columns import chunks_of, in_usual_type, python_cells
from app.tables.batches import ArrowBatch

_MAX_VALUES = 1000  # of a column; past it, a column of numbers is watched only for cells that are none
_ROWS_FOR_EACH = 3  # so that one is likely to be trained on


class Witnesses:
    def __init__(self) -> None:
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
                gaps = np.flatnonzero(np.isnan(values))
                is_witness[gaps[self._first_rows(column.take(gaps), (name, True))]] = True
                if len(gaps) == len(values):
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
        rows = []
        codes = coded.indices.to_numpy()
        for code, text in enumerate(map(repr, python_cells(coded.dictionary))):  # as text, because NaN equals nothing
            if seen[text] < _ROWS_FOR_EACH:
                own = np.flatnonzero(codes == code)[: _ROWS_FOR_EACH - seen[text]].tolist()
                seen[text] += len(own)
                rows += own
        return rows
