"""Finding the role of each column of a table of series."""

from dataclasses import dataclass, replace

import numpy as np

from svm_service.cells.levels import level_key
from svm_service.cells.names import suggests_date
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.column import Column, refuse_misreads
from svm_service.features.date import Date, holds_dates
from svm_service.features.exclusions import IGNORED, default_exclusion, is_numeric_time
from svm_service.features.feature import Feature, FitContext
from svm_service.features.kinds import kind_of
from svm_service.features.number import Number, implausible_notices
from svm_service.forecast.columns import Columns
from svm_service.schemas import Dropped, Notice
from svm_service.schemas.options import TrainOptions, split_list
from svm_service.svm.arrays import Ints
from svm_service.svm.certificate import Progress
from svm_service.tables.sample import even_sample
from svm_service.tables.table import Table, find_column, listed_columns

_MAX_LEVELS = 24
_MAX_CONSTANTS = 12  # columns
_MAX_KNOWN = 50
VARIES = "it varies within a series, and `known` does not name it"


@dataclass(frozen=True)
class Survey:
    columns: Columns
    series_places: list[int]
    dropped: list[Dropped]
    notices: list[Notice]
    separators: list[str]  # further columns that would tell apart the rows of one series and time


def survey(table: Table, options: TrainOptions, progress: Progress) -> Survey:
    """From an even sample of the rows, which for most tables is all of them."""
    names = table.names
    batch = even_sample(table, progress).batch
    headings: list[str | None] = [*table.header] if table.header else [None] * len(names)
    columns = [Column(batch, k, names[k], headings[k], batch.numbers([k])[:, 0]) for k in range(len(names))]
    series, known, ignored, numeric, categorical = (
        [columns[place] for place in dict.fromkeys(listed_columns(names, getattr(options, option), option))]
        for option in ("series", "known", "ignore", "numeric", "categorical")
    )
    time = columns[find_column(names, options.time or "", "time")]
    for column in numeric:
        column.is_numeric = True
    others = [column for column in columns if column not in (time, *series, *known, *ignored)]
    target = columns[find_column(names, options.target, "target")] if options.target else _only_number(others)
    used = [time, target, *series, *known]
    if twice := [column.name for column in used if [*used, *ignored].count(column) > 1]:
        detail = f"{twice[0]!r} can be only one of `target`, `time`, `series`, `known` and `ignore`."
        raise Errors.invalid_option(detail, twice[:1], ["series", "known"])
    if not target.is_numbers:
        raise Errors.not_a_number(
            f"A forecast is of numbers, and {target.name!r} holds {quoted(target.words or [''], 3)}.", [target.name]
        )
    if len(known) > _MAX_KNOWN:
        raise Errors.too_many_columns(f"`known` may name up to {_MAX_KNOWN} columns.", options=["known"])
    table.require(column.position for column in used)
    refuse_misreads(table.notices, [target, *known], [target, *known])

    context = FitContext(np.arange(len(batch)), None, "standard", _MAX_LEVELS, False, False, [])
    kinds = {column: Number if _is_number(column, categorical) else Category for column in [*known, *others, *series]}
    keys = joint_codes(series, len(batch))
    others = [column for column in others if column is not target]
    reasons = {column: _why_unused(column, keys) for column in others} | dict.fromkeys(ignored, IGNORED.reason)
    constants = [column for column in others if not reasons[column]]
    reasons |= dict.fromkeys(constants[_MAX_CONSTANTS:], f"only {_MAX_CONSTANTS} such columns are used")
    # Of several columns that name a series, each may say something of it, as a shop and a product do.
    constants = constants[:_MAX_CONSTANTS] + (series if len(series) > 1 else [])
    kinds |= dict.fromkeys(series, Category)

    def fitted(kind: type[Feature], column: Column) -> Feature:
        return kind.fit(column, context).model_copy(update={"has_missing": True})

    time_kind = _time_kind(time)
    notices = [*time_kind.reading_notices(time)] * (time_kind is Date)
    for column in [target, *known]:
        kind = kinds.get(column, Number) if column is not target else Number
        notices += kind.reading_notices(column) + (implausible_notices(column) if kind is Number else [])
    chosen = Columns(
        time=_with_whole_dates(fitted(time_kind, time)),
        target=fitted(Number, target),
        series=[column.name for column in series],
        known=[fitted(kinds[column], column) for column in known],
        constants=[fitted(kinds[column], column) for column in constants],
        missing=split_list(options.missing),
        keeps_case=any(len({*map(level_key, c.levels.names)}) < len(c.levels.names) for c in series),
    )
    dropped = [Dropped(name=column.name, reason=why, code="auxiliary") for column, why in reasons.items() if why]
    separators = separating_columns([time, *series], [c for c in others if reasons[c] == VARIES], len(batch))
    return Survey(chosen, [column.position for column in series], dropped, notices, separators)


