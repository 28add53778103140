"""Reading a column of classes, and finding the columns that give it away."""

import math

import numpy as np

from svm_service.cells import numbers
from svm_service.cells.batch import text_of
from svm_service.cells.levels import Levels, level_key
from svm_service.cells.missing import SPREADSHEET_ERRORS, is_missing
from svm_service.errors import ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.duration import Duration, holds_durations
from svm_service.features.encoder import Encoder
from svm_service.limits import TableLimits
from svm_service.schemas import Notice
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks import label_column
from svm_service.tasks.label_column import holds_label_lists
from svm_service.tasks.targets import Targets

MAX_UNKNOWN_LABELS = 20  # labels in a file that the model does not know


def _linear_error(values: Floats, codes: Ints) -> float:
    """The share of the rows that least squares gets wrong. It is 1 if so few rows could be fitted by chance."""
    X = np.column_stack([values[:, np.isfinite(values).all(axis=0)], np.ones(len(codes))])
    if len(codes) < 10 * X.shape[1]:
        return 1.0
    weights = np.linalg.lstsq(X, codes[:, None] == np.arange(codes.max() + 1))[0]
    return float(np.mean((X @ weights).argmax(axis=1) != codes))


def read_classes(target: Column, columns: list[Column]) -> tuple[list[str], list[Notice]]:
    """The column's classes in order: by value if all are numbers, else by spelling."""
    missing_texts = {text for text in map(text_of, target.cells.values) if is_missing(text)}
    # NA is a class unless the other labels are numbers, or the file uses it for missing values elsewhere.
    if missing_texts and len(target.word_rows):
        missing_texts &= _missing_spellings(columns)
    levels = Levels.of(
        target.cells, lambda text: text in missing_texts or text.lower() in SPREADSHEET_ERRORS | {"", "?"}
    )
    values = {name: numbers.parse(name, target.style.decimal or ".") for name in levels.names}
    are_numbers = not any(map(math.isnan, values.values()))
    notices = []
    if levels.merged:
        groups = "; ".join(quoted(group) for group in levels.merged[:5])
        notices.append(
            Warnings.labels_merged(f"Merged labels that differ only in spelling: {groups}.", columns=[target.name])
        )
    if dotted := [name for name in levels.names if name.endswith(".") and name[:-1] in values]:
        message = f"{quoted(dotted)} also appear without the dot, and were kept as separate classes."
        notices.append(Warnings.similar_labels(message, columns=[target.name]))
    return sorted(values, key=values.__getitem__) if are_numbers else sorted(values), notices


def _missing_spellings(columns: list[Column]) -> set[str]:
    """The texts that stand for a missing value in the table's number columns."""
    spellings: set[str] = set()
    for column in columns:
        if column.is_numbers and column.missing_count:
            rows = np.flatnonzero(np.isnan(column.values))[:1000]
            spellings.update(map(text_of, column.batch.cells(column.position, rows).values))
    return spellings


def index_of_unknown(unknown_labels: list[str], label: str, classes: list[str]) -> int:
    """The label's index in `unknown_labels`, to which it is appended if it is new."""
    keys = list(map(level_key, unknown_labels))
    if level_key(label) in keys:
        return keys.index(level_key(label))
    unknown_labels.append(label)
    if len(unknown_labels) > MAX_UNKNOWN_LABELS:
        raise unknown_labels_error(unknown_labels, classes)
    return len(keys)


def describe_unknown(unknown_labels: list[str], classes: list[str]) -> str:
    return f"The model does not know the labels {quoted(sorted(unknown_labels))}; its classes are {quoted(classes)}."


def unknown_labels_error(unknown_labels: list[str], classes: list[str]) -> ServiceError:
    return Errors.unknown_labels(
        f"{describe_unknown(unknown_labels, classes)} Spell the labels as in training, or give `target`."
    )


