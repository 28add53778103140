"""Choosing each column's role: the target, a feature of some kind, or left out."""

from dataclasses import dataclass, replace

from svm_service.cells.names import label_rank, suggests_code, suggests_identifier
from svm_service.dataset.loaded import LoadedTable
from svm_service.dataset.whole_numbers import quantity_or_classes
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.category import Category
from svm_service.features.column import Column
from svm_service.features.date import Date, are_dates
from svm_service.features.duration import Duration
from svm_service.features.exclusions import (
    CONSTANT,
    EMPTY,
    FORMAT_LABEL,
    IDENTIFIER,
    IGNORED,
    NESTED,
    NOT_IN_FEATURES,
    NOT_REQUESTED,
    ROW_NUMBER,
    TIME_LIKE,
    UNREADABLE_DATE,
    Exclusion,
    could_be_identifier,
    default_exclusion,
    is_numeric_time,
    is_time_like,
    named_in,
    not_requested,
)
from svm_service.features.feature import Feature
from svm_service.features.kinds import KINDS, kind_named_by, kind_of, offered_kind
from svm_service.features.number import Number
from svm_service.features.text import Text
from svm_service.limits import TableLimits
from svm_service.schemas import Notice
from svm_service.schemas.options import ColumnOptions, joined_list
from svm_service.tables.table import find_column, listed_columns
from svm_service.tasks.label_column import FEW, holds_label_lists
from svm_service.tasks.registry import TASKS, task_named
from svm_service.tasks.task import Task

_AUXILIARY_OPTIONS = ("weight", "group", "time")
_MIN_TEXTS = 100
_OFTEN_NEW = 0.15  # with this many distinct values for each row, later rows will often bring new ones
_MAX_NOTICES_PER_CODE = 20


