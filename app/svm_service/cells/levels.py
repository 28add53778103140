"""When two spellings mean the same category or class. Each distinct one is a level."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svm_service.cells.batch import Cells, text_of
from svm_service.cells.missing import is_missing
from svm_service.cells.names import half_width
from svm_service.svm.arrays import Ints

_LONGEST_KEY = 200
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "on"), True)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "off"), False)
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")


def level_key(text: str) -> str:
    """The key that all spellings of a level share.

    It ignores outer spaces, the kind of inner ones, and a trailing .0. It ignores case too, except in a single
    letter, which is often a code.
    """
    if not text.isascii():
        text = half_width(unicodedata.normalize("NFC", text)).translate(_INVISIBLE)
    text = " ".join(text.split())
    if text.endswith("0") and (whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)):
        return whole[1]
    return text.casefold() if len(text) > 1 else text


class LevelCodes:
    """From any spelling of a level to its code. Levels that differ only in case are found as they are written."""

    def __init__(self, codes: dict[str, int]) -> None:
        self._exact = codes
        keys = list(map(level_key, codes))
        counts = Counter(keys)
        self._by_key = {key: code for key, code in zip(keys, codes.values(), strict=True) if counts[key] == 1}

    def get(self, text: str) -> int | None:
        code = self._exact.get(text)
        return self._by_key.get(level_key(text)) if code is None else code


def _case_matters(groups: dict[str, dict[str, int]]) -> bool:
    """As in AA, Aa and aa, or in ids such as xK3p and Xk3P. Nobody types those as spellings of one word."""
    if not (several := [spellings for spellings in groups.values() if len(spellings) > 1]):
        return False
    genotypes = [spellings for key, spellings in groups.items() if _GENOTYPE.fullmatch(key)]
    if len(genotypes) == len(groups) or (len(genotypes) >= len(groups) - 2 and any(len(s) > 2 for s in genotypes)):
        return True

    def is_odd(text: str) -> bool:
        return text.isalnum() and text not in (text.lower(), text.upper(), text.capitalize())

    return sum(sum(map(is_odd, spellings)) > 1 for spellings in several) > len(several) / 2


def truth_of(text: str) -> bool | None:
    """True for any usual spelling of yes, False for one of no, and None for other texts."""
    return TRUTHS.get(level_key(text).casefold())


@dataclass(frozen=True)
class Levels:
    """A column's values with equivalent spellings merged. A missing value has the code -1."""

    codes: Ints
    names: list[str]  # the commonest spelling of each level
    merged: list[list[str]]  # the groups that had more than one spelling

    @classmethod
    def of(cls, cells: Cells, means_missing: Callable[[str], bool] = is_missing) -> "Levels":
        texts = list(map(text_of, cells.values))
        counts = np.bincount(cells.codes, minlength=len(texts)).tolist()
        keys = [None if means_missing(text) else _shortened(level_key(text)) for text in texts]
        groups: dict[str, dict[str, int]] = {}
        for key, text, count in zip(keys, texts, counts, strict=True):
            if key is not None:
                spellings = groups.setdefault(key, {})
                spellings[text] = spellings.get(text, 0) + count
        if _case_matters(groups):
            keys = [key and text for key, text in zip(keys, texts, strict=True)]
            groups = {text: {text: 1} for spellings in groups.values() for text in spellings}
        code_of = {key: code for code, key in enumerate(sorted(groups))}
        codes = np.array([-1 if key is None else code_of[key] for key in keys], dtype=np.int32)
        names = [max(groups[key], key=groups[key].__getitem__) for key in code_of]
        return cls(codes[cells.codes], names, [list(group) for group in groups.values() if len(group) > 1])


def _shortened(key: str) -> str:
    """So that a column of documents is not held twice."""
    if len(key) <= _LONGEST_KEY:
        return key
    return key[:_LONGEST_KEY] + hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
