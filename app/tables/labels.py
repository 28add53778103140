"""Finding the label column, and reading its classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.errors import BadData, TooLarge, counted, quoted
from app.model.machine import Ints
from app.model.names import is_gap
from app.schemas import Notice
from app.tables import numbers
from app.tables.profile import Levels, Profile
from app.tables.table import Table
from app.tables.vocabulary import label_rank

_FEW = 10  # this many distinct numbers can be classes, whatever they look like


@dataclass(frozen=True)
class Labels:
    codes: Ints  # -1 where a row has none
    classes: list[str]
    notices: list[Notice]


def is_continuous(profile: Profile) -> bool:
    if profile.type != "number":
        return False
    if not profile.whole:
        return profile.distinct > min(_FEW, profile.number_count / 2)
    return profile.distinct > _FEW and profile.distinct > profile.number_count / 5


def likely_labels(profiles: list[Profile], max_classes: int) -> list[Profile]:
    """The columns that could be the label: those with a usual name first, then the fewest classes."""
    able = [p for p in profiles if _could_be_label(p, max_classes)]
    return sorted(able, key=lambda p: (label_rank(p.name) is None, p.distinct, -p.column.position))


def _could_be_label(profile: Profile, max_classes: int) -> bool:
    return profile.flaw is None and not is_continuous(profile) and 2 <= profile.distinct <= max_classes


def find_label(profiles: list[Profile], max_classes: int) -> tuple[Profile, list[Notice]]:
    ranks = {p: rank for p in profiles if (rank := label_rank(p.name)) is not None}
    # A continuous `y` is more likely a coordinate than the label.
    named = [p for p in ranks if len(p.name) > 1 or not is_continuous(p)]
    if named:
        chosen = min(named, key=lambda p: (ranks[p], -p.column.position))
        rivals = [p.name for p in named if p is not chosen]
        last = profiles[-1]
        if last not in named and _could_be_label(last, max_classes):
            rivals.append(last.name)
        if not rivals:
            return chosen, []
        why = f"though {quoted(rivals)} could be it too"
    else:
        chosen, why = _by_position(profiles, max_classes), "going by its place and its few distinct values"
    message = (
        f"Took {chosen.name!r} (column {chosen.column.position + 1}) as the label, {why}. Give `target` to change that."
    )
    return chosen, [Notice(code="target_guessed", message=message)]


def _by_position(profiles: list[Profile], max_classes: int) -> Profile:
    usable = [p for p in profiles if p.flaw is None] or profiles
    first, last = usable[0], usable[-1]
    final = next(p for p in reversed(profiles) if p.flaw != "empty" or p is profiles[0])
    first_can, last_can = (_could_be_label(p, max_classes) for p in (first, last))
    if final.flaw == "constant" and final.type == "category":
        return final  # one class: saying so is better than training on some other column
    if first_can and last_can and last.distinct > 2:
        only_text = [p for p in usable if p.type == "category"] == [first]
        far_fewer = last.distinct > 5 and 3 * first.distinct <= last.distinct
        if last.type == "number" and last.distinct > _FEW and (only_text or far_fewer):
            return first
        if far_fewer and all(p.type == "category" for p in usable):
            return first
    if last_can or first_can:
        return last if last_can else first
    return final if final.flaw == "constant" else last


def read_labels(profile: Profile, table: Table, profiles: list[Profile], keep: Sequence[str] = ()) -> Labels:
    """The column's classes in order: by value if all are numbers, else by spelling.

    `keep` names known classes, which are never taken for gaps.
    """
    column, text = profile.column, profile.column.text
    markers = {level for level in text.levels if is_gap(level)} - {"", "?", *keep}
    # NA is a class unless the other labels are numbers, or the file uses it for gaps elsewhere.
    if markers and profile.word_count:
        in_numbers = [p.column.position for p in profiles if p.type == "number" and p.gaps]
        markers &= {row[place].strip() for row in table.layout.sample for place in in_numbers if place < len(row)}
    levels = Levels.of(text, markers | {"", "?"})
    values, words = numbers.parse(levels.names, table.layout.decimal)
    keys = levels.names if words.any() or np.isnan(values).any() else values.tolist()
    order = sorted(range(len(keys)), key=keys.__getitem__)
    codes = np.append(np.argsort(order), -1).astype(np.int32)[levels.codes]
    notices = []
    if levels.merged:
        groups = "; ".join(quoted(group) for group in levels.merged[:5])
        notices.append(Notice(code="labels_merged", message=f"Merged labels that differ only in spelling: {groups}."))
    spellings = set(levels.names)
    if twins := [name for name in levels.names if name.endswith(".") and name[:-1] in spellings]:
        message = f"{quoted(twins)} also appear without the dot, and were kept as separate classes."
        notices.append(Notice(code="similar_labels", message=message))
    if len(missing := np.flatnonzero(codes < 0)):
        first = table.lines[missing[0]]
        message = f"Skipped {counted(len(missing), 'row')} with no label in {column.name!r}, from line {first}."
        notices.append(Notice(code="rows_skipped", message=message))
    return Labels(codes, [levels.names[k] for k in order], notices)


def training_labels(profile: Profile, table: Table, profiles: list[Profile], max_classes: int, forced: bool) -> Labels:
    """The labels, if a classifier can learn them. `forced` accepts numbers that look continuous."""

    def advice() -> str:
        others = [p.name for p in likely_labels(profiles, max_classes) if p is not profile]
        return (
            f"Give `target`; likely label columns are {quoted(others)}."
            if others
            else "No other column looks like a label."
        )

    name = repr(profile.name)
    if is_continuous(profile) and not forced:
        detail = f"{name} holds {profile.distinct:,} different numbers: a quantity, not classes. {advice()}"
        raise BadData("continuous_target", detail)
    labels = read_labels(profile, table, profiles)
    count = len(labels.classes)
    if count < 2:
        found = f"only the class {quoted(labels.classes)}" if count else "no labels"
        raise BadData("one_class", f"{name} has {found}, and training needs at least two classes. {advice()}")
    if count > max_classes:
        raise TooLarge(
            "too_many_classes",
            f"{name} has {count:,} classes; the limit is {max_classes} (SVM_MAX_CLASSES). {advice()}",
        )
    if count > _FEW and count > 0.9 * profile.rows and not forced:
        raise BadData(
            "unique_target", f"Nearly every row has its own value in {name}, so there is nothing to learn. {advice()}"
        )
    return labels
