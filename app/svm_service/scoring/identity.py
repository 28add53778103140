"""Whether two predictions with one id were of the same row. No input is stored, so a fingerprint has to tell.

Its low half is of the whole row, as one version reads it. Its high half can be compared between versions: it is of the
names and values of the columns that have no levels, whose codes would differ. It is 0 where that is unknown.
"""

import zlib
from collections.abc import Collection

import numpy as np

from svm_service.features.encoder import Encoder, Rows, fingerprints
from svm_service.svm.arrays import Ints


def row_identities(encoder: Encoder, rows: Rows) -> Ints:
    shared = sorted((f.name, k) for k, f in enumerate(encoder.features) if "max_levels" not in f.fitting_options)
    values = np.abs(rows.values[:, [k for _, k in shared]])  # the sign of a text says whether its words are known
    names = 1 + zlib.crc32(repr([name for name, _ in shared]).encode()) % (2**15 - 1)
    high = (names << 16 | fingerprints(Rows(values)) >> 48) * ~np.isnan(values).any(axis=1)
    return np.asarray(high << 32 | fingerprints(rows) >> 32, dtype=np.int64)


def are_other_rows(identities: Collection[int | None]) -> bool:
    """Of what several versions stored under one id."""
    halves = {identity >> 32 for identity in identities if identity and identity >> 32}
    return len({half >> 16 for half in halves}) < len(halves)
