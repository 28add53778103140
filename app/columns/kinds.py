"""The list of column kinds. Each is one file, and one entry here."""

from collections.abc import Sequence

from app.columns.category import Category
from app.columns.column import Column
from app.columns.date import Date
from app.columns.encoder import Encoder
from app.columns.feature import Feature
from app.columns.number import Number
from app.columns.text import Text
from app.columns.vector import Vector, VectorEncoder

# A column is of the first kind that recognises it.
KINDS: dict[str, type[Feature]] = {"vector": Vector, "date": Date, "number": Number, "text": Text, "category": Category}


def kind_of(column: Column) -> type[Feature]:
    return next(kind for kind in KINDS.values() if kind.recognises(column))


def encoder_for(features: Sequence[Feature], missing: Sequence[str]) -> Encoder:
    return (VectorEncoder if isinstance(features[0], Vector) else Encoder)(features, missing)
