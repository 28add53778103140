"""A reply's warnings about its input rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from app.arrays import Flags, Ints
from app.cells.batch import Batch, text_of
from app.codes.warnings import Warnings
from app.columns.encoder import Encoder, Rows
from app.errors import counted
from app.schemas import Notice

_MAX_QUOTED = 1000


class InputWarnings:
    """Counts gaps, unseen values and values far out of range, over any number of batches."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._gaps: Counter[int] = Counter()
        self._unusual: Counter[int] = Counter()
        self._first: dict[int, float] = {}
        self._cells: dict[int, list[str]] = {}

    def add_gaps(self, rows: Rows) -> None:
        if not rows.is_in_range:
            self.count_gaps(np.isnan(rows.values).sum(axis=0))

    def count_gaps(self, counts: Ints) -> None:
        self._gaps.update({k: int(counts[k]) for k in np.flatnonzero(counts).tolist()})

    def add(self, rows: Rows, batch: Batch, places: Sequence[int], is_included: Flags | None = None) -> None:
        """Count a batch's gaps and unusual values, in all rows or only in those that `is_included` marks."""
        if rows.is_in_range:
            return
        is_unusual = self._encoder.is_unusual(rows)
        if is_included is not None and not is_included.all():
            is_unusual &= is_included[:, None]
            rows = Rows(np.where(is_included[:, None], rows.values, 0.0))
        self.add_gaps(rows)
        for k in np.flatnonzero(is_unusual.any(axis=0)).tolist():
            unusual = np.flatnonzero(is_unusual[:, k])
            self._unusual[k] += len(unusual)
            self._first.setdefault(k, rows.values[unusual[0], k])
            if len(cells := self._cells.get(k, [])) < _MAX_QUOTED:
                more = map(text_of, batch.cells(places[k], unusual[:_MAX_QUOTED]).values)
                self._cells[k] = list(dict.fromkeys([*cells, *more]))

    def notices(self) -> list[Notice]:
        features = self._encoder.features
        found = [
            Warnings.gaps_filled(
                f"{features[k].name!r}: filled {counted(count, 'gap')} with {features[k].filling()}.",
                columns=[features[k].name],
            )
            for k, count in sorted(self._gaps.items())
        ]
        found += [
            features[k].unusual_notice(count, self._first[k], self._cells[k]) for k, count in self._unusual.items()
        ]
        return sorted(found, key=lambda notice: notice.code != Warnings.unseen_category.name)
