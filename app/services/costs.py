"""Rough estimates of a request's processor time, made before its body is parsed. They only decide where it waits."""

import os
from typing import IO

from app.model.model import Model
from app.tasks.answerer import Extras

_MULTIPLICATION = 1e-9  # seconds
_BYTE = 1.5e-8  # to parse one
_FIGURE = 3e-7  # to write one into a reply
_BYTES_PER_CELL = 4
_EXPLAINING = 8  # times the work of answering
_PACKED_STARTS = (b"\x1f\x8b", b"PK", b"PAR1")
_PACKING = 20  # how many times its size a gzip, zip, xlsx or Parquet file is taken to hold


class RowCosts:
    def __init__(self, model: Model) -> None:
        encoder = model.encoder
        comparisons = model.machine.comparisons + len(model.machine.bias)
        terms = len(encoder.features) if encoder.is_sparse else encoder.width
        classes = len(model.task.labels)
        self._bytes_per_row = _BYTES_PER_CELL * len(encoder.features)
        self._answering = _MULTIPLICATION * comparisons * terms
        self._probabilities = _FIGURE * classes + _MULTIPLICATION * classes**3
        # An explanation makes a sparse row dense.
        self._explaining = (
            _EXPLAINING * (self._answering + _MULTIPLICATION * encoder.width) + _FIGURE * encoder.most_listed
        )
        self._per_byte = _BYTE + _MULTIPLICATION * sum(
            feature.work_per_byte(comparisons) for feature in encoder.features
        )

    def seconds(self, size: float, extras: Extras) -> float:
        """To answer the rows in so many bytes."""
        per_row = self._answering + extras.probabilities * self._probabilities + extras.explain * self._explaining
        return per_row * (1 + size / self._bytes_per_row) + self._per_byte * size


def unpacked_size(file: IO[bytes]) -> int:
    file.seek(0)
    is_packed = file.read(4).startswith(_PACKED_STARTS)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size * _PACKING if is_packed else size


def reading_seconds(file: IO[bytes]) -> float:
    return _BYTE * unpacked_size(file)
