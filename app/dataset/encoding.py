"""Fitting an encoder to the training rows, and running it over a table."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from app.arrays import Floats, Hashes, Ints, Matrix, stacked
from app.codes.errors import Errors
from app.columns.encoder import Encoder, Rows, fingerprints
from app.columns.feature import FitContext
from app.columns.input_warnings import InputWarnings
from app.columns.kinds import encoder_for
from app.dataset.dataset import Dataset
from app.machine_limits import usable_cores
from app.options import TrainOptions, split_list
from app.settings import MB, TableLimits
from app.tasks.registry import TASKS

_BLOCK_CELLS = 2**18
_LONG = 20_000  # rows, from which threads gain more than they cost


class Encoded(NamedTuple):
    X: Matrix
    fingerprints: Hashes


def fit_encoder(
    data: Dataset, rows: Ints, weights: Floats | None, options: TrainOptions, limits: TableLimits
) -> Encoder:
    max_levels = options.max_levels or limits.max_levels
    context = FitContext(rows, weights, options.scale, max_levels, TASKS[data.task.name].detects_novelty, options.embed)
    with ThreadPoolExecutor(_threads(rows, limits)) as pool:
        each = pool.map if len(rows) >= _LONG else map
        features = list(each(lambda column: data.features[column].fit(column, context), data.features))
    width = sum(feature.width for feature in features if not feature.needs_cells)
    if width > limits.max_encoded_width:
        raise Errors.too_wide(
            f"The columns encode to {width:,} terms; the limit is {limits.max_encoded_width:,} "
            "(SVM_MAX_ENCODED_WIDTH). Leave some out with `ignore`, or lower `max_levels`."
        )
    return encoder_for(features, split_list(options.missing))


def read_rows(data: Dataset, encoder: Encoder, rows: Ints) -> Rows:
    return encoder.read(data.loaded.some(rows), [feature.position for feature in encoder.features])


def encode(
    data: Dataset, encoder: Encoder, rows: Ints, limits: TableLimits, input_warnings: InputWarnings | None = None
) -> Encoded:
    step = 2048 if encoder.is_sparse else max(256, _BLOCK_CELLS // encoder.width)
    X = None if encoder.is_sparse else _empty(len(rows), encoder.width, limits)

    def encode_block(at: int) -> tuple[Matrix, Hashes, Ints]:
        some = read_rows(data, encoder, rows[at : at + step])
        block = encoder.encode(some)
        if X is not None:
            X[at : at + step] = block
        gaps = np.isnan(some.values[: 0 if some.is_in_range else None]).sum(axis=0)
        return block if X is None else None, fingerprints(some), gaps

    with ThreadPoolExecutor(_threads(rows, limits) if encoder.all_numbers else 1) as pool:
        blocks, hashes, gaps = zip(*pool.map(encode_block, range(0, len(rows), step)), strict=True)
    if input_warnings:
        input_warnings.count_gaps(np.sum(gaps, axis=0))
    return Encoded(stacked(list(blocks)) if X is None else X, np.concatenate(hashes))


def _threads(rows: Ints, limits: TableLimits) -> int:
    return (limits.fit_threads or usable_cores()) if len(rows) >= _LONG else 1


def _empty(rows: int, width: int, limits: TableLimits) -> Floats:
    limit = limits.fit_memory_mb
    if limit is not None and (needed := rows * width * 8 / MB) > limit:
        raise Errors.out_of_memory(
            f"{rows:,} rows of {width:,} terms need {needed:,.0f} MB; the fit's memory limit is "
            f"{limit:,} MB (SVM_FIT_MEMORY_MB). Leave out some columns, or send fewer rows."
        )
    return np.empty((rows, width))
