"""Numbers with more to them: a bound such as <5 or 10,000+, a scale such as 200k, or the side of a ledger."""

import re
from dataclasses import dataclass

from svm_service.cells.numbers import read_number

_BOUND = re.compile(
    r"(?:[<>]=?|[≤≥~≈\uff1c\uff1e]|(?:under|over|below|above|less than|more than|up to|at least|about) )\s*(.+)"
    r"|(.*\d.*?)\s*(?:\+| (?:or|and) (?:more|less|fewer|over|under|above|below|up|older|younger))",
    re.IGNORECASE,
)
_LEDGER = re.compile(r"(?:(dr|cr)\b\.?\s*)?(.*\d.*?)(?:\s*(dr|cr)\.?)?", re.IGNORECASE)
_SCALES = {
    "k": 1e3, "thousand": 1e3, "m": 1e6, "mn": 1e6, "mio": 1e6, "million": 1e6,
    "b": 1e9, "bn": 1e9, "mrd": 1e9, "billion": 1e9, "t": 1e12, "tn": 1e12, "trillion": 1e12,
}  # fmt: skip
_SCALED = re.compile(rf"(.*\d)(\s?)({'|'.join(_SCALES)})\.?(\s?[$€£¥₹])?", re.IGNORECASE)
_CODE = re.compile(r"\d+[A-JLN-SU-Z]")  # a seat, or a term such as 2Y
_LONGEST = 60


@dataclass(frozen=True)
class Notation:
    """What a whole column settles."""

    is_scaled: bool  # whether 5m is five million, and not metres or minutes
    negative: str  # dr or cr; with both, a debit

    @classmethod
    def of(cls, texts: list[str]) -> "Notation":
        texts = [_unbounded(text) for text in texts if len(text) <= _LONGEST]
        sides = {(found[1] or found[3] or "").lower() for text in texts if (found := _LEDGER.fullmatch(text))}
        are_codes = any(map(_CODE.fullmatch, texts)) and not any("." in text or "," in text for text in texts)
        is_scaled = any(_is_surely_scaled(text) and not (are_codes and len(text) < 4) for text in texts)
        return cls(is_scaled, "cr" if sides - {""} == {"cr"} else "dr")

    def read(self, text: str, decimal: str, unit: str = "", hundred_percent: float | None = None) -> float | None:
        """A bound counts as its own value. None for any other text."""
        if len(text) > _LONGEST or not (ledger := _LEDGER.fullmatch(_unbounded(text))):
            return None
        text = ledger[2]
        factor = -1.0 if (ledger[1] or ledger[3] or "").lower() == self.negative else 1.0
        if self.is_scaled and (scaled := _SCALED.fullmatch(text)):
            text, factor = scaled[1], factor * _SCALES[scaled[3].lower()]
        value = read_number(text, decimal, unit, hundred_percent)
        return None if value is None else float(f"{value * factor:.15g}")


def is_notation(text: str) -> bool:
    """Whether what follows its number is a scale or the side of a ledger, and so no unit."""
    return _is_surely_scaled(text) or text.lower().rstrip(".").endswith(("dr", "cr"))


def _unbounded(text: str) -> str:
    found = _BOUND.fullmatch(text)
    return found[1] or found[2] if found else text


def _is_surely_scaled(text: str) -> bool:
    """5m may be metres, 12B a seat, and 300 K a temperature. No amount of money is any of those."""
    found = _SCALED.fullmatch(text)
    if not found:
        return False
    return len(found[3]) > 1 or (found[3] in "kKM" and not found[2]) or bool(re.search("[$€£¥₹]", text))
