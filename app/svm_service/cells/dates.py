"""Dates and times as people write them, as seconds since 1970. A time with a zone is moved to UTC."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from svm_service.cells.batch import NUMBER_TYPES, Cell, DateOrder, text_of
from svm_service.cells.names import half_width

DAY = 86_400
UNIX_UNITS = (1, 10**3, 10**6, 10**9)  # in a second
_EPOCH = datetime(1970, 1, 1)
_FIRST_SECOND = (datetime.min - _EPOCH) // timedelta(seconds=1)
_LAST_SECOND = (datetime.max - _EPOCH) // timedelta(seconds=1)
_SPREADSHEET_EPOCH = 25_569  # 1970 as a spreadsheet's day count
# In English, German, French, Spanish, Italian, Portuguese and Dutch. Three letters or more of a name will do.
_MONTHS = [
    "january januar janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
]
_ZONES = {
    "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "bst": 1,
    "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
}  # fmt: skip
_TIME = re.compile(
    r"(?:(?<=\d)t|\bat\b)? ?(?<![\d:+])(?P<hour>\d{1,2})(?=:\d\d| ?[ap]\.?m\b)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?)?(?: ?(?P<half>[ap])\.?m\b\.?| ?uhr)?"
    rf"(?: ?(?:{'|'.join(f'(?P<{zone}>{zone})' for zone in _ZONES)})(?![a-z]))?"
    r"(?: ?(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
)
_WEEKDAY = re.compile(r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?|[a-z]{2,10}\.?,) +(?=\w)(?![\d ,]+$)")
_SERVER_LOG = re.compile(r"^\[?(\d\d?/[a-z]{3}/\d{4}):([^\]]+)\]?$")  # [26/dec/2025:10:00:00 +0000]
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d{1,2})(?: ?[-/.月] ?(\d{1,2})[日.]?|月)?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?(\d{4}|\d\d)")
_MONTH_AND_YEAR = re.compile(r"(\d{1,2})[-/](\d{4})")
_PERIOD = r"(?:(?P<unit>[qhmw]|kw|wk|week|quarter) ?(?P<number>\d\d?)|(?P<quarter>[1-4])q)"
_PERIODS = [
    re.compile(rf"(?P<year>(?:19|20)\d\d)[-/ .:]?{_PERIOD}"),
    re.compile(rf"{_PERIOD}(?:[-/ .,']+|(?<=q)|(?=\d{{4}}$))(?P<year>(?:19|20)\d\d|(?:(?<=q)|(?<=q\d.))\d\d)"),
]
_MONTHS_IN = {"q": 3, "quarter": 3, "h": 6, "m": 1}
_YYYYMMDD = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[012])([012]\d|3[01])")
_COMPACT = re.compile(_YYYYMMDD.pattern + r"(?:([01]\d|2[0-3])(?:([0-5]\d)([0-5]\d)?)?)?")


class OrderUnknown(ValueError):
    """The date could have the day first or the month first, and no order was given."""


class YearMissing(ValueError):
    """The date has no year, where the others of its column have one."""


class Reading(NamedTuple):
    """What a whole column settles, where one of its cells could be read in two ways."""

    order: DateOrder | None = None
    last_year: int = 2068  # the latest that two digits can stand for
    is_compact: bool = False  # whether 2024030110 is an hour of 2024, and not Unix time
    has_year: bool | None = None  # False reads "Mar 15" as a day; None takes whatever a cell has


def parse(cell: Cell, reading: Reading) -> float:
    """Seconds since 1970. Raises ValueError or OverflowError for a cell that is not a date."""
    if isinstance(cell, datetime):
        return _seconds(cell)
    if isinstance(cell, date):
        return _seconds(datetime(cell.year, cell.month, cell.day))
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    text = str(cell) if isinstance(cell, time) else text_of(cell)
    if len(text) > 80:
        raise ValueError(text)
    if type(cell) in NUMBER_TYPES or re.fullmatch(r"\d{5,}(\.\d+)?", text):
        return _from_number(float(cell), reading.is_compact)
    with suppress(ValueError):
        return _seconds(datetime.fromisoformat(text))
    day, clock = _split_day_and_time(text)
    if not day and clock is None:
        raise ValueError(text)
    if reading.has_year and _lacks_year(day, clock):
        raise YearMissing(text)
    return (_seconds(_day(day, reading)) if day else 0.0) + (clock or 0.0)


def lacks_year(cell: Cell) -> bool:
    return isinstance(cell, str) and len(cell) <= 80 and _lacks_year(*_split_day_and_time(cell)) and is_date(cell)


def _lacks_year(day: str, clock: float | None) -> bool:
    """Mar 15 may be March 2015, as a spreadsheet shows it. But Mar 5 is a day, and so is one with a time after it."""
    numbers = re.findall(r"\d+", day)
    if len(numbers) != 1 or len(numbers[0]) > 2 or not 1 <= int(numbers[0]) <= 31:
        return False
    return day[0].isdigit() or clock is not None or (int(numbers[0]) < 10 and " " in day)


def is_time_of_day(cell: Cell) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, time)
    day, clock = _split_day_and_time(cell[:80])
    return not day and clock is not None


def is_compact(number: float) -> bool:
    """Whether it reads as 20240301, or that followed by the hour, and perhaps the minute and the second."""
    return bool(_COMPACT.fullmatch(f"{number:.0f}"))


def is_date(cell: Cell) -> bool:
    if type(cell) in NUMBER_TYPES or text_of(cell).replace(".", "", 1).isdecimal():
        return False
    try:
        parse(cell, Reading())
    except (ValueError, OverflowError) as error:
        return isinstance(error, OrderUnknown)
    return True


def is_yyyymmdd(number: float) -> bool:
    return bool(_YYYYMMDD.fullmatch(f"{number:.0f}"))


def orders_in(cells: Iterable[Cell]) -> Counter[DateOrder]:
    """How many cells can only be read day first, and how many only month first."""
    votes: Counter[DateOrder] = Counter()
    for cell in cells:
        is_text = isinstance(cell, str) and len(cell) <= 80 and not _YEAR_FIRST.match(cell)
        match = is_text and _YEAR_LAST.fullmatch(_split_day_and_time(cell)[0])
        if match and (order := _evident_order(match)):
            votes[order] += 1
    return votes


def iso_text(seconds: float) -> str:
    """The moment in ISO 8601, without the time if that is midnight."""
    # Databases write "never" as 9999-12-31 23:59:59.997, which would round to a year that no datetime holds.
    moment = _EPOCH + timedelta(seconds=min(max(round(seconds), _FIRST_SECOND), _LAST_SECOND))
    return moment.isoformat().removesuffix("T00:00:00")


def _seconds(moment: datetime) -> float:
    if moment.tzinfo is not None:
        return (moment - _EPOCH.replace(tzinfo=UTC)).total_seconds()
    return (moment - _EPOCH).total_seconds()


def _from_number(number: float, is_compact: bool) -> float:
    """Seconds since 1970, from 20240131, 202401, a spreadsheet's day count, or Unix time in any usual unit."""
    digits = f"{number:.0f}"
    # No Unix time of our era has 6, 8 or 14 digits.
    match = _COMPACT.fullmatch(f"{digits}01" if len(digits) == 6 else digits)
    if match and (is_compact or len(digits) in (6, 8, 14)):
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
        return _seconds(datetime(year, month, day, hour, minute, second))
    if 10_000 <= number < 80_000:
        return round((number - _SPREADSHEET_EPOCH) * DAY)
    for per_second in UNIX_UNITS:
        if 1e8 <= number / per_second < 1e10:
            return number / per_second
    raise ValueError(number)


