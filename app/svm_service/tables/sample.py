"""An even sample of a table's rows, for judging its columns without holding it whole."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.tables.batches import FileBatch
from svm_service.tables.table import Table

_SAMPLE_CELLS = 2_000_000
_MAX_WATCHED = 2000  # columns


class TableSample(NamedTuple):
    batch: FileBatch
    places: Ints  # of its rows in the table
    total: int


def even_sample(table: Table, progress: Callable[[float], None] = lambda _: None) -> TableSample:
    """A column that varies in the table varies in the sample too, however seldom.

    Each row draws a lot. Whenever the sample outgrows its room, the rows with the higher half of the lots are let go.
    """
    random = np.random.default_rng(0)
    width = len(table.names)
    parts: list[tuple[FileBatch, Ints, Floats]] = []
    constants: dict[int, str] | None = None  # the one cell of each column that has not varied yet
    share, total, cells = 1.0, 0, 0

    def thinned(batch: FileBatch, places: Ints, lots: Floats) -> tuple[FileBatch, Ints, Floats]:
        kept = np.flatnonzero(lots < share)
        return (batch, places, lots) if len(kept) == len(lots) else (batch.take(kept), places[kept], lots[kept])

    for batch in table.data_batches():
        lots = random.random(len(batch))
        if constants is None:
            watched = range(width) if batch.vectors() is None and width <= _MAX_WATCHED else ()
            constants, lots[0] = {place: str(batch.cells(place, np.arange(1)).values[0]) for place in watched}, 0
        for place, constant in list(constants.items()):
            values, codes = batch.cells(place)
            if (is_other := np.array([str(value) != constant for value in values])[codes]).any():
                lots[is_other.argmax()] = 0
                del constants[place]
        parts.append(thinned(batch, total + np.arange(len(batch)), lots))
        total += len(batch)
        cells += batch.size_in_cells(width)
        while cells * share > _SAMPLE_CELLS:
            share /= 2
            parts = [thinned(*part) for part in parts if len(part[0])]
        progress(table.share_read)
    batches, places, _ = zip(*(part for part in parts if len(part[0])), strict=True)
    return TableSample(type(batches[0]).join(batches), np.concatenate(places), total)
