"""What every column kind provides. A feature is a column kind fitted to one column's training rows."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from svm_service.cells.batch import Cell, Style, text_of
from svm_service.errors.codes import Errors
from svm_service.features.column import Column
from svm_service.schemas import Notice
from svm_service.svm.arrays import Entries, Flags, Floats, Ints, Matrix, dense

UNSEEN = -1.0  # what `read` gives for a value that training did not see
FEW_TERMS = 8
_COMMON = 0.01  # of the rows
FEW_ROWS = 5
_FEW_VALUES = 12
_GRID_STEPS = 30  # at most


class BadCell(NamedTuple):
    code: Errors
    fault: str  # ends a sentence that begins with the column's name


FEW_LEVELS = 200  # so many of a category's values, or tags, cost too little to be worth pooling


@dataclass(frozen=True)
class FitContext:
    """What a column kind is told when it is fitted: the training rows, and the options that bear on columns."""

    rows: Ints
    weights: Floats | None
    scale: str
    max_levels: int
    detects_novelty: bool
    embed: bool
    joined_texts: list[Column]  # columns of text that are weighed as if they were one


class Feature(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    option: ClassVar[str | None] = None  # the training option that names columns of this kind
    fitting_options: ClassVar[tuple[str, ...]] = ()  # those that matter only if a model has a column of this kind
    # What a sentence calls a kind that is more than a number or a category. Its cells may all differ, as ids do.
    noun: ClassVar[str | None] = None
    reads_lists: ClassVar[bool] = False  # whether a cell may be a JSON or Parquet list
    is_sparse: ClassVar[bool] = False  # whether it has so many terms that X must be sparse
    is_textual: ClassVar[bool] = True  # whether a tensor carries it as strings
    needs_cells: ClassVar[bool] = False  # whether `encode` needs the cells' texts, beside what `read` gave
    has_range: ClassVar[bool] = True  # whether its terms are measurements, as opposed to indicators or TF-IDF
    has_vocabulary: ClassVar[bool] = False  # whether its terms are parts of a cell, which an explanation can name
    max_coordinates: ClassVar[int] = 32  # of its terms, that a blend's nonlinear parts see as they are
    # Words for messages.
    drift_noun: ClassVar[str] = "values"  # what `drift_values` gives
    unseen_noun: ClassVar[str] = "unseen values"  # and what it marks as unseen
    unusual_phrase: ClassVar[str] = "Far out of range in"  # before the column's name, in a scored table

    name: str
    type: str
    position: int  # in the training file, from 0
    has_missing: bool

    @classmethod
    def recognises(cls, column: Column) -> bool:
        """Whether the column looks like one of this kind."""
        raise NotImplementedError

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        raise NotImplementedError

    @classmethod
    def reading_notices(cls, column: Column) -> list[Notice]:
        """Warnings for cells that are not taken as they were written."""
        return []

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        """Each cell as one number, or NaN for a missing value. Training and every route read cells here."""
        raise NotImplementedError

    def read_with_rest(self, cells: list[Cell], style: Style) -> tuple[list[float | BadCell], NDArray[Any] | None]:
        """With whatever else `encode` needs of each cell."""
        return self.read(cells, style), np.array(list(map(text_of, cells)), dtype=object) if self.needs_cells else None

    def for_kernel(self) -> Self:
        """The variant of this feature for a nonlinear kernel. It must encode the training rows the same way."""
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
    def input_type(self) -> str:
        """The type that a description gives for each of `inputs`."""
        return self.type

    @property
    def readable_width(self) -> int:
        """How many of its first terms may be listed as top terms. The rest, such as n-grams, mean little to people."""
        return self.width

    def needs_one_vs_rest(self, class_pairs: int) -> bool:
        """Whether it has too many terms for a row of W for each pair of classes."""
        return False

    def coordinates(self, shares: Floats) -> Floats:
        """Terms x the few dense coordinates that stand for them. `shares` is how often each term is not zero."""
        commonest = np.argsort(-shares, kind="stable")[: self.max_coordinates]
        if self.width == 2 and shares.sum() == 1:
            commonest = commonest[:1]  # the other one says the same
        elif self.width > FEW_TERMS:
            commonest = commonest[shares[commonest] >= _COMMON]
        return np.equal.outer(np.arange(self.width), commonest) * 1.0

    def work_per_byte(self, comparisons: int) -> float:
        """The estimated multiplications for each byte of a request, beyond what a number column costs.

        `comparisons` is the machine's number of support vectors, or 1 if it is linear.
        """
        return 0.0

    @property
    def term_scaling(self) -> tuple[Floats, Floats]:
        """For each term, the centre and the spread that turn it back into the file's own units."""
        return np.zeros(self.width), np.ones(self.width)

    @property
    def squared_length(self) -> float:
        """The squared norm of its terms for any value seen in training, or 0 if that norm varies."""
        return 0.0

    @property
    def holds_documents(self) -> bool:
        """Whether it was trained on texts of some pages each."""
        return False

    @property
    def usual_range(self) -> tuple[float, float]:
        """A value from `read` outside this gets a warning."""
        return -math.inf, math.inf

    @property
    def blank_is_a_value(self) -> bool:
        return self.reads_lists

    def filling(self) -> str:
        """What a missing value is filled with, in words."""
        raise NotImplementedError

    def unusual_notice(self, count: int, first: float, cells: list[str]) -> Notice:
        """The warning for `count` cells outside the usual range, given the first one's value and some as text."""
        raise NotImplementedError

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        """The number in each row whose distribution is watched for drift: NaN if missing, -inf if unseen.

        A kind with several `drift_parts` gives a column for each.
        """
        return values

    @property
    def drift_parts(self) -> list[list[str]]:
        """For each column of `drift_values`: what its codes stand for, or nothing if it holds measurements."""
        return [[]]

    def training_notices(self) -> list[Notice]:
        return []

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        """Its JSON Schema, and a typical value. With `is_shown`, they name no other term, and give no row away."""
        raise NotImplementedError

    def decode(self, terms: Floats) -> Cell:
        """A cell that has these terms, or else a typical one."""
        return self.json_schema()[1]

    def restore(self, X: Matrix) -> list[Cell]:
        """The cell of each row of its terms. See `Encoder.restore`."""
        return list(map(self.decode, dense(X)))

    def grid(self, terms: Floats, totals: Floats) -> list[Cell]:
        """Cells that span the column, if it has such. `terms` is its first in some rows; `totals` are of all."""
        return []

    def details(self, cell: Any, contributions: Floats) -> dict[str, float]:
        """The parts of a cell, such as words, that contribute most to a score, given each term's contribution."""
        return {}