@dataclass(frozen=True)
class Role:
    kind: type[Feature]
    exclusion: Exclusion | None = None  # None for a feature
    is_user_choice: bool = False  # whether the user, and not a rule, decided
    offer: type[Feature] | None = None  # a kind that would suit it better, if the user asked for it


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
        self._file_categories = loaded.table.category_places
        self._given_kinds: dict[int, type[Feature]] = {}
        self._auto_options: set[str] = set()  # those that say `auto`, as in text=auto
        for option in dict.fromkeys(kind.option for kind in KINDS.values() if kind.option):
            self._take_kinds_from(option, names)
        self.auxiliary_columns = {
            option: self.columns[find_column(names, name, option)]
            for option in _AUXILIARY_OPTIONS
            if (name := getattr(options, option))
        }
        if loaded.table.weight_place is not None:
            self.auxiliary_columns.setdefault("weight", self.columns[loaded.table.weight_place])
            self._ignored.add(loaded.table.weight_place)
        self.task_reason = ""  # a clause that says why auto=true chose the task, if it did
        self._require = loaded.table.require
        self.target = self.columns[find_column(names, options.target, "target")] if options.target else None
        self._check_no_conflicting_roles()

    def _take_kinds_from(self, option: str, names: list[str]) -> None:
        text = getattr(self._options, option) or ""
        first, _, others = text.partition(",")
        # Before other names, `auto` is a column's own name if there is such a column.
        is_auto = first.strip().lower() == "auto" and not (others and "auto" in map(str.lower, names))
        if is_auto and option != Category.option:
            self._auto_options.add(option)
            text = others
        for place in listed_columns(names, text, option):
            kind = kind_named_by(option, self.columns[place])
            if self._given_kinds.setdefault(place, kind) is not kind:
                raise Errors.invalid_option(
                    f"{names[place]!r} is given two kinds of column. Choose one.",
                    columns=[names[place]],
                    options=[self._given_kinds[place].option or "", option],
                )

    def _check_no_conflicting_roles(self) -> None:
        weight_and_group = {column.position for option, column in self.auxiliary_columns.items() if option != "time"}
        target = {self.target.position} if self.target else set()
        inputs = self._in_features | {place for place, kind in self._given_kinds.items() if kind.opt_in_name}
        auxiliary_columns = {column.position for column in self.auxiliary_columns.values()}
        if conflicts := (inputs & (self._ignored | target | weight_and_group)) | (target & auxiliary_columns):
            names = [self.columns[place].name for place in sorted(conflicts)]
            raise Errors.invalid_option(
                f"{quoted(names)} cannot be in `features` and also be ignored or the label. "
                "Nor can `weight` or `group`.",
                columns=names,
                options=["features", "weight", "group"],
            )

    def choose_task(self) -> tuple[Task, list[Notice]]:
        """The task, and notices about what was guessed. Also sets `target`, if the user named none."""
        task_type = task_named(self._options.stated_task) if self._options.stated_task else None
        needs_target = task_type is None or task_type.target.is_required
        notices: list[Notice] = []
        if len(self.columns) < 2 and needs_target:
            detail = "The file has one column, but training needs features and a label. Check the `delimiter`."
            raise Errors.one_column(detail)
        if self.target is None:
            taken = self._in_features | self._ignored | {column.position for column in self.auxiliary_columns.values()}
            taken |= {place for place, kind in self._given_kinds.items() if kind.opt_in_name}
            free = [column for column in self._possible_targets if column.position not in taken]
            if not free and needs_target:
                raise Errors.invalid_option(
                    "`features` and `ignore` leave no column to be the label.", options=["features", "ignore"]
                )
            # A column that could not be read might have been the label.
            named = [column for column in free if label_rank(column.name) is not None]
            self._require(column.position for column in named or free[-1:] if needs_target)
            self.target, notices = (task_type or TASKS["classification"]).target.guess_column(free, self._limits)
        if self.target is not None:
            place = self.target.position
            self._require([place])
            self.target.is_categorical = self._given_kinds.get(place) is Category or place in self._file_categories
            task_type = task_type or TASKS[self._inferred_task(self.target)]
        assert task_type is not None
        task, task_notices = task_type.target.new_task(self.target, self._possible_targets, self._options, self._limits)
        return task, notices + task_notices

    def _inferred_task(self, target: Column) -> str:
        if self._options.auto and not target.is_categorical and holds_label_lists(target):
            self.task_reason = "its cells are lists"
            return "multilabel"
        return "regression" if self._is_quantity(target) else "classification"

    def _is_quantity(self, target: Column) -> bool:
        has_too_many = target.distinct > min(self._limits.max_classes, max(FEW, 0.9 * target.rows))
        if has_too_many and not target.is_categorical and (target.is_numbers or Duration.recognises(target)):
            self.task_reason = f"it holds {target.distinct:,} different values"
            return True
        if not self._options.auto:
            return target.is_continuous and not target.is_categorical
        is_quantity, self.task_reason = quantity_or_classes(target, self._possible_targets)
        return is_quantity

    def assign(self, detects_novelty: bool) -> dict[Column, Role]:
        """The role of each column but the target."""
        roles = {column: self._role(column, detects_novelty) for column in self.columns if column is not self.target}
        if any(role.exclusion is None for role in roles.values()):
            return roles
        # No feature is left, so bring back the first of these that exists: columns that only look like row numbers,
        # text and dates that were not asked for, identifiers that could be short texts, or tags and durations.
        row_numbers = {c: r.kind for c, r in roles.items() if r.exclusion is ROW_NUMBER and not could_be_identifier(c)}
        opt_in = {c: r.kind for c, r in roles.items() if r.exclusion and r.exclusion.code == NOT_REQUESTED}
        short_texts: dict[Column, type[Feature]] = {
            c: Text for c, r in roles.items() if r.exclusion is IDENTIFIER and _could_be_words(c)
        }
        offered = {c: r.offer for c, r in roles.items() if r.offer}
        return roles | {c: Role(kind) for c, kind in (row_numbers or opt_in or short_texts or offered).items()}

    def _role(self, column: Column, detects_novelty: bool) -> Role:
        place = column.position
        declared = self._given_kinds.get(place) or (Category if place in self._file_categories else None)
        kind = declared or kind_of(column)
        if declared or self._label_place is not None:
            return self._role_as(kind, column, detects_novelty)
        if self._options.auto:
            return self._role_as(_best_kind(kind, column), column, detects_novelty)
        if kind is Number and Date.option in self._auto_options and is_numeric_time(column):
            kind = Date
        offer = offered_kind(column)
        # dates=auto takes only durations that look like dates too. Others have always stayed as they were with it.
        if offer and offer.option in self._auto_options and (offer is not Duration or kind is Date):
            return self._role_as(offer, column, detects_novelty)
        role = self._role_as(kind, column, detects_novelty)
        return role if role.is_user_choice else replace(role, offer=offer)

    def _role_as(self, kind: type[Feature], column: Column, detects_novelty: bool) -> Role:
        place = column.position
        is_named = place in self._in_features or (
            place in self._given_kinds and (not self._in_features or kind.opt_in_name)
        )
        if self._label_place not in (None, place):
            return Role(kind)
        if place in self._ignored:
            return Role(kind, IGNORED, is_user_choice=True)
        learns_from_time = self._options.auto and kind is Date
        for option, auxiliary in self.auxiliary_columns.items():
            if auxiliary is column and not (option == "time" and (is_named or learns_from_time)):
                return Role(kind, named_in(option), is_user_choice=True)
        exclusion = default_exclusion(column)
        if exclusion is EMPTY or (exclusion is NESTED and not kind.reads_lists):
            return Role(kind, exclusion)
        if kind is Date and not is_named and column.is_numbers and not are_dates(column):
            return Role(kind, UNREADABLE_DATE)
        if is_named or (kind.option in self._auto_options and exclusion is not CONSTANT):
            return Role(kind, is_user_choice=place in self._given_kinds)
        if self._in_features:
            return Role(kind, NOT_IN_FEATURES, is_user_choice=True)
        if place == self._label_place:
            return Role(kind, FORMAT_LABEL, is_user_choice=True)
        if detects_novelty and kind is Number and is_time_like(column):
            return Role(kind, TIME_LIKE)
        if exclusion is CONSTANT:
            return Role(kind, None if detects_novelty and not kind.opt_in_name else exclusion)
        if self._options.auto and kind.opt_in_name:
            return Role(kind)
        return Role(kind, not_requested(kind) or exclusion)


