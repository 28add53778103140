"""The list of column kinds. Each is one file, and one entry here."""

from collections.abc import Sequence

from svm_service.features.array import Array
from svm_service.features.category import Category
from svm_service.features.column import Column
from svm_service.features.date import Date
from svm_service.features.duration import Duration
from svm_service.features.encoder import Encoder
from svm_service.features.feature import Feature
from svm_service.features.number import Number
from svm_service.features.tags import Tags
from svm_service.features.text import Text
from svm_service.features.vector import Vector, VectorEncoder

# A column is of the first kind that recognises it.
KINDS: dict[str, type[Feature]] = {
    "vector": Vector,
    "duration": Duration,
    "array": Array,
    "tags": Tags,
    "date": Date,
    "number": Number,
    "text": Text,
    "category": Category,
}


def kind_of(column: Column) -> type[Feature]:
    return next(kind for kind in KINDS.values() if kind.recognises(column))


def kind_named_by(option: str, column: Column) -> type[Feature]:
    """The kind of a column that an option names. If kinds share the option, the column decides."""
    *others, usual = (kind for kind in KINDS.values() if kind.option == option)
    return next((kind for kind in others if kind.recognises(column)), usual)


def encoder_for(features: Sequence[Feature], missing: Sequence[str]) -> Encoder:
    return (VectorEncoder if isinstance(features[0], Vector) else Encoder)(features, missing)
