"""Which column of a table plays which part: the target, the features, and what is left out."""

from dataclasses import dataclass

from app.errors import BadData, quoted
from app.model.columns import KINDS, Category, Column, Date, Feature, Number, Text, Vector, kind_of
from app.model.columns.clocks import is_clock, is_unix_time
from app.model.columns.flaws import flaw_of, is_suspect
from app.model.tasks import Classification, Regression, Task, task_named
from app.model.vocabulary import names_identifier
from app.options import ColumnOptions, joined_list
from app.schemas import Notice
from app.settings import TableLimits
from app.tables.loaded import Loaded
from app.tables.lookup import find_column, listed_columns

_HELPERS = ("weight", "group", "time")
_NEVER_USED = ("empty", "nested")


@dataclass(frozen=True)
class Role:
    kind: type[Feature]
    reason: str | None = None  # why it is left out
    is_asked: bool = False  # whether the user, and not a rule, decided


class Roles:
    def __init__(self, loaded: Loaded, options: ColumnOptions, limits: TableLimits) -> None:
        self._options = options
        self._limits = limits
        self.columns = loaded.columns
        names = loaded.table.names
        if loaded.batch.vectors() is not None:
            _refuse_column_options(options)
        self._wanted = set(listed_columns(names, options.features, "features"))
        self._ignored = set(listed_columns(names, options.ignore, "ignore"))
        self._declared = loaded.table.category_places
        self._named: dict[int, type[Feature]] = {}
        self._all_of: set[type[Feature]] = set()
        for kind in KINDS.values():
            text = getattr(options, kind.option) if kind.option else None
            if kind.left_out_as and text and text.strip().lower() == "auto":
                self._all_of.add(kind)
                continue
            for place in listed_columns(names, text, kind.option or ""):
                if self._named.setdefault(place, kind) is not kind:
                    raise BadData("invalid_option", f"{names[place]!r} is given two kinds of column. Choose one.")
        self.helpers = {
            option: self.columns[find_column(names, name, option)]
            for option in _HELPERS
            if (name := getattr(options, option))
        }
        self.target = self.columns[find_column(names, options.target, "target")] if options.target else None
        self._check_no_two_parts()

    def _check_no_two_parts(self) -> None:
        apart = {column.position for option, column in self.helpers.items() if option != "time"}
        target = {self.target.position} if self.target else set()
        inputs = self._wanted | {place for place, kind in self._named.items() if kind.left_out_as}
        helpers = {column.position for column in self.helpers.values()}
        if both := (inputs & (self._ignored | target | apart)) | (target & helpers):
            names = quoted([self.columns[place].name for place in sorted(both)])
            raise BadData(
                "invalid_option",
                f"{names} cannot be in `features` and also be ignored or the label. Nor can `weight` or `group`.",
            )

    def choose_task(self) -> tuple[Task, list[Notice]]:
        """Settles `target` too."""
        kind = task_named(self._options.task) if self._options.task else None
        notices: list[Notice] = []
        if len(self.columns) < 2 and (kind is None or kind.needs_target):
            detail = "The file has one column, but training needs features and a label. Check the `delimiter`."
            raise BadData("one_column", detail)
        if self.target is None:
            taken = self._wanted | self._ignored | {column.position for column in self.helpers.values()}
            taken |= {place for place, named in self._named.items() if named.left_out_as}
            free = [column for column in self.columns if column.position not in taken and not Vector.recognises(column)]
            if not free and (kind is None or kind.needs_target):
                raise BadData("invalid_option", "`features` and `ignore` leave no column to be the label.")
            self.target, notices = (kind or Classification).guess_target(free, self._limits)
        if self.target is not None:
            place = self.target.position
            self.target.is_forced = self._named.get(place) is Category or place in self._declared
            kind = kind or (Regression if self.target.is_continuous and not self.target.is_forced else Classification)
        assert kind is not None
        others = [column for column in self.columns if not Vector.recognises(column)]
        task, remarks = kind.for_target(self.target, others, self._options, self._limits)
        return task, notices + remarks

    def assign(self, is_for_anomalies: bool) -> dict[Column, Role]:
        """The role of each column but the target."""
        roles = {column: self._role(column, is_for_anomalies) for column in self.columns if column is not self.target}
        if any(role.reason is None for role in roles.values()):
            return roles
        # With nothing else to learn from: a measurement that counts upwards, or else text and dates.
        counters = {c: r.kind for c, r in roles.items() if r.reason == "row number" and not is_suspect(c)}
        optional = {c: r.kind for c, r in roles.items() if r.reason == r.kind.left_out_as}
        short_texts: dict[Column, type[Feature]] = {
            c: Text for c, r in roles.items() if r.reason == "identifier" and _could_be_words(c)
        }
        return roles | {column: Role(kind) for column, kind in (counters or optional or short_texts).items()}

    def _role(self, column: Column, is_for_anomalies: bool) -> Role:
        place = column.position
        kind = self._named.get(place) or (Category if place in self._declared else kind_of(column))
        if kind is Number and Date in self._all_of and is_unix_time(column):
            kind = Date
        is_named = place in self._wanted or (place in self._named and (not self._wanted or kind.left_out_as))
        if kind is Vector:
            return Role(kind)
        if place in self._ignored:
            return Role(kind, "named in `ignore`", is_asked=True)
        for option, helper in self.helpers.items():
            if helper is column and not (option == "time" and is_named):
                return Role(kind, f"named in `{option}`", is_asked=True)
        flaw = flaw_of(column)
        if flaw and flaw.startswith(_NEVER_USED):
            return Role(kind, flaw)
        if is_named or (kind in self._all_of and flaw != "constant"):
            return Role(kind, is_asked=place in self._named)
        if self._wanted:
            return Role(kind, "not named in `features`", is_asked=True)
        if column.batch.vectors() is not None:
            return Role(kind, "the label of a LIBSVM file", is_asked=True)
        if is_for_anomalies and kind is Number and is_clock(column):
            return Role(kind, "a time, by which every later row would be odd")
        if flaw == "constant":
            return Role(kind, None if is_for_anomalies and not kind.left_out_as else flaw)
        return Role(kind, kind.left_out_as or flaw)


