"""The further spellings of a gap that a user lists in the option `missing`."""

import math

from app.cells import numbers
from app.cells.batch import NUMBER_TYPES, Cell, Cells, text_of
from app.cells.levels import level_key


class CustomGaps:
    def __init__(self, spellings: tuple[str, ...]) -> None:
        self._keys = set(map(level_key, spellings))
        self.numbers = [value for text in spellings if not math.isnan(value := numbers.parse(text, "."))]

    def blank(self, cells: Cells, decimal: str | None) -> Cells:
        """The cells with None in place of each listed spelling."""

        def is_missing(cell: Cell) -> bool:
            text = text_of(cell)
            value = cell if type(cell) in NUMBER_TYPES else numbers.parse(text, decimal or ".")
            return level_key(text) in self._keys or value in self.numbers

        if not self._keys:
            return cells
        return Cells([None if is_missing(cell) else cell for cell in cells.values], cells.codes)
