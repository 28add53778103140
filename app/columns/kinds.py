"""The list of column kinds. Each is one file, and one entry here."""

from collections.abc import Sequence

from app.columns.category import Category
from app.columns.column import Column
from app.columns.date import Date
from app.columns.duration import Duration
from app.columns.encoder import Encoder
from app.columns.feature import Feature
from app.columns.number import Number
from app.columns.tags import Tags
from app.columns.text import Text
from app.columns.vector import Vector, VectorEncoder

# A column is of the first kind that recognises it, leaving aside those that are only offered.
KINDS: dict[str, type[Feature]] = {
    "vector": Vector,
    "duration": Duration,
    "tags": Tags,
    "date": Date,
    "number": Number,
    "text": Text,
    "category": Category,
}


def kind_of(column: Column) -> type[Feature]:
    return next(kind for kind in KINDS.values() if not kind.is_offered and kind.recognises(column))


def offered_kind(column: Column) -> type[Feature] | None:
    """A kind that would suit the column better than its usual one."""
    return next((kind for kind in KINDS.values() if kind.is_offered and kind.recognises(column)), None)


def kind_named_by(option: str, column: Column) -> type[Feature]:
    """The kind of a column that an option names. If kinds share the option, the column decides."""
    *others, usual = (kind for kind in KINDS.values() if kind.option == option)
    return next((kind for kind in others if kind.recognises(column)), usual)


def encoder_for(features: Sequence[Feature], missing: Sequence[str]) -> Encoder:
    return (VectorEncoder if isinstance(features[0], Vector) else Encoder)(features, missing)