def role_notices(roles: dict[Column, Role]) -> list[Notice]:
    notices = []
    left_out: dict[tuple[str, str | None], list[str]] = {}
    for column, role in roles.items():
        if role.reason is None and not (role.is_asked and role.kind is Category):
            notices += role.kind.reading_notices(column)
        elif role.reason is not None and not role.is_asked:
            option = role.kind.option if role.reason == role.kind.left_out_as else None
            left_out.setdefault((role.reason, option), []).append(column.name)
    for (reason, option), names in left_out.items():
        remedy = "" if reason.startswith((*_NEVER_USED, "constant")) else " `features` brings a column back."
        if option:
            remedy = f" Give {option}={joined_list(names) if len(names) <= 8 else 'auto'} to learn from it."
        notices.append(Notice(code="column_dropped", message=f"Left out {quoted(names)}: {reason}.{remedy}"))
    return _fewer(notices)


def _fewer(notices: list[Notice], most: int = 20) -> list[Notice]:
    """One spoiled row of a wide table would otherwise get a warning for each column."""
    kept = []
    by_code: dict[str, list[Notice]] = {}
    for notice in notices:
        by_code.setdefault(notice.code, []).append(notice)
    for code, alike in by_code.items():
        kept += alike[:most]
        if len(alike) > most:
            kept.append(Notice(code=code, message=f"The same goes for {len(alike) - most:,} more columns."))
    return kept


def _could_be_words(column: Column) -> bool:
    if column.is_numbers or names_identifier(column.name):
        return False
    text = "".join(column.some_names)
    return sum(map(str.isdigit, text)) < len(text) / 5


def _refuse_column_options(options: ColumnOptions) -> None:
    for option in ("features", "ignore", "text", "dates", "missing", *_HELPERS):
        if getattr(options, option) not in (None, "", "auto"):
            raise BadData("invalid_option", f"`{option}` cannot be used with a LIBSVM file. Send the table as CSV.")
