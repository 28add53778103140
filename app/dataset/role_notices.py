"""Warnings about the columns that were left out, or not taken as they were written."""

from app.codes.warnings import Warnings
from app.columns.category import Category
from app.columns.column import Column
from app.columns.exclusions import CONSTANT, EMPTY, NESTED, NOT_REQUESTED, UNREADABLE_DATE, Exclusion
from app.dataset.roles import Role
from app.errors import quoted
from app.options import ColumnOptions, joined_list
from app.schemas import Notice

_MAX_NOTICES_PER_CODE = 20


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