def _split_day_and_time(text: str) -> tuple[str, float | None]:
    """The day as text, and the time of day in seconds."""
    plain = unicodedata.normalize("NFKD", half_width(text).lower())
    plain = " ".join("".join(character for character in plain if not unicodedata.combining(character)).split())
    plain = _SERVER_LOG.sub(r"\1 \2", plain)
    match = _TIME.search(plain)
    if match is None:
        return _WEEKDAY.sub("", plain), None
    hour = int(match["hour"])
    minute = int(match["minute"] or 0)
    if hour > (12 if match["half"] else 24) or minute > 59 or (match["second"] or "") >= "61":
        return plain, None
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "p")
    clock = 3600 * hour + 60 * minute - _offset_in(match) + float((match["second"] or "0").replace(",", "."))
    day = f"{plain[: match.start()]} {plain[match.end() :]}".strip(" ,")
    return _WEEKDAY.sub("", day), clock


def utc_offset(cell: Cell) -> float:
    """The seconds by which the time as it is written is ahead of UTC."""
    if isinstance(cell, str) and len(cell) <= 80:
        try:
            cell = datetime.fromisoformat(cell.strip())
        except ValueError:
            match = _TIME.search(_SERVER_LOG.sub(r"\1 \2", " ".join(half_width(cell).lower().split())))
            return _offset_in(match) if match else 0.0
    offset = cell.utcoffset() if isinstance(cell, datetime) else None
    return offset.total_seconds() if offset else 0.0


