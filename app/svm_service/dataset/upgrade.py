"""The options of a job or a model from before version 2, when a plain request used text, dates and tags only if asked.

Which columns those options gave depends on the table, so their migration ends here, once a table is at hand.
"""

from svm_service.cells.names import suggests_subject
from svm_service.dataset.dependence import could_group
from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.roles import Roles, named_columns
from svm_service.dataset.whole_numbers import could_be_codes
from svm_service.features.category import Category
from svm_service.features.column import Column
from svm_service.features.date import Date, are_dates, holds_dates
from svm_service.features.duration import Duration
from svm_service.features.exclusions import CONSTANT, EMPTY, NESTED, default_exclusion, is_numeric_time, is_time_like
from svm_service.features.feature import Feature
from svm_service.features.number import Number
from svm_service.features.tags import Tags
from svm_service.features.text import Text, holds_sentences
from svm_service.limits import TableLimits
from svm_service.schemas.options import TrainOptions, joined_list
from svm_service.tables.table import listed_columns
from svm_service.tasks.classification.task import Classification
from svm_service.tasks.label_column import FEW


def spelled_out(options: TrainOptions, loaded: LoadedTable, limits: TableLimits) -> dict[str, str]:
    """The further options with which this table gives the task and the columns that these used to give."""
    added: dict[str, str] = {}
    if options.stated_task is None:
        roles = Roles(loaded, options, limits)
        roles.find_target(Classification)
        assert roles.target is not None
        task = "regression" if _was_quantity(roles.target, limits) else "classification"
        added = {"task": task, "target": options.target or roles.target.name}
    roles = Roles(loaded, options.model_copy(update=added), limits)
    if loaded.table.label_place is not None:
        return added
    detects_novelty = roles.choose_task()[0].detects_novelty
    names = loaded.table.names
    found_all = {
        option
        for option in ("text", "dates", "tags")
        if named_columns(options, option, names) != (getattr(options, option) or "")
    }
    in_features = set(listed_columns(names, options.features, "features"))
    fixed = {*roles.given_kinds, *loaded.table.category_places, *listed_columns(names, options.ignore, "ignore")}
    changes: dict[str | None, list[str]] = {}
    used = 0
    for column, role in roles.assign(detects_novelty).items():
        now = None if role.exclusion else role.kind
        then = now
        if column.position not in fixed:
            kind = _former_kind(column, found_all)
            is_named = column.position in in_features
            is_free = column not in roles.auxiliary_columns.values() and (kind.option in found_all or not in_features)
            then = kind if _was_used(column, kind, is_named, is_free, found_all, detects_novelty) else None
            if then is not now or (then is Number and could_be_codes(column)) or _may_be_subject(column, then):
                changes.setdefault(then.option if then else "ignore", []).append(column.name)
        used += then is not None
    if not used:  # a table of nothing but text or dates was always read as it is today
        return added
    return added | {
        str(option): ",".join(filter(None, [getattr(options, str(option)), joined_list(columns)]))
        for option, columns in changes.items()
    }


def _may_be_subject(column: Column, kind: type[Feature] | None) -> bool:
    """Such a column is now left out if it groups the rows, unless its kind is named."""
    return kind in (Number, Category) and suggests_subject(column.name) and could_group(column)


def _was_quantity(target: Column, limits: TableLimits) -> bool:
    has_too_many = target.distinct > min(limits.max_classes, max(FEW, 0.9 * target.rows))
    is_quantity = target.is_continuous or (has_too_many and (target.is_numbers or Duration.recognises(target)))
    return is_quantity and not target.is_categorical


def _former_kind(column: Column, found_all: set[str]) -> type[Feature]:
    if holds_dates(column) or ("dates" in found_all and is_numeric_time(column)):
        return Duration if "dates" in found_all and Duration.recognises(column) else Date
    if "tags" in found_all and Tags.recognises(column):
        return Tags
    return Number if column.is_numbers else Text if holds_sentences(column) else Category


def _was_used(
    column: Column, kind: type[Feature], is_named: bool, is_free: bool, found_all: set[str], detects_novelty: bool
) -> bool:
    exclusion = default_exclusion(column)
    if exclusion is EMPTY or (exclusion is NESTED and not kind.reads_lists):
        return False
    if is_named or not is_free:
        return is_named
    if kind.noun:
        is_unreadable = kind is Date and column.is_numbers and not are_dates(column)
        return kind.option in found_all and exclusion is not CONSTANT and not is_unreadable
    if detects_novelty:
        return exclusion in (None, CONSTANT) and not (kind is Number and is_time_like(column))
    return exclusion is None
