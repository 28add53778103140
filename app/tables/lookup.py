"""The columns that an option names."""

from app.cells.names import match_names
from app.codes.errors import Errors
from app.errors import quoted
from app.options import split_list


def find_column(names: list[str], wanted: str, option: str) -> int:
    """A column's place, by name or else by 1-based position."""
    return find_columns(names, [wanted.strip()], option)[0]


def find_columns(names: list[str], wanted: list[str], option: str) -> list[int]:
    exact = {name: place for place, name in enumerate(names)}
    places = []
    for name in wanted:
        place = exact[name] if name in exact else match_names([name], names)[0]
        if place is None and name.isdecimal() and len(name) < 10 and 1 <= int(name) <= len(names):
            place = int(name) - 1
        if place is None:
            raise Errors.unknown_column(
                f"`{option}` names {quoted([name])}, but the columns are {quoted(names, 30)}.",
                columns=[name],
                options=[option],
            )
        places.append(place)
    return places


def listed_columns(names: list[str], text: str | None, option: str) -> list[int]:
    """The places of the columns in a comma-separated option, or of the one column whose name is the whole text."""
    whole = " ".join((text or "").split()).casefold()
    if found := [place for place, name in enumerate(names) if name.casefold() == whole and "," in name]:
        return found[:1]
    return find_columns(names, split_list(text), option)
