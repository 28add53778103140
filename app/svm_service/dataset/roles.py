"""Choosing each column's role: the target, a feature of some kind, or left out."""

from dataclasses import dataclass

from svm_service.cells.names import label_rank
from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.whole_numbers import quantity_or_classes
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.category import Category
from svm_service.features.column import Column
from svm_service.features.date import Date, are_dates
from svm_service.features.exclusions import (
    CONSTANT,
    EMPTY,
    FORMAT_LABEL,
    IDENTIFIER,
    IGNORED,
    INDEX,
    NESTED,
    NOT_IN_FEATURES,
    ROW_NUMBER,
    TIME_LIKE,
    UNREADABLE_DATE,
    Exclusion,
    could_be_identifier,
    default_exclusion,
    is_time_like,
    named_in,
)
from svm_service.features.feature import Feature
from svm_service.features.kinds import KINDS, kind_named_by, kind_of
from svm_service.features.number import Number, implausible_notices
from svm_service.features.text import Text, could_be_words
from svm_service.limits import TableLimits
from svm_service.schemas import Notice
from svm_service.schemas.options import DIRECTIONS, ColumnOptions
from svm_service.tables.table import find_column, listed_columns
from svm_service.tasks.label_column import holds_label_lists
from svm_service.tasks.registry import task_named
from svm_service.tasks.task import Task

_AUXILIARY_OPTIONS = ("weight", "group", "time")
_MAX_NOTICES_PER_CODE = 20


@dataclass(frozen=True)
class Role:
    kind: type[Feature]
    exclusion: Exclusion | None = None  # None for a feature
    is_user_choice: bool = False  # whether the user, and not a rule, decided


