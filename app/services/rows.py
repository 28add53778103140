"""Rows as callers send them in JSON, turned into a model's raw matrix."""

import math
import re
import struct
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from app.errors import BadData, counted, quoted
from app.model.encoder import LARGEST_NUMBER, UNSEEN, Feature, unseen_notice
from app.model.machine import Floats
from app.model.model import Model
from app.schemas import Notice

Place = Callable[[int], str]  # how a message refers to a row, by its number
_NUMBER_TYPES = {float, int}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_REMEMBERED_SPELLINGS = 16


class RowReader:
    def __init__(self, model: Model) -> None:
        self._model, self._encoder = model, model.encoder
        self._width = len(model.encoder.features)
        self._longest_spelling = 1000 + 2 * sum(map(len, model.columns))
        self._pickers: dict[tuple[str, ...], Callable[[dict[str, Any]], Sequence[Any]]] = {}

    def from_cells(self, cells: list[Any], place: Place) -> tuple[Floats, list[Notice]]:
        width = self._width
        if self._encoder.all_numbers and _NUMBER_TYPES.issuperset(map(type, cells)):
            # Faster than np.array.
            return self.from_matrix(np.frombuffer(struct.pack(f"{len(cells)}d", *cells)).reshape(-1, width), place)
        return self.from_columns([cells[k::width] for k in range(width)], place)

    def cells_of(self, rows: list[Any], place: Place) -> list[Any]:
        """The features' values, row after row. Each row is an object of named values, or a list in order."""
        width, pickers, cells = self._width, self._pickers, []
        for row in rows:
            if type(row) is list and len(row) == width:
                cells += row
            elif type(row) is dict:
                names = tuple(row)
                cells += (pickers.get(names) or self._picker(names, place(len(cells) // width)))(row)
            else:
                raise self._wrong_shape(row, place(len(cells) // width))
        return cells

    def from_columns(self, columns: Sequence[Sequence[Any]], place: Place) -> tuple[Floats, list[Notice]]:
        raw, notices = np.empty((len(columns[0]), self._width)), []
        for k, (feature, values) in enumerate(zip(self._encoder.features, columns, strict=True)):
            if feature.type == "category":
                raw[:, k], unseen = _categories(feature, values, place)
                notices += [unseen_notice(feature, unseen)] if unseen else []
            elif _NUMBER_TYPES.issuperset(map(type, values)):
                raw[:, k] = values
            else:
                raw[:, k] = [_number(feature, value, place, row) for row, value in enumerate(values)]
        return raw, notices + self.from_matrix(raw, place)[1]

    def from_matrix(self, raw: Floats, place: Place) -> tuple[Floats, list[Notice]]:
        """NaN is a gap."""
        if self._encoder.is_ordinary(raw):
            return raw, []
        never_empty = [feature.type == "number" and not feature.has_gaps for feature in self._encoder.features]
        for row, k in np.argwhere((np.abs(raw) > LARGEST_NUMBER) | (np.isnan(raw) & never_empty))[:1].tolist():
            feature = self._encoder.features[k]
            if np.isnan(raw[row, k]):
                raise _no_value(feature, place(row))
            raise BadData("not_finite", f"{place(row)}{feature.name!r} is {raw[row, k]:g}, which is too large.")
        return raw, self._encoder.notices(raw)

    def places_of(self, names: Sequence[str], where: str = "") -> list[int]:
        """Each feature's place among the names. The label and dropped columns are let through."""
        places = self._model.locate(list(names))
        found = [places[feature.position] for feature in self._encoder.features]
        missing = [name for name, at in zip(self._encoder.names, found, strict=True) if at is None]
        known = set(places)
        unknown = [name for at, name in enumerate(names) if at not in known]
        if missing or unknown:
            faults = [f"lacks {quoted(missing)}"] * bool(missing) + [f"has unknown {quoted(unknown)}"] * bool(unknown)
            raise BadData(
                "missing_column" if missing else "unknown_column",
                f"{where}The row {' and '.join(faults)}. The model takes {quoted(self._encoder.names, 30)}.",
            )
        return [at for at in found if at is not None]

    def _picker(self, names: tuple[str, ...], where: str) -> Callable[[dict[str, Any]], Sequence[Any]]:
        keys = [names[at] for at in self.places_of(names, where)]
        picker = itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)
        if len(self._pickers) >= _REMEMBERED_SPELLINGS:
            self._pickers.clear()
        if sum(map(len, names)) <= self._longest_spelling:
            self._pickers[names] = picker
        return picker

    def _wrong_shape(self, row: Any, where: str) -> BadData:
        wanted = f"{counted(self._width, 'value')}: {quoted(self._encoder.names, 30)}"
        if type(row) is list:
            return BadData("wrong_feature_count", f"{where}The row has {len(row)}, but the model takes {wanted}.")
        return BadData("invalid_row", f"{where}A row must be an object or a list, with {wanted}.")


def _number(feature: Feature, value: Any, place: Place, row: int) -> float:
    if type(value) in _NUMBER_TYPES or (type(value) is str and _NUMBER.fullmatch(value.strip())):
        return float(value)
    if value is None or value == "":
        return math.nan
    raise BadData("not_a_number", f"{place(row)}{feature.name!r} must be a finite number, not {_shown(value)}.")


def _categories(feature: Feature, values: Sequence[Any], place: Place) -> tuple[list[float], list[str]]:
    """The codes, and the values that the model does not know."""
    texts = []
    for row, value in enumerate(values):
        if type(value) is not str:
            if isinstance(value, list | dict):
                raise BadData("invalid_row", f"{place(row)}{feature.name!r} must be text, not {_shown(value)}.")
            if value is None and not feature.has_gaps:
                raise _no_value(feature, place(row))
            value = "" if value is None else feature.spelling_of(value)
        texts.append(value)
    codes = {text: feature.code(text) for text in dict.fromkeys(texts)}
    return [codes[text] for text in texts], [text for text, code in codes.items() if code == UNSEEN]


def _no_value(feature: Feature, where: str) -> BadData:
    return BadData(
        "missing_value", f"{where}{feature.name!r} has no value. It had no gaps in training, so it is not filled in."
    )


def _shown(value: Any) -> str:
    kinds = {list: "a list", dict: "an object", bool: str(value).lower()}
    return kinds.get(type(value)) or quoted([value])
