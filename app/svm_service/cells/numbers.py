"""Numbers as people write them: decimal commas, grouped thousands, currency and percent signs, and units."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from svm_service.cells.batch import NUMBER_TYPES, Cell, Percent, text_of
from svm_service.cells.missing import is_missing_number
from svm_service.cells.names import UNITS, half_width, unit_key

LARGEST = 1e100  # squares and their sums must stay finite
PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPING = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
_SIGNS = "$€£¥₹%"
_CURRENCIES = r"usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|pln|brl|kr\.?|rs\.?|[a-z]{1,2}\$|[₩₽₺₪]"
_UNIT_AFTER = re.compile(r"(?P<number>.*\d)(?P<space>\s*)(?P<unit>[°µ₩₽₺₪]?[^\W\d_]{0,12}(/[^\W\d_]{1,4})?[23²³]?)\.?")
_UNIT_BEFORE = re.compile(rf"(?P<unit>{_CURRENCIES})\s*(?P<number>[-\d].*)", re.IGNORECASE)
_UNSIGNED = re.compile(r"\d[\d.,]*")
_GROUPED_ONCE = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CURRENCY = re.compile(
    r"(?<![a-z])([a-z]{1,2}\$|(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|pln|brl|kr|zł)\b)|[$€£¥₹₩₽₺₪]",
    re.IGNORECASE,
)
_CURRENCY_CODES = {
    "$": "usd",
    "US$": "usd",
    "R$": "brl",
    "A$": "aud",
    "C$": "cad",
    "€": "eur",
    "£": "gbp",
    "¥": "jpy",
    "₹": "inr",
}
_LONGEST = 400  # characters
_ENOUGH_VOTES = 1000


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    groups = f"[{group}{_GROUPING}]"
    point = re.escape(decimal)
    whole = rf"(?:[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|[1-9]\d?(?:{groups}\d\d)+{groups}\d{{3}}|\d+)"
    digits = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
    sign = f"[{_SIGNS}][{_SPACES}]?"
    return re.compile(
        rf"(?:{sign})?(?P<open>\()?(?:{sign})?(?P<minus>[-\N{{MINUS SIGN}}\N{{EN DASH}}])?\+?(?:{sign})?"
        rf"(?P<digits>{digits})(?P<late_minus>-)?(?:[{_SPACES}]?[{_SIGNS}])?(?(open)\))",
        re.ASCII,
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _GROUPING), ",": str.maketrans(",", ".", "." + _GROUPING)}


def other_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def parse(text: str, decimal: str) -> float:
    """The number in a text, given its decimal mark. NaN if the text is not a number."""
    match = len(text) <= _LONGEST and _PATTERNS[decimal].fullmatch(half_width(text.strip()))
    if not match:
        return math.nan
    value = float(match["digits"].translate(_TO_PLAIN[decimal]))
    return -value if match["minus"] or match["late_minus"] or match["open"] else value


def split_unit(text: str) -> tuple[str, str]:
    """`50 kg` as 50 and kg. Letters that touch the number may be part of a code, so they must be a known unit."""
    if len(text) <= 40:
        if match := _UNIT_BEFORE.fullmatch(text):
            return match["number"], unit_key(match["unit"])
        match = _UNIT_AFTER.fullmatch(text)
        if match and match["unit"]:
            unit = unit_key(match["unit"])
            if match["space"] or unit in UNITS or not unit.isascii():
                return match["number"], unit
    return text, ""


def is_number(text: str, decimal: str | None = None) -> bool:
    return any(not math.isnan(parse(text, mark)) for mark in decimal or ".,")


def is_quantity(text: str) -> bool:
    """Whether the text is a number, with or without a unit."""
    return is_number(split_unit(text.strip())[0])


class DecimalVotes(NamedTuple):
    """How many cells parse only with a decimal point, how many only with a comma, and the texts that allow both."""

    points: int
    commas: int
    either: list[str]


def count_decimal_votes(cells: Iterable[str]) -> DecimalVotes:
    votes = {".": 0, ",": 0}
    either = []
    for cell in cells:
        if "." in cell or "," in cell:
            number = split_unit(cell.strip())[0]
            readings = [mark for mark in votes if is_number(number, mark)]
            if len(readings) == 2:
                either.append(number)
            elif readings:
                votes[readings[0]] += 1
            if sum(votes.values()) >= _ENOUGH_VOTES:
                break
    return DecimalVotes(votes["."], votes[","], either)


def grouping_mark(cells: Iterable[str]) -> str | None:
    """The mark in a column such as 850, 1.250, 12.400, if it can only group thousands.

    Decimals of a fixed length would make 850.000 of the first, and those of any length 1.25 of the second.
    """
    marked = set()
    bare = 0
    for cell in cells:
        digits = _UNSIGNED.search(cell)
        if digits and _GROUPED_ONCE.fullmatch(digits[0]):
            marked.add(digits[0])
        elif digits and (len(digits[0]) > 3 or not digits[0].isdecimal()):
            return None
        elif digits:
            bare += len(digits[0]) > 1
    marks = {text[-4] for text in marked}
    is_sure = bare > len(marked) / 20 and any(text.endswith("0") for text in marked)
    return marks.pop() if is_sure and len(marks) == 1 else None


def currency_of(text: str) -> str:
    """The code of the currency that a cell names, or nothing."""
    found = _CURRENCY.search(text)
    return _CURRENCY_CODES.get(found[0], found[0].lower()) if found else ""


def read_number(cell: Cell, decimal: str, unit: str = "", hundred_percent: float | None = None) -> float | None:
    """The cell's number. NaN for a missing value, and None for other text or for a number that is too large.

    `hundred_percent` is the number that 100% stands for in this column, if that is known: 1 or 100.
    """
    if type(cell) in NUMBER_TYPES:
        return None if abs(cell) > LARGEST else float(cell)
    if type(cell) is Percent and abs(cell) < LARGEST / 100:
        return float(f"{cell * 100:.15g}" if hundred_percent == 100 else cell)
    text = text_of(cell)
    value = parse(text, decimal)
    if hundred_percent == 1 and "%" in text:
        value = float(f"{value / 100:.15g}")
    if math.isnan(value) and unit:
        digits, written_unit = split_unit(text)
        value = parse(digits, decimal) if written_unit == unit else math.nan
    if abs(value) <= LARGEST:
        return value
    return math.nan if is_missing_number(text) else None
