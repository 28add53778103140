"""The labels in a column of lists. People join them in many ways, and often in several within one file."""

import re
from collections import Counter
from collections.abc import Container

import numpy as np

from svm_service.cells import tags
from svm_service.cells.batch import shown
from svm_service.cells.levels import level_key
from svm_service.cells.missing import is_missing
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.limits import TableLimits
from svm_service.schemas import Notice

_MARKS = "\n;|,/"
_MOSTLY = 0.9  # of the distinct cells
_MAX_SINGLES = 10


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
    """Whether it is missing, as ? and NA are. Beside other labels those are labels too, and so is `none` anywhere."""
    return bool(text) and is_missing(text) and text.lower() != "none" and label_key(text) not in known


def _known_parts(label: str, known: Container[str]) -> list[str]:
    parts = [part.strip() for part in re.split(f"[{_MARKS}]", label) if part.strip()]
    return parts if len(parts) > 1 and all(label_key(part) in known for part in parts) else [label]


def read_labels(
    target: Column, texts: list[str], separator: str, limits: TableLimits
) -> tuple[list[str], list[Notice]]:
    """The labels to learn, in order. `texts` are the target's distinct cells."""
    known = {label_key(label) for text in texts for label in labels_in(text, separator) or ()}
    spellings: dict[str, Counter[str]] = {}
    for code, (text, rows) in enumerate(zip(texts, np.bincount(target.cells.codes), strict=False)):
        if (found := labels_in(text, separator, known)) is None:
            location = target.batch.location(int((target.cells.codes == code).argmax()))
            detail = f"{location}: {target.name!r} must be a list of labels, not {shown(text)}."
            raise Errors.invalid_row(detail, columns=[target.name])
        for label in found:
            spellings.setdefault(label_key(label), Counter())[label] += rows
    notices = []
    once = [key for key, counts in spellings.items() if counts.total() == 1]
    if _MAX_SINGLES < len(once) < len(spellings):  # one row of stray labels must not cost a machine for each
        names = [label for key in once for label in spellings.pop(key)]
        message = f"Left out {len(names):,} labels that only one row has, such as {quoted(names, 3)}."
        notices.append(Warnings.class_too_small(message, columns=[target.name]))
    classes = [counts.most_common(1)[0][0] for counts in spellings.values()]
    if not classes:
        raise Errors.no_labels(f"{target.name!r} holds no label. Give `target`.", [target.name], ["target"])
    if len(classes) > limits.max_classes:
        raise Errors.too_many_classes(
            f"{target.name!r} has {len(classes):,} labels, such as {quoted(classes, 3)}; "
            f"the limit is {limits.max_classes} (SVM_MAX_CLASSES).",
            columns=[target.name],
        )
    classes.sort(
        key=int if all(name.isascii() and name.isdecimal() and len(name) < 18 for name in classes) else str.casefold
    )
    if merged := [quoted(list(counts)) for counts in spellings.values() if len(counts) > 1]:
        message = f"Merged labels that differ only in spelling: {'; '.join(merged[:5])}."
        notices.append(Warnings.labels_merged(message, columns=[target.name]))
    return classes, notices