def without_constants(found: Survey, places: Ints) -> Survey:
    """For those that turned out to vary, in rows that the sample lacked."""
    constants = found.columns.constants
    columns = replace(found.columns, constants=[it for k, it in enumerate(constants) if k not in places])
    dropped = [Dropped(name=constants[k].name, reason=VARIES, code="auxiliary") for k in places]
    return replace(found, columns=columns, dropped=found.dropped + dropped)


def _only_number(columns: list[Column]) -> Column:
    numbers = [column for column in columns if column.is_numbers and not default_exclusion(column)]
    if len(numbers) != 1:
        names = [column.name for column in numbers]
        raise Errors.ambiguous_target(f"Give `target`{f', perhaps one of {quoted(names)}' * bool(names)}.", names)
    return numbers[0]


def _is_number(column: Column, categorical: list[Column]) -> bool:
    return column not in categorical and (column.is_numeric or kind_of(column) is Number)


def _why_unused(column: Column, keys: Ints) -> str | None:
    codes = column.value_codes
    pairs = np.unique((keys * (codes.max() + 1) + codes)[codes >= 0])
    if len(pairs) > len(np.unique(keys[codes >= 0])):
        return VARIES
    if codes.max() < 1:
        return "constant"
    return None if kind_of(column) in (Number, Category) else "neither a number nor a category"


def _time_kind(column: Column) -> type[Feature]:
    if not column.is_numbers or (holds_dates(column) and column.numbers.max() > 10_000) or is_numeric_time(column):
        return Date
    numbers = np.unique(column.numbers)
    for digits in (10, 100):
        years, within = np.divmod(numbers, digits)
        if column.is_integer and 1900 <= years[0] <= years[-1] <= 2100 and within.min() >= 1:
            if digits == 100 and within.max() <= 12:
                return Date
            if years[0] < years[-1] and within.max() <= (53 if digits == 100 else 4):
                raise Errors.bad_time(
                    f"{column.name!r} seems to join a year and a week or quarter, as in {numbers[0]:.0f}. "
                    "Write them as 2024-W05 or 2024-Q1, or as dates.",
                    [column.name],
                )
    return Date if suggests_date(column.name) and numbers[0] > 1e8 else Number


def _with_whole_dates(time: Feature) -> Feature:
    if isinstance(time, Date) and (time.is_time_of_day or not time.has_year):
        raise Errors.bad_time(f"{time.name!r} has no year, so its order is not known. Give whole dates.", [time.name])
    return time


def joint_codes(columns: list[Column], rows: int) -> Ints:
    """Equal for the rows that are equal in all those columns."""
    codes = np.zeros(rows, np.int64)
    for own in (column.value_codes for column in columns):
        codes = np.unique(codes * (int(own.max()) + 2) + own, return_inverse=True)[1]
    return codes


def separating_columns(given: list[Column], others: list[Column], rows: int) -> list[str]:
    """One or two categories that, with the given columns, leave no two rows alike. Empty if none or no need."""

    def separates(more: list[Column]) -> bool:
        return bool(joint_codes([*given, *more], rows).max() + 1 >= 0.99 * rows)

    few = [column for column in others if column.distinct <= rows / 8 and (column.is_integer or not column.is_numbers)]
    few = sorted(few, key=lambda column: column.distinct)[:8]
    choices = [[], *([column] for column in few), *([a, b] for k, b in enumerate(few) for a in few[:k])]
    return [column.name for column in next(filter(separates, choices), [])]