class Roles:
    def __init__(self, loaded: LoadedTable, options: ColumnOptions, limits: TableLimits) -> None:
        self._options = options
        self._limits = limits
        self.columns = loaded.columns
        names = loaded.table.names
        self._possible_targets = loaded.possible_targets
        self._label_place = loaded.table.label_place
        if self._label_place is not None:
            _refuse_column_options(options)
        self._in_features = set(listed_columns(names, options.features, "features"))
        self._ignored = set(listed_columns(names, options.ignore, "ignore"))
        self._indexes = loaded.table.index_places
        self._file_categories = loaded.table.category_places
        self.given_kinds: dict[int, type[Feature]] = {}
        for option in dict.fromkeys(kind.option for kind in KINDS.values() if kind.option):
            self._take_kinds_from(option, names)
        for option in DIRECTIONS:
            for place in listed_columns(names, getattr(options, option), option):
                self._take_direction(self.columns[place], option)
        self.auxiliary_columns = {
            option: self.columns[find_column(names, name, option)]
            for option in _AUXILIARY_OPTIONS
            if (name := options.column_in(option))
        }
        if loaded.table.weight_place is not None:
            self.auxiliary_columns.setdefault("weight", self.columns[loaded.table.weight_place])
            self._ignored.add(loaded.table.weight_place)
        self.task_reason = ""  # a clause that says why the task was inferred, where there was a choice
        self._require = loaded.table.require
        self.target = self.columns[find_column(names, options.target, "target")] if options.target else None
        self._check_no_conflicting_roles()

    def _take_kinds_from(self, option: str, names: list[str]) -> None:
        for place in listed_columns(names, named_columns(self._options, option, names), option):
            column = self.columns[place]
            if option == Number.option:
                column.is_numeric = True
                if not column.number_count:
                    detail = f"`numeric` names {column.name!r}, which holds {quoted(column.words or [''], 3)}."
                    raise Errors.not_a_number(detail, columns=[column.name], options=[option])
            kind = kind_named_by(option, column)
            if self.given_kinds.setdefault(place, kind) is not kind:
                raise Errors.invalid_option(
                    f"{column.name!r} is given two kinds of column. Choose one.",
                    columns=[column.name],
                    options=[self.given_kinds[place].option or "", option],
                )

    def _take_direction(self, column: Column, option: str) -> None:
        kind = self.given_kinds.get(column.position) or kind_of(column)
        if kind is Category and column.is_numbers and column.position not in self.given_kinds:
            kind = Number
        if column.direction == -DIRECTIONS[option]:
            raise Errors.invalid_option(f"{column.name!r} cannot both rise and fall.", [column.name], list(DIRECTIONS))
        if not issubclass(kind, Number):
            detail = f"`{option}` is for numbers, and {column.name!r} is read as {kind.noun or 'categories'}."
            raise Errors.invalid_option(detail, [column.name], [option])
        column.direction = DIRECTIONS[option]
        self.given_kinds[column.position] = kind

    @property
    def _inputs(self) -> set[int]:
        """The columns that options make features. A number or a category may also be the target, or go unused."""
        return self._in_features | {place for place, kind in self.given_kinds.items() if kind.noun}

    def _check_no_conflicting_roles(self) -> None:
        weight_and_group = {column.position for option, column in self.auxiliary_columns.items() if option != "time"}
        target = {self.target.position} if self.target else set()
        auxiliary_columns = {column.position for column in self.auxiliary_columns.values()}
        if conflicts := (self._inputs & (self._ignored | target | weight_and_group)) | (target & auxiliary_columns):
            names = [self.columns[place].name for place in sorted(conflicts)]
            raise Errors.invalid_option(
                f"{quoted(names)} cannot be in `features` and also be ignored or the label. "
                "Nor can `weight` or `group`.",
                columns=names,
                options=["features", "weight", "group"],
            )

    def choose_task(self) -> tuple[Task, list[Notice]]:
        """The task, and notices about what was guessed."""
        stated = self._options.stated_task
        notices = self.find_target(task_named(stated or "classification"))
        task_type = task_named(stated or self._inferred_task())
        task, task_notices = task_type.from_target(self.target, self._possible_targets, self._options, self._limits)
        return task, notices + task_notices

    def find_target(self, task_type: type[Task]) -> list[Notice]:
        """Set `target`, if the user named none, to the likeliest column for such a task."""
        notices: list[Notice] = []
        if len(self.columns) < 2 and task_type.needs_target:
            detail = "The file has one column, but training needs features and a label. Check the `delimiter`."
            raise Errors.one_column(detail)
        if self.target is None and task_type.needs_target:
            taken = {*self._inputs, *self._ignored, *self._indexes} | {
                column.position for column in self.auxiliary_columns.values()
            }
            free = [column for column in self._possible_targets if column.position not in taken]
            if not free:
                raise Errors.invalid_option(
                    "`features` and `ignore` leave no column to be the label.", options=["features", "ignore"]
                )
            # A column that could not be read might have been the label.
            named = [column for column in free if label_rank(column.name) is not None]
            self._require(column.position for column in named or free[-1:])
            self.target, notices = task_type.guess_column(free, self._limits)
        if self.target is not None:
            place = self.target.position
            self._require([place])
            self.target.is_categorical = self.given_kinds.get(place) is Category or place in self._file_categories
        return notices

    def _inferred_task(self) -> str:
        target = self.target
        assert target is not None
        if target.is_categorical or target.is_numeric:
            return "regression" if target.is_numeric else "classification"
        if holds_label_lists(target):
            self.task_reason = "its cells are lists"
            return "multilabel"
        is_quantity, self.task_reason = quantity_or_classes(target, self._possible_targets, self._limits.max_classes)
        return "regression" if is_quantity else "classification"

    def assign(self, detects_novelty: bool) -> dict[Column, Role]:
        """The role of each column but the target."""
        roles = {column: self._role(column, detects_novelty) for column in self.columns if column is not self.target}
        if any(role.exclusion is None for role in roles.values()):
            return roles
        # No feature is left, so bring back columns that only look like row numbers, or else ids that could be words.
        row_numbers = {c: r.kind for c, r in roles.items() if r.exclusion is ROW_NUMBER and not could_be_identifier(c)}
        short_texts = {c: Text for c, r in roles.items() if r.exclusion is IDENTIFIER and could_be_words(c)}
        return roles | {column: Role(kind) for column, kind in (row_numbers or short_texts).items()}

    def _role(self, column: Column, detects_novelty: bool) -> Role:
        place = column.position
        is_given = place in self.given_kinds
        kind = self.given_kinds.get(place) or (Category if place in self._file_categories else kind_of(column))
        is_named = place in self._inputs or (is_given and not self._in_features)
        if self._label_place not in (None, place):
            return Role(kind)
        if place in self._ignored:
            return Role(kind, IGNORED, is_user_choice=True)
        for option, auxiliary in self.auxiliary_columns.items():
            if auxiliary is column and not (option == "time" and (is_named or kind is Date)):
                return Role(kind, named_in(option), is_user_choice=True)
        exclusion = default_exclusion(column)
        if exclusion is EMPTY or (exclusion is NESTED and not kind.reads_lists):
            return Role(kind, exclusion)
        if is_named:
            return Role(kind, is_user_choice=is_given)
        if self._in_features:
            return Role(kind, NOT_IN_FEATURES, is_user_choice=True)
        if place in self._indexes and column not in self.auxiliary_columns.values():
            return Role(kind, INDEX)
        if place == self._label_place:
            return Role(kind, FORMAT_LABEL, is_user_choice=True)
        if kind is Date and column.is_numbers and not are_dates(column):
            return Role(kind, UNREADABLE_DATE)
        if detects_novelty and kind is Number and is_time_like(column):
            return Role(kind, TIME_LIKE)
        if exclusion is CONSTANT:
            return Role(kind, None if detects_novelty and not kind.noun else exclusion)
        return Role(kind, None if kind.noun else exclusion)


