"""Numbers as people write them: decimal commas, grouped thousands, currency and percent signs."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from app.model.encoder import LARGEST_NUMBER
from app.model.machine import Flags, Floats
from app.model.names import NUMBER_GAPS, narrow

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPING = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
_ENOUGH_VOTES = 1000
_SIGNS = "$€£¥₹%"


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    groups, point = f"[{group}{_GROUPING}]", re.escape(decimal)
    whole = rf"(?:[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|[1-9]\d?(?:{groups}\d\d)+{groups}\d{{3}}|\d+)"
    digits = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
    sign = f"[{_SIGNS}][{_SPACES}]?"
    return re.compile(
        rf"(?P<open>\()?(?:{sign})?(?P<minus>[-\N{{MINUS SIGN}}])?\+?(?:{sign})?(?P<digits>{digits})"
        rf"(?P<late_minus>-)?(?:[{_SPACES}]?[{_SIGNS}])?(?(open)\))",
        re.ASCII,
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans("", "", "," + _GROUPING),
    ",": str.maketrans(",", ".", "." + _GROUPING),
}


def other_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def is_number(text: str, decimal: str | None = None) -> bool:
    text = narrow(text.strip())
    return any(_PATTERNS[mark].fullmatch(text) for mark in decimal or ".,")


def is_number_gap(text: str) -> bool:
    return text.strip().lower() in NUMBER_GAPS


def _plain(text: str, decimal: str) -> str:
    match = _PATTERNS[decimal].fullmatch(narrow(text.strip()))
    if match is None:
        return ""
    negative = match["minus"] or match["late_minus"] or match["open"]
    return ("-" if negative else "") + match["digits"].translate(_TO_PLAIN[decimal])


def _to_floats(texts: Sequence[str]) -> Floats:
    values = np.array(pd.to_numeric(np.array(texts, dtype=object), errors="coerce"), dtype=float)
    values[~(np.abs(values) <= LARGEST_NUMBER)] = np.nan
    return values


def parse(texts: Sequence[str], decimal: str) -> tuple[Floats, Flags]:
    """The numbers, with NaN for the rest, and which texts are words rather than gaps."""
    values = _to_floats(texts) if decimal == "." else np.full(len(texts), np.nan)
    rest = np.flatnonzero(np.isnan(values))
    values[rest] = _to_floats([_plain(texts[k], decimal) for k in rest.tolist()])
    words = np.isnan(values)
    words[words] = [not is_number_gap(texts[k]) for k in np.flatnonzero(words).tolist()]
    return values, words


def count_marks(cells: Iterable[str]) -> tuple[int, int, str | None]:
    """How many cells need a decimal point, how many a comma, and one that reads both ways."""
    points = commas = 0
    either = None
    for cell in cells:
        if "." in cell or "," in cell:
            as_point, as_comma = is_number(cell, "."), is_number(cell, ",")
            points += as_point and not as_comma
            commas += as_comma and not as_point
            if as_point and as_comma:
                either = either or cell.strip()
            if points + commas >= _ENOUGH_VOTES:
                break
    return points, commas, either