def _offset_in(time: re.Match[str]) -> float:
    minutes = 60 * sum(hours for name, hours in _ZONES.items() if time[name])
    if time["sign"]:
        minutes += int(f"{time['sign']}1") * (60 * int(time["zone_hours"]) + int(time["zone_minutes"] or 0))
    return 60.0 * minutes


def _evident_order(match: re.Match[str]) -> DateOrder | None:
    """The order of day and month if this date alone shows it, and else None."""
    first = int(match[1])
    second = int(match[3])
    if second > 12 >= first:
        return "mdy"
    # Nobody puts the month first between dots.
    return "dmy" if first > 12 >= second or match[2] == "." else None


def _day(text: str, reading: Reading) -> datetime:
    if match := _YEAR_FIRST.fullmatch(text):
        return datetime(int(match[1]), int(match[2]), int(match[3] or 1))
    if match := _PERIODS[0].fullmatch(text) or _PERIODS[1].fullmatch(text):
        year, unit, number = (
            _year(match["year"], reading),
            match["unit"] or "q",
            int(match["number"] or match["quarter"]),
        )
        if unit in _MONTHS_IN:
            return datetime(year, 1 + _MONTHS_IN[unit] * (number - 1), 1)
        return datetime.fromisocalendar(year, number, 1)
    if match := _MONTH_AND_YEAR.fullmatch(text):
        return datetime(int(match[2]), int(match[1]), 1)
    if match := _YEAR_LAST.fullmatch(text):
        first = int(match[1])
        second = int(match[3])
        order = reading.order or _evident_order(match)
        if order is None and first != second and max(first, second) <= 12:
            raise OrderUnknown(text)
        return datetime(_year(match[4], reading), *((first, second) if order == "mdy" else (second, first)))
    return _day_with_named_month(text, reading)


def _day_with_named_month(text: str, reading: Reading) -> datetime:
    names = re.findall(r"[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th|er)\b|\b(de|del|of)\b", " ", text))
    numbers = re.findall(r"\d+", text)
    name = names[0] if len(names) == 1 and len(names[0]) > 2 else "?"
    months = [month for month, spellings in enumerate(_MONTHS, 1) if f" {name}" in f" {spellings}"]
    if len(months) != 1 or len(numbers) not in (1, 2):
        raise ValueError(text)
    if len(numbers) == 1 and len(numbers[0]) < 3 and (text[0].isdigit() or reading.has_year is False):
        return datetime(1972, months[0], int(numbers[0]))  # no year was given, and 1972 allows 29 February
    if len(numbers) == 1:
        return datetime(_year(numbers[0], reading), months[0], 1)
    day, year = numbers if len(numbers[0]) < 4 else reversed(numbers)
    return datetime(_year(year, reading), months[0], int(day))


def _year(digits: str, reading: Reading) -> int:
    if len(digits) not in (2, 4):
        raise ValueError(digits)
    return int(digits) if len(digits) == 4 else reading.last_year - (reading.last_year - int(digits)) % 100
