"""Rough estimates of a request's CPU time, made before parsing. They only choose the event loop or a thread queue."""

import os
from typing import IO

from app.model.model import Model
from app.svm.blend import Blend
from app.tasks.answerer import Extras
from app.tasks.classification.familiarity import MAX_EXAMPLES

_SECONDS_PER_MULTIPLY = 1e-9
_SECONDS_PER_BYTE = 1.5e-8  # to parse a byte of the body
_SECONDS_PER_NUMBER = 3e-7  # to write a number into a reply
BYTES_PER_CELL = 4
_EXPLAIN_FACTOR = 8  # times the work of answering
_COMPRESSED_MAGIC = (b"\x1f\x8b", b"PK", b"PAR1")
_COMPRESSION_RATIO = 20  # how many times its size a gzip, zip, xlsx or Parquet file is taken to hold


class RowCosts:
    def __init__(self, model: Model) -> None:
        encoder = model.encoder
        comparisons = model.machine.comparisons + len(model.machine.bias)
        terms = len(encoder.features) if encoder.is_sparse else encoder.width
        if isinstance(model.machine, Blend):
            terms = model.machine.projection.shape[1]
        comparisons += MAX_EXAMPLES if "sure" in model.answerer.fields else 0
        classes = len(model.task.labels)
        self._bytes_per_row = BYTES_PER_CELL * len(encoder.features)
        self._answering = _SECONDS_PER_MULTIPLY * comparisons * terms
        self._probabilities = _SECONDS_PER_NUMBER * classes + _SECONDS_PER_MULTIPLY * classes**3
        # An explanation makes a sparse row dense.
        self._explaining = (
            _EXPLAIN_FACTOR * (self._answering + _SECONDS_PER_MULTIPLY * encoder.width)
            + _SECONDS_PER_NUMBER * encoder.most_listed
        )
        self._per_byte = _SECONDS_PER_BYTE + _SECONDS_PER_MULTIPLY * sum(
            feature.work_per_byte(comparisons) for feature in encoder.features
        )

    def seconds(self, size: float, extras: Extras) -> float:
        """The estimated time to answer a body of `size` bytes."""
        per_row = self._answering + extras.explain * self._explaining
        per_row += self._probabilities if extras.probabilities or extras.top else 0.0
        return per_row * (1 + size / self._bytes_per_row) + self._per_byte * size


def uncompressed_size(file: IO[bytes]) -> int:
    """The file's size, or for a compressed format a guess at its size once decompressed."""
    file.seek(0)
    is_compressed = file.read(4).startswith(_COMPRESSED_MAGIC)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size * _COMPRESSION_RATIO if is_compressed else size


def reading_seconds(file: IO[bytes]) -> float:
    return _SECONDS_PER_BYTE * uncompressed_size(file)
