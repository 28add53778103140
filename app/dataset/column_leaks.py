"""Finding columns that give the target away, in training and in a preview."""

from dataclasses import replace

import numpy as np

from app.arrays import Ints, rows_with_nan
from app.columns.encoder import Encoder
from app.dataset.dataset import Dataset
from app.dataset.encoding import fit_encoder, read_rows
from app.options import ColumnOptions, TrainOptions
from app.schemas import Notice
from app.settings import TableLimits
from app.tasks.registry import target_of

_MAX_SAMPLED_ROWS = 5000
_MIN_ROWS = 20


def column_leak_notices(data: Dataset, encoder: Encoder, train: Ints) -> list[Notice]:
    """Warn of features that give the target away, judging by a sample of the training rows."""
    if len(train) < _MIN_ROWS or len(encoder.features) == 1:
        return []
    rng = np.random.default_rng(0)
    count = min(len(train), _MAX_SAMPLED_ROWS, max(200, 2**21 // len(encoder.features)))
    rows = np.sort(rng.choice(train, count, replace=False))
    # Shuffled, so that rows with equal values are not neighbours merely by file order.
    order = rng.permutation(count)
    return target_of(data.task).leak_notices(read_rows(data, encoder, rows).values[order], encoder, data.y[rows][order])


def previewed_leak_notices(data: Dataset, options: ColumnOptions, limits: TableLimits) -> list[Notice]:
    """The same before any training. Texts and tags take long to encode, so they are not looked at."""
    data = replace(data, features={column: kind for column, kind in data.features.items() if not kind.needs_cells})
    rows = np.flatnonzero(~rows_with_nan(data.y))
    if len(data.features) < 2 or len(rows) < _MIN_ROWS:
        return []
    return column_leak_notices(data, fit_encoder(data, rows, None, TrainOptions(missing=options.missing), limits), rows)