def _best_kind(usual: type[Feature], column: Column) -> type[Feature]:
    """The kind that auto=true takes, where a plain request would take `usual`."""
    if offer := offered_kind(column):
        return offer
    if usual is Number and is_numeric_time(column):
        return Date
    if usual is Number and column.is_integer and suggests_code(column.name) and column.distinct > 2:
        return Category
    if usual is Category and not column.is_nested and column.distinct >= _MIN_TEXTS and _could_be_words(column):
        # Words say something of a value that is new, which a category cannot.
        texts = column.sample_texts
        spaces = sum(text.count(" ") for text in texts) / len(texts)
        return Text if spaces >= (0.5 if column.distinct > _OFTEN_NEW * column.rows else 2.5) else Category
    return usual


def _could_be_words(column: Column) -> bool:
    """Whether a column that was taken for an identifier has few enough digits to be read as text."""
    if column.is_numbers or suggests_identifier(column.name):
        return False
    text = "".join(column.sample_texts)
    return sum(map(str.isdigit, text)) < len(text) / 5


def _refuse_column_options(options: ColumnOptions) -> None:
    for option in ("features", "ignore", "text", "dates", "tags", "missing", *_AUXILIARY_OPTIONS):
        if getattr(options, option) not in (None, "", "auto"):
            raise Errors.invalid_option(
                f"`{option}` cannot be used with a LIBSVM file. Send the table as CSV.", options=[option]
            )


def role_notices(roles: dict[Column, Role], options: ColumnOptions) -> list[Notice]:
    notices = []
    left_out: dict[tuple[Exclusion, str | None], list[str]] = {}
    for column, role in roles.items():
        if role.exclusion is None and not (role.is_user_choice and role.kind is Category):
            notices += role.kind.reading_notices(column)
        elif role.exclusion is not None and not role.is_user_choice and not role.offer:
            option = role.kind.option if role.exclusion.code == NOT_REQUESTED else None
            left_out.setdefault((role.exclusion, option), []).append(column.name)
    notices += [_left_out_notice(names, *cause) for cause, names in left_out.items()]
    return _capped_per_code(notices + _offer_notices(roles, options))


def _offer_notices(roles: dict[Column, Role], options: ColumnOptions) -> list[Notice]:
    """For each column with an offered kind: what became of it, and the whole value to send for that kind's option."""
    notices = []
    for column, role in roles.items():
        if role.offer and (option := role.offer.option):
            names = [other.name for other, own in roles.items() if own.offer is role.offer]
            value = ",".join(filter(None, [getattr(options, option), joined_list(names[:_MAX_NOTICES_PER_CODE])]))
            advice = f"Give {option}={value} to learn from them."
            if role.exclusion:
                message = f"Left out {column.name!r}: it holds {role.offer.opt_in_name}. {advice}"
                notices.append(Warnings.column_dropped(message, [column.name], {option: value}))
            else:
                used_as = role.kind.model_fields["type"].default
                message = (
                    f"{column.name!r} holds {role.offer.opt_in_name}, but was read as a {used_as} column. {advice}"
                )
                notices.append(Warnings.kind_offered(message, [column.name], {option: value}))
    return notices


def _left_out_notice(names: list[str], exclusion: Exclusion, option: str | None) -> Notice:
    """One warning for all the columns left out for one reason. `option`, if given, would bring them in."""
    message = f"Left out {quoted(names)}: {exclusion.reason}."
    if option:
        value = joined_list(names) if len(names) <= 8 else "auto"
        return Warnings.column_dropped(f"{message} Give {option}={value} to learn from it.", names, {option: value})
    if exclusion in (EMPTY, NESTED, CONSTANT, UNREADABLE_DATE):
        return Warnings.column_dropped(message, names)
    return Warnings.column_dropped(f"{message} `features` brings a column back.", names, ["features"])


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
