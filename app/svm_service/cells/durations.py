"""Durations as people write them, as seconds: 2h 50m, PT2H50M, 2:50:00, 1 day, 2:00:00, or a typed cell."""

import math
import re
from collections.abc import Iterable
from datetime import datetime, time, timedelta

from svm_service.cells.batch import Cell, text_of
from svm_service.cells.numbers import read_number

HOUR = 3600
MINUTE = 60
_UNIT_NAMES = {
    7 * 24 * HOUR: "w wk wks week weeks woche wochen semaine semaines semana semanas",
    24 * HOUR: "d day days j jour jours tag tage dia dias día días giorni 天 日",
    HOUR: "h hr hrs hour hours std stunde stunden heure heures hora horas ore uur 小时 時間",
    MINUTE: "m min mins mn minute minutes minuten minuto minutos minuti 分 分钟",
    1: "s sec secs second seconds sek sekunde sekunden seconde secondes seg segundos 秒",
    0.001: "ms",
}
_UNITS = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
_AMOUNT = re.compile(r"(\d+(?:[.,]\d+)?) ?([^\W\d]+)\.?(?:,? and |,? ?)", re.UNICODE)
_COLONS = re.compile(r"\+?(?:(\d+)\.(?=\d\d:\d\d:))?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?")  # .NET: 1.02:00:00
_ISO = re.compile(r"p((?:[\d.,]+[wd])*)(?:t((?:[\d.,]+[hms])+))?")
_SPREADSHEET_ZERO = datetime(1899, 12, 31)


def parse(cell: Cell, before_colon: int = HOUR) -> float | None:
    """The cell's seconds, or None if it is no duration. `before_colon` is the unit of the 25 in 25:10."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime):
        # A spreadsheet shows 26 hours in a clock's format as a time on 1 January 1900.
        return (cell - _SPREADSHEET_ZERO).total_seconds() if cell.year == 1900 and not cell.tzinfo else None
    if not isinstance(cell, str | time) or not 0 < len(text := " ".join(text_of(cell).lower().split())) <= 80:
        return None
    if text.startswith("-"):
        # Python and pandas write minus an hour as "-1 day, 23:00:00", where only the days are negative.
        days = re.fullmatch(r"-(\d+) days?,? (\S+:\S+)", text)
        rest = _unsigned(days[2] if days else text[1:], before_colon)
        return None if rest is None else rest - int(days[1]) * 24 * HOUR if days else -rest
    return _unsigned(text, before_colon)


def read(cell: Cell, decimal: str, before_colon: int) -> float | None:
    """As `read_number`, for a column of durations. A bare number counts seconds."""
    seconds = parse(cell, before_colon)
    return read_number(cell, decimal) if seconds is None else seconds


def has_one_colon(cell: Cell) -> bool:
    """Whether it is written like 25:10, which may count hours or minutes."""
    return isinstance(cell, str) and bool(re.fullmatch(r"-?\d+:\d\d", cell.strip()))


def unit_before_colon(cells: Iterable[Cell]) -> int:
    """Minutes if 59:10 stands beside 1:02:03 or 58:10.5, as in race times. Else hours, as spreadsheets have it."""
    has_seconds = (isinstance(cell, str) and re.search(r":\d\d[:.,]\d", cell) for cell in cells)
    return MINUTE if any(has_seconds) else HOUR


def _unsigned(text: str, before_colon: int) -> float | None:
    if iso := _ISO.fullmatch(text):
        text = iso[1] + (iso[2] or "")
    seconds = 0.0
    unit = math.inf
    at = 0
    while amount := _AMOUNT.match(text, at):
        if _UNITS.get(amount[2], math.inf) >= unit:  # each unit is known, and smaller than the one before
            return None
        unit = _UNITS[amount[2]]
        seconds += float(amount[1].replace(",", ".")) * unit
        at = amount.end()
    rest = text[at:]
    if not rest:
        return seconds if at else None
    if unit == HOUR and re.fullmatch(r"[0-5]\d", rest):  # 2h50
        return seconds + int(rest) * MINUTE
    if not (colons := _COLONS.fullmatch(rest)) or unit <= HOUR:
        return None
    days, first, second, third = (int(part or 0) for part in colons.groups()[:4])
    fraction = float((colons[5] or "0").replace(",", "."))
    if colons[4] is None and not at and (colons[5] or before_colon == MINUTE):
        return first * MINUTE + second + fraction
    return seconds + (24 * days + first) * HOUR + second * MINUTE + third + fraction
