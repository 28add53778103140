"""Warnings about the columns that were left out, or not taken as they were written."""

from app.codes.warnings import Warnings
from app.columns.category import Category
from app.columns.column import Column
from app.columns.exclusions import CONSTANT, EMPTY, NESTED, NOT_REQUESTED, Exclusion
from app.dataset.roles import Role
from app.errors import quoted
from app.options import joined_list
from app.schemas import Notice

_MAX_NOTICES_PER_CODE = 20


def role_notices(roles: dict[Column, Role]) -> list[Notice]:
    notices = []
    left_out: dict[tuple[Exclusion, str | None], list[str]] = {}
    for column, role in roles.items():
        if role.exclusion is None and not (role.is_user_choice and role.kind is Category):
            notices += role.kind.reading_notices(column)
        elif role.exclusion is not None and not role.is_user_choice:
            option = role.kind.option if role.exclusion.code == NOT_REQUESTED else None
            left_out.setdefault((role.exclusion, option), []).append(column.name)
    notices += [_left_out_notice(names, *cause) for cause, names in left_out.items()]
    return _capped_per_code(notices)


def _left_out_notice(names: list[str], exclusion: Exclusion, option: str | None) -> Notice:
    """One warning for all the columns left out for one reason. `option`, if given, would bring them in."""
    message = f"Left out {quoted(names)}: {exclusion.reason}."
    if option:
        value = joined_list(names) if len(names) <= 8 else "auto"
        return Warnings.column_dropped(f"{message} Give {option}={value} to learn from it.", names, {option: value})
    if exclusion in (EMPTY, NESTED, CONSTANT):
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