def class_leak_notices(values: Floats, encoder: Encoder, y: Targets) -> list[Notice]:
    """A column leaks if, with the rows sorted by it, the class hardly ever changes from one to the next."""
    codes = y.astype(np.intp)
    n_classes = len(np.unique(codes))
    by_chance = 1 - float(((np.bincount(codes) / len(codes)) ** 2).sum())
    ordered = codes[np.argsort(values, axis=0, kind="stable")]
    changes = np.count_nonzero(ordered[1:] != ordered[:-1], axis=0) - (n_classes - 1)
    is_leaking = changes < 0.06 * by_chance * (len(codes) - n_classes)
    # Where half of the columns do, and the rest need no help, the classes simply lie far apart.
    if (
        is_leaking.sum() >= max(2, len(is_leaking) / 2)
        and _linear_error(values[:, ~is_leaking], codes) < 0.06 * by_chance
    ):
        return []
    leaking = [encoder.names[k] for k in np.flatnonzero(is_leaking)]
    message = (
        f"One column alone nearly gives the label away: {quoted(leaking)}. "
        "If it is not known before the label is, leave it out with `ignore`."
    )
    return [Warnings.possible_leak(message, columns=leaking, options=["ignore"])] if leaking else []


def checked_classes(target: Column, columns: list[Column], limits: TableLimits) -> tuple[list[str], list[Notice]]:
    """The classes of a target, or an error that says why it has none to learn."""
    could_be_quantity = target.is_numbers or holds_durations(target)

    def advice() -> str:
        others = [column.name for column in label_column.likely_labels(columns, limits.max_classes) if column != target]
        quantity = "For a quantity, give task=regression. " * could_be_quantity
        if not others:
            return f"{quantity}No other column looks like a label."
        return f"{quantity}Give `target`; likely label columns are {quoted(others)}."

    name = repr(target.name)
    as_regression = {"task": "regression"} if could_be_quantity else {}
    if target.is_continuous and not target.is_categorical:
        raise Errors.continuous_target(
            f"{name} holds {target.distinct:,} different numbers. {advice()}",
            columns=[target.name],
            options=as_regression,
        )
    classes, notices = read_classes(target, columns)
    count = len(classes)
    has_lists = holds_label_lists(target) and not target.is_categorical
    if count < 2:
        found = f"only the class {quoted(classes)}" if count else "no labels"
        remedy = "To find unusual rows with no label, give task=anomaly."
        raise Errors.one_class(
            f"{name} has {found}, but a classifier needs two or more. {remedy} {advice()}",
            columns=[target.name],
            options={"task": "anomaly"},
        )
    if count > min(limits.max_classes, max(label_column.FEW, 0.9 * target.rows)) and has_lists:
        detail = f"{name} holds several labels in a row, in {count:,} combinations. Give task=multilabel."
        raise Errors.too_many_classes(detail, columns=[target.name], options={"task": "multilabel"})
    if count > limits.max_classes:
        limit = f"the limit is {limits.max_classes} (SVM_MAX_CLASSES)"
        raise Errors.too_many_classes(
            f"{name} has {count:,} classes; {limit}. {advice()}", columns=[target.name], options=as_regression
        )
    if count > max(label_column.FEW, 0.9 * target.rows) and not target.is_categorical:
        detail = f"Nearly every row has its own value in {name}, so there is nothing to learn. {advice()}"
        raise Errors.unique_target(detail, columns=[target.name], options=as_regression)
    if count > label_column.FEW and target.is_numbers:
        message = f"{name} holds numbers, and trains as {count} classes. If it is a quantity, give task=regression."
        notices.append(Warnings.numeric_classes(message, columns=[target.name], options={"task": "regression"}))
    elif Duration.recognises(target) and not target.is_categorical:
        message = f"{name} holds durations, and trains as {count} classes. To predict seconds, give task=regression."
        notices.append(Warnings.numeric_classes(message, columns=[target.name], options={"task": "regression"}))
    elif has_lists:
        message = (
            f"{name} holds several labels in a row. Each of its {count} combinations trains as one class. "
            "To learn each label, give task=multilabel."
        )
        notices.append(Warnings.several_labels(message, columns=[target.name], options={"task": "multilabel"}))
    return classes, notices
