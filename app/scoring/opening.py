"""Opening a file for a trained model, with what that model knows of its training file."""

from contextlib import suppress
from typing import IO, Any

from app.cancellation import Cancellation
from app.cells import numbers
from app.cells.batch import Style
from app.columns.category import Category
from app.columns.feature import UNSEEN
from app.columns.number import Number
from app.columns.vector import VectorEncoder
from app.errors import BadData, ServiceError
from app.model.model import Model
from app.options import ReadOptions
from app.scoring.binding import Binding, bind_named
from app.scoring.numbered_columns import bind_numbered
from app.settings import TableLimits
from app.tables.formats import open_table
from app.tables.table import Hints, Table

# The reading options given in training that are tried on later files. The rest act through the encoder or as hints.
_REUSED_OPTIONS = ("delimiter", "sheet", "skip_rows", "format")


def open_for(
    model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits, cancellation: Cancellation | None = None
) -> Binding:
    """Open a file and match its columns to the model's.

    The reading options given in training are tried first, and dropped if the model's columns are not found with them.
    """
    given = model.facts.given

    def opened(**overrides: Any) -> Table:
        return open_table(file, options, limits, _hints(model), given.get("encoding"), cancellation, overrides)

    reused = {name: given[name] for name in _REUSED_OPTIONS if name in given and getattr(options, name) is None}
    attempts = [reused]
    if "skip_rows" in reused:
        attempts.append({name: value for name, value in reused.items() if name != "skip_rows"})
    for overrides in filter(None, attempts):
        with suppress(BadData):
            table = opened(**overrides)
            has_names = table.header is not None and any(model.locate(table.names))
            # `skip_rows` is reused only if a header confirms it. Otherwise it could silently drop rows of data.
            if has_names or (not model.facts.options["header"] and "skip_rows" not in overrides):
                return bind(model, table)
    return bind(model, opened())


def unsuitable_read_options(model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits) -> set[str]:
    """The names of the reading options that were given in training, but do not suit this file."""
    given = model.facts.given
    names = given.keys() & {*_REUSED_OPTIONS, "decimal", "encoding"}
    try:
        table = open_for(model, file, options, limits).table if names else None
    except ServiceError:
        table = None  # its columns are new, so nothing shows how it should be read
    file.seek(0)
    used = table.options.model_dump() | table.resolved if table else given
    return {name for name in names if used[name] != given[name]}


def _hints(model: Model) -> Hints:
    features = model.encoder.features
    categories = [feature for feature in features if isinstance(feature, Category)]

    def is_header(cells: list[str]) -> bool | None:
        cells = list(dict.fromkeys(cell.strip() for cell in cells))
        places = model.locate(cells)
        named = [cells[place] for feature in features if (place := places[feature.position]) is not None]
        if len(named) == len(features) or not all(map(numbers.is_number, named)):
            return True
        codes = (code for feature in categories[:50] for code in feature.read(list(cells[:50]), Style()))
        is_data = any(isinstance(code, int) and code != UNSEEN for code in codes)
        return False if is_data else None

    only_column = features[0].name if len(features) == 1 else None
    tag_columns = tuple(feature.name for feature in features if feature.reads_lists)
    return Hints(is_header, model.facts.options["decimal"], only_column, model.encoder.all_numbers, tag_columns)


def bind(model: Model, table: Table) -> Binding:
    binding = (bind_numbered if isinstance(model.encoder, VectorEncoder) else bind_named)(model, table)
    table.require(binding.features)
    for feature, place in zip(model.encoder.features, binding.features, strict=False):
        if isinstance(feature, Number) and table.format != "xlsx":  # where a percentage is known by its format
            for notice in feature.fraction_notices(row[place] for row in table.sample):
                table.add_notice(notice)
    return binding
