"""The labels in a cell. People join them in many ways, and often in several within one file."""

import re
from collections.abc import Container

from svm_service.cells import tags
from svm_service.cells.levels import level_key
from svm_service.cells.missing import is_gap

_MARKS = "\n;|,/"
_MOSTLY = 0.9  # of the distinct cells


def label_key(label: str) -> str:
    """The same for 7 and 7.0, and for +1 and the '+1 of a scored table."""
    return level_key(re.sub(r"^'(?=[-=+@])|(?<=^\d)\.0$|(?<=\d\d)\.0$", "", label))


def usual_separator(texts: list[str]) -> str:
    if any("\n" in text and not text.startswith("[") for text in texts):
        return "\n"
    unmarked = [text for text in texts if not re.search(r"[;|,\[]", text)]
    if len(unmarked) >= _MOSTLY * len(texts):
        # These also stand inside labels, so they separate only if the parts come again in other combinations.
        for mark in "/ ":
            if tags.are_lists([text.replace(mark, ";") for text in unmarked]):
                return mark
    return tags.usual_separator(texts)


def labels_in(text: str, separator: str, known: Container[str] = ()) -> list[str] | None:
    """None if the cell nests lists or objects. `known` holds keys, into which a label is split at any mark."""
    found = tags.split(text, separator, is_absent=lambda label: not label)
    if found is None:
        return None
    if len(found) == 1 and text == found[0] and is_unlabelled(text, known):
        return []
    if text.startswith("["):
        return found
    return list(dict.fromkeys(part for label in found for part in _known_parts(label, known)))


def is_unlabelled(text: str, known: Container[str]) -> bool:
    """Whether it is a gap such as ? or NA. Beside other labels those are labels too, and so is `none` anywhere."""
    return bool(text) and is_gap(text) and text.lower() != "none" and label_key(text) not in known


def _known_parts(label: str, known: Container[str]) -> list[str]:
    parts = [part.strip() for part in re.split(f"[{_MARKS}]", label) if part.strip()]
    return parts if len(parts) > 1 and all(label_key(part) in known for part in parts) else [label]
