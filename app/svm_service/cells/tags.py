"""Cells that hold several values: a JSON or Python list, or values joined by a separator."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from svm_service.cells import dates, numbers
from svm_service.cells.missing import is_missing

SEPARATORS = ";|,"  # in order of preference, because a tag may hold a comma
_LONGEST_LITERAL = 10_000
_MAX_WORDS = 5  # in a usual tag; more make a sentence


def as_list(text: str) -> list[object] | None:
    """The items of a text such as ["a", "b"], or ['a', 'b'] as pandas writes a list into a CSV."""
    if text.startswith("[") and text.endswith("]"):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if len(text) <= _LONGEST_LITERAL:
                # NumPy puts no comma between the items.
                return list(ast.literal_eval(re.sub(r"""(?<=\S['"])\s+(?=['"])""", ",", text.replace("\\", "\\\\"))))
    return None


def split(text: str, separator: str, is_absent: Callable[[str], bool] = is_missing) -> list[str] | None:
    """A cell's distinct tags, or None if it nests lists or objects."""
    items = as_list(text)
    if items is None:
        is_bracketed = text[:1] + text[-1:] in ("[]", "{}")  # PostgreSQL writes {a,b}
        if is_bracketed and '":' in text:
            return None
        items = [item.strip(' "') for item in (text[1:-1] if is_bracketed else text).split(separator)]
    if any(isinstance(item, list | dict) for item in items):
        return None
    tags = dict.fromkeys(str(item).strip() for item in items if item is not None)
    return [tag for tag in tags if not is_absent(tag)]


def usual_separator(texts: list[str]) -> str:
    counts = {mark: sum(mark in text and not text.startswith("[") for text in texts) for mark in SEPARATORS}
    return next(mark for mark in SEPARATORS if counts[mark] >= 0.2 * max(counts.values()))


def are_lists(texts: list[str]) -> bool:
    """Whether a column's distinct texts are lists: short values, which come again in other combinations."""
    texts = [text for text in texts if not is_missing(text)]
    separator = usual_separator(texts)
    if not any(separator in text or text.startswith("[") for text in texts):
        return False
    lists = [split(text, separator) for text in texts]
    if None in lists:
        return False
    several = [tags for tags in lists if tags and len(tags) > 1]
    counts = Counter(tag for tags in lists for tag in tags or ())
    if not counts or any(re.fullmatch(r"-?\d*\.\d{3,}(e-?\d+)?", tag) for tag in counts):  # a vector, not tags
        return False
    if sum(as_list(text) is not None for text in texts) >= 0.8 * len(texts):
        return True
    if len(several) < 2 or sum(tag.count(" ") for tag in counts) >= _MAX_WORDS * len(counts):
        return False
    if separator == "," and not _commas_separate(texts, several):
        return False
    # In "Paris, France" or "Smith, Ann" each value keeps its place. A tag also stands alone, or elsewhere in a list.
    later = {tag for tags in several for tag in tags[1:]}
    moving = later & {tags[0] for tags in lists if tags}
    recurring = sum(count for count in counts.values() if count > 1)
    return len(moving) >= 0.2 * len(later) and recurring >= 0.5 * counts.total()


def _commas_separate(texts: list[str], several: list[list[str]]) -> bool:
    """False if they belong to dates or numbers. Ticked boxes such as 1,3 always rise, which decimals do not."""
    joined = [text for text in texts if "," in text]
    if sum(map(dates.is_date, joined[:20])) > len(joined[:20]) / 2:
        return False
    if not all(numbers.is_quantity(text.lstrip("<>≤≥ ")) for text in joined):
        return True
    are_small = all(re.fullmatch(r"[1-9]?\d,[1-9]\d?", text) for text in joined)
    return are_small and all(int(first) < int(second) for first, second in several)
