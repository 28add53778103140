"""Fitting an encoder to the training rows, and running it over a table."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from svm_service.dataset.dataset import Dataset
from svm_service.dataset.joined_texts import texts_to_join
from svm_service.errors.codes import Errors
from svm_service.features.encoder import Encoder, InputWarnings, Rows, fingerprints
from svm_service.features.feature import FEW_LEVELS, FitContext
from svm_service.features.kinds import encoder_for
from svm_service.limits import MB, TableLimits, usable_cores
from svm_service.schemas.options import TrainOptions, split_list
from svm_service.svm.arrays import Floats, Hashes, Ints, Matrix, stacked

_BLOCK_CELLS = 2**18
_SPARSE_BLOCK_CELLS = 2**16
_DOCUMENT_CELLS = 200  # in a row. Nearly all the work on longer texts holds the interpreter lock.
_MIN_ROWS_FOR_THREADS = 20_000  # with fewer, threads cost more than they gain


class Encoded(NamedTuple):
    X: Matrix
    fingerprints: Hashes  # a hash of each row, by which later rows are recognised as repeats


def fit_encoder(
    data: Dataset, rows: Ints, weights: Floats | None, options: TrainOptions, limits: TableLimits
) -> Encoder:
    detects_novelty = data.task.detects_novelty
    max_levels = levels_to_keep(data, options, limits)
    joined = [] if options.embed else texts_to_join(data, rows)
    context = FitContext(rows, weights, options.scale, max_levels, detects_novelty, options.embed, joined)
    with ThreadPoolExecutor(limits.fit_threads or usable_cores()) as pool:
        map_columns = pool.map if len(rows) >= _MIN_ROWS_FOR_THREADS else map
        features = list(map_columns(lambda column: data.features[column].fit(column, context), data.features))
    width = sum(feature.width for feature in features if not feature.is_sparse)
    if width > limits.max_encoded_width:
        raise Errors.too_wide(
            f"The columns encode to {width:,} terms; the limit is {limits.max_encoded_width:,} "
            "(SVM_MAX_ENCODED_WIDTH). Leave some out with `ignore`, or lower `max_levels`."
        )
    return encoder_for(features, split_list(options.missing))


def levels_to_keep(data: Dataset, options: TrainOptions, limits: TableLimits) -> int:
    """For each category. The columns that have many share half of the limit on terms."""
    with_many = sum(
        "max_levels" in kind.fitting_options and column.distinct > FEW_LEVELS for column, kind in data.features.items()
    )
    share = max(FEW_LEVELS, limits.max_encoded_width // (2 * with_many or 1))
    return options.max_levels or min(limits.max_levels, share)


def read_rows(data: Dataset, encoder: Encoder, rows: Ints) -> Rows:
    """The features' values in these rows of the table, parsed but not yet encoded as terms."""
    return encoder.read(data.loaded.batch_of(rows), [feature.position for feature in encoder.features])


def encode(
    data: Dataset, encoder: Encoder, rows: Ints, limits: TableLimits, input_warnings: InputWarnings | None = None
) -> Encoded:
    cells_per_row = data.loaded.cells // data.loaded.rows  # a long text counts as several
    step = max(256, _BLOCK_CELLS // encoder.width)
    if encoder.is_sparse:
        step = min(2048, max(16, _SPARSE_BLOCK_CELLS // cells_per_row)) if encoder.has_vocabulary else 2048
    X = None if encoder.is_sparse else _allocate_matrix(len(rows), encoder.width, limits)

    def encode_block(start: int) -> tuple[Matrix, Hashes, Ints]:
        block_rows = read_rows(data, encoder, rows[start : start + step])
        block = encoder.encode(block_rows)
        if X is not None:
            X[start : start + step] = block
        absent = np.isnan(block_rows.values[: 0 if block_rows.is_in_range else None]).sum(axis=0)
        return block if X is None else None, fingerprints(block_rows), absent

    with ThreadPoolExecutor(_thread_count(encoder, len(rows), cells_per_row, limits)) as pool:
        blocks, hashes, absent = zip(*pool.map(encode_block, range(0, len(rows), step)), strict=True)
    if input_warnings:
        input_warnings.count_missing(np.sum(absent, axis=0))
    return Encoded(stacked(list(blocks)) if X is None else X, np.concatenate(hashes))


def _thread_count(encoder: Encoder, rows: int, cells_per_row: int, limits: TableLimits) -> int:
    allowed = limits.fit_threads or usable_cores()
    if encoder.has_vocabulary and cells_per_row < _DOCUMENT_CELLS:
        return min(allowed, 2)  # half of that work holds the interpreter lock
    return allowed if encoder.holds_numbers and rows >= _MIN_ROWS_FOR_THREADS else 1


def _allocate_matrix(rows: int, width: int, limits: TableLimits) -> Floats:
    limit = limits.fit_memory_mb
    if limit is not None and (needed := rows * width * 8 / MB) > limit:
        raise Errors.out_of_memory(
            f"{rows:,} rows of {width:,} terms need {needed:,.0f} MB; the fit's memory limit is "
            f"{limit:,} MB (SVM_FIT_MEMORY_MB). Leave out some columns, or send fewer rows."
        )
    return np.empty((rows, width))
