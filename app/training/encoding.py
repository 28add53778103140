"""Fitting the encoder on training rows, and running it over a table."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from app.errors import TooLarge
from app.model.encoder import GAP_LEVEL, Encoder, Feature, fingerprints, gap_notice
from app.model.machine import Floats, Ints
from app.schemas import Notice
from app.settings import MB, TableLimits
from app.tables.binding import category_codes
from app.tables.profile import Profile

_BLOCK_CELLS = 2**16
_MEDIAN_SAMPLE = 20_000


class EncodedTable:
    """The feature columns, under an encoder that has seen only the given training rows."""

    def __init__(self, profiles: list[Profile], train: Ints, scale: str, limits: TableLimits) -> None:
        self.limits = limits
        features = [
            _number_feature(p, train, scale) if p.type == "number" else _category_feature(p, train, limits.max_levels)
            for p in profiles
        ]
        width = sum(len(feature.terms) for feature in features)
        if width > limits.max_encoded_width:
            raise TooLarge(
                "too_wide",
                f"The columns encode to {width:,} terms; the limit is {limits.max_encoded_width:,} "
                "(SVM_MAX_ENCODED_WIDTH). Leave some out with `ignore`.",
            )
        self.encoder = Encoder(features)
        self._columns = [
            p.column.values if f.type == "number" else category_codes(f, p.column.text)[0]
            for f, p in zip(features, profiles, strict=True)
        ]

    def _blocks(self, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        step = max(256, _BLOCK_CELLS // len(self._columns))
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            yield slice(at, at + step), np.array([column[some] for column in self._columns]).T

    def encode(self, rows: Ints) -> Floats:
        shape, limit = (len(rows), len(self.encoder.terms)), self.limits.fit_memory_mb
        if limit is not None and (needed := shape[0] * shape[1] * 8 / MB) > limit:
            raise TooLarge(
                "out_of_memory",
                f"{shape[0]:,} rows of {shape[1]:,} terms need {needed:,.0f} MB; the fit's memory limit is "
                f"{limit:,} MB (SVM_FIT_MEMORY_MB). Leave out columns with many categories, or send fewer rows.",
            )
        X = np.empty(shape)
        for part, raw in self._blocks(rows):
            X[part] = self.encoder.encode(raw, has_gaps=bool(np.isnan(raw).any()))
        return X

    def fingerprints(self, rows: Ints) -> NDArray[np.uint64]:
        return np.concatenate([np.empty(0, np.uint64), *(fingerprints(raw) for _, raw in self._blocks(rows))])

    def raw_column(self, place: int, rows: Ints) -> Floats:
        return self._columns[place][rows]

    def notices(self, rows: Ints) -> list[Notice]:
        found = []
        for feature, column in zip(self.encoder.features, self._columns, strict=True):
            if feature.has_gaps and (gaps := int(np.isnan(column[rows]).sum())):
                found.append(gap_notice(feature, gaps))
            if feature.percent:
                message = f"{feature.name!r}: read 70% as 70. Send later values the same way, not as 0.7."
                found.append(Notice(code="percent_signs", message=message))
            if feature.pooled:
                message = f"{feature.name!r}: kept its {self.limits.max_levels} commonest values, and pooled the rest."
                found.append(Notice(code="levels_pooled", message=message))
        return found


def _number_feature(profile: Profile, train: Ints, scale: str) -> Feature:
    values = profile.column.values[train]
    known = values[~np.isnan(values)] if profile.gaps else values
    # Where nothing needs filling yet, the median of an even sample will do for later gaps.
    stride = 1 if profile.gaps else max(1, len(known) // _MEDIAN_SAMPLE)
    fill = float(np.median(known[::stride])) if len(known) else 0.0
    ticks = bool(profile.gaps > 1 and fill and known.min() == known.max())
    fill = 0.0 if ticks else fill
    if profile.gaps:
        values[np.isnan(values)] = fill
    low, high = float(values.min()), float(values.max())
    centre, spread = 0.0, 1.0
    if scale == "standard":
        centre = float(values.mean())
        values -= centre
        spread = float(np.sqrt(np.einsum("i,i", values, values) / len(values)))
    elif scale == "minmax":
        centre, spread = (low + high) / 2, (high - low) / 2
    return Feature(
        name=profile.name, type="number", position=profile.column.position, has_gaps=profile.gaps > 0,
        percent=profile.has_percent_signs, ticks=ticks,
        fill=fill, low=low, high=high, centre=centre, spread=spread if high > low and spread > 1e-100 else 1.0,
    )  # fmt: skip


def _category_feature(profile: Profile, train: Ints, max_levels: int) -> Feature:
    levels = profile.levels
    codes = levels.codes[train]
    counts = np.bincount(codes[codes >= 0], minlength=len(levels.names))
    seen = int(np.count_nonzero(counts))
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(seen, max_levels)])
    names = [levels.names[k] for k in kept]
    commonest = int(counts[kept].argmax()) if seen else 0
    # That a category is missing often says something, so gaps among the training rows get a level.
    fill = len(names) if codes.min() < 0 else commonest
    return Feature(
        name=profile.name, type="category", position=profile.column.position, has_gaps=profile.gaps > 0,
        fill=fill, levels=names + [GAP_LEVEL] * (fill == len(names)), commonest=commonest, pooled=seen > max_levels,
    )  # fmt: skip
