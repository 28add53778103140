"""What every column kind provides. A feature is a column kind fitted to one column's training rows."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from app.errors import BadData
from app.model.batch import Cell, Style
from app.model.columns.column import Column
from app.model.matrix import Entries, Floats, Ints
from app.schemas import Notice

UNSEEN = -1.0


class BadCell(NamedTuple):
    code: str
    fault: str  # follows the column's name


@dataclass(frozen=True)
class Fitting:
    """The training rows, and what the user asked of the columns."""

    rows: Ints
    weights: Floats | None
    scale: str
    max_levels: int
    is_for_anomalies: bool
    embed: bool


class Graph(Protocol):
    """An ONNX graph in the making."""

    def add(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str: ...

    def cast(self, tensor: str) -> str: ...


class Feature(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    option: ClassVar[str | None] = None  # the training field that names columns of this kind
    left_out_as: ClassVar[str | None] = None  # set for a kind that is used only when asked for
    watched_as: ClassVar[str] = "values"  # what `watched` gives, in words
    unseen_as: ClassVar[str] = "unseen values"  # and what it gives as unseen
    keeps_cells: ClassVar[bool] = False  # whether `encode` needs more than one number for each row
    is_textual: ClassVar[bool] = True  # as a tensor

    name: str
    type: str
    position: int  # in the training file, from 0
    has_gaps: bool

    @classmethod
    def recognises(cls, column: Column) -> bool:
        raise NotImplementedError

    @classmethod
    def fit(cls, column: Column, fitting: Fitting) -> Self:
        raise NotImplementedError

    @classmethod
    def reading_notices(cls, column: Column) -> list[Notice]:
        """Warnings for cells that are not taken as they were written."""
        return []

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        """Each cell as one number, or NaN for a gap. Training and every route read cells here."""
        raise NotImplementedError

    def for_kernel(self) -> Self:
        """As a model that is not linear needs it. The training rows' terms stay the same."""
        return self

    def encode(self, values: Floats, cells: Any) -> Entries:
        """The terms of some rows, from what `read` gave."""
        raise NotImplementedError

    @property
    def terms(self) -> list[str]:
        raise NotImplementedError

    @property
    def width(self) -> int:
        return len(self.terms)

    @property
    def inputs(self) -> list[str]:
        """The names under which callers send it."""
        return [self.name]

    @property
    def units(self) -> tuple[Floats, Floats]:
        """For each term, the centre and the spread that turn it back into the file's own units."""
        return np.zeros(self.width), np.ones(self.width)

    @property
    def squared_length(self) -> float:
        """The sum of its squared terms for any familiar cell, or 0 if that varies."""
        return 0.0

    @property
    def usual_range(self) -> tuple[float, float]:
        """A value from `read` outside this gets a warning."""
        return -math.inf, math.inf

    def filling(self) -> str:
        """What a gap is filled with, in words."""
        raise NotImplementedError

    def oddity(self, count: int, first: float, cells: list[str]) -> Notice:
        """The warning for cells outside the usual range."""
        raise NotImplementedError

    def watched(self, values: Floats, cells: Any) -> Floats:
        """One number for each row, whose spread is watched for drift: NaN for a gap, and -inf for an unseen value."""
        return values

    @property
    def watched_names(self) -> list[str]:
        """The names of those numbers, if they are codes."""
        return []

    def training_notices(self) -> list[Notice]:
        return []

    def json_schema(self) -> tuple[dict[str, Any], Cell]:
        """Its JSON Schema, and a typical value."""
        raise NotImplementedError

    def decode(self, terms: Floats) -> Cell:
        """A cell that has these terms, or else a typical one."""
        return self.json_schema()[1]

    def details(self, cell: Any, contributions: Floats) -> dict[str, float]:
        """What inside one cell made its contribution, given what each term adds by being there."""
        return {}

    def to_onnx(self, graph: Graph, given: str) -> str:
        raise BadData("not_exportable", f"ONNX cannot read {self.name!r}, a {self.type} column, as the service does.")


def reach(low: float, high: float) -> tuple[float, float]:
    """A training range, widened by one and a half times its width. A column that never varied has none."""
    spare = 1.5 * (high - low) if high > low else math.inf
    return low - spare, high + spare
