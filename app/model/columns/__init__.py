"""The kinds of column. Each is one file, and one entry below."""

from app.model.columns.category import Category
from app.model.columns.column import Column
from app.model.columns.date import Date
from app.model.columns.feature import Feature
from app.model.columns.number import Number
from app.model.columns.text import Text
from app.model.columns.vector import Vector

# A column is of the first kind that recognises it.
KINDS: dict[str, type[Feature]] = {"vector": Vector, "date": Date, "number": Number, "text": Text, "category": Category}


def kind_of(column: Column) -> type[Feature]:
    return next(kind for kind in KINDS.values() if kind.recognises(column))