def named_columns(options: ColumnOptions, option: str, names: list[str]) -> str:
    """The columns that text, dates or tags names. A leading `auto` spells the default, which finds the others."""
    text: str = getattr(options, option) or ""
    first, _, others = text.partition(",")
    # Before other names, `auto` is a column's name if there is such a column.
    is_default = first.strip().lower() == "auto" and not (others and "auto" in map(str.lower, names))
    return others if is_default and option not in (Number.option, Category.option) else text


def role_notices(roles: dict[Column, Role], detects_novelty: bool) -> list[Notice]:
    """Warnings about the columns that were left out, or not taken as they were written."""
    notices = []
    left_out: dict[Exclusion, list[str]] = {}
    for column, role in roles.items():
        if role.exclusion is None and not (role.is_user_choice and role.kind is Category):
            notices += role.kind.reading_notices(column)
            notices += implausible_notices(column) if role.kind is Number and not detects_novelty else []
        elif role.exclusion is not None and not role.is_user_choice:
            left_out.setdefault(role.exclusion, []).append(column.name)
    for exclusion, names in left_out.items():
        advice = [] if exclusion in (EMPTY, NESTED, CONSTANT, UNREADABLE_DATE) else ["features"]
        message = f"Left out {quoted(names)}: {exclusion.reason}." + " `features` brings a column back." * bool(advice)
        notices.append(Warnings.column_dropped(message, names, advice))
    return _capped_per_code(notices)


def _refuse_column_options(options: ColumnOptions) -> None:
    for option in (
        "features",
        "ignore",
        "numeric",
        "text",
        "dates",
        "tags",
        "missing",
        *DIRECTIONS,
        *_AUXILIARY_OPTIONS,
    ):
        if getattr(options, option) not in (None, "", "auto", "none"):
            raise Errors.invalid_option(
                f"`{option}` cannot be used with a LIBSVM file. Send the table as CSV.", options=[option]
            )


def _capped_per_code(notices: list[Notice]) -> list[Notice]:
    """The first notices of each code, and a count of the rest: one bad row can cause a notice for every column."""
    kept = []
    by_code: dict[str, list[Notice]] = {}
    for notice in notices:
        by_code.setdefault(notice.code, []).append(notice)
    for code, same_code in by_code.items():
        kept += same_code[:_MAX_NOTICES_PER_CODE]
        if rest := same_code[_MAX_NOTICES_PER_CODE:]:
            columns = [name for notice in rest for name in notice.columns]
            kept.append(Warnings[code](f"The same goes for {len(rest):,} more columns.", columns))
    return kept