class RowError(NamedTuple):
    code: Errors
    column: str
    message: str


def spanning_values(values: Floats) -> Floats:
    """The values themselves if they are few, or else round ones at even steps across all but their extremes."""
    distinct = np.unique([float(f"{value:.9g}") for value in values])
    if len(distinct) <= _FEW_VALUES:
        return distinct
    low, high = np.quantile(values, [0.02, 0.98])
    if low == high:
        low, high = distinct[0], distinct[-1]
    least_step = (high - low) / _GRID_STEPS
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least_step)
    step = max(step, 1.0) if (distinct == np.rint(distinct)).all() else step
    return np.array([float(f"{k * step:.12g}") for k in range(math.ceil(low / step), math.floor(high / step) + 1)])


def commonest_names(names: list[str], counts: Floats) -> list[Cell]:
    """For a kind whose first terms each stand for a name. Rare ones are left out, as they could point to a person."""
    counts = counts[: len(names)]
    return [names[k] for k in np.sort(np.argsort(-counts, kind="stable")[:_GRID_STEPS]) if counts[k] > FEW_ROWS - 0.5]


def rough(low: float, middle: float, high: float) -> tuple[float, float, float]:
    """A range rounded outwards, and a value in it rounded too, because each may be one person's."""
    if not 0 < high - low < math.inf:
        return low, middle, high
    step = 10.0 ** math.floor(math.log10((high - low) / 2))
    steps = math.floor(low / step), round(middle / step, 1), math.ceil(high / step)
    return tuple(float(f"{count * step:.12g}") for count in steps)  # type: ignore[return-value]
