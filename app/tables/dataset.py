"""A table with its roles settled: the label, the features, and what is left out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

from app.errors import BadData, ServiceError, quoted
from app.model.names import match_names
from app.options import ColumnOptions, split_list
from app.schemas import ColumnPreview, Dropped, Notice, Preview
from app.settings import MB, TableLimits
from app.tables.labels import Labels, find_label, likely_labels, training_labels
from app.tables.layout import Layout, infer_layout
from app.tables.profile import Profile
from app.tables.source import Source
from app.tables.table import Table, read_table
from app.tables.vocabulary import label_rank

_PREVIEW_CHARACTERS = 16 * MB


@dataclass(frozen=True)
class Dataset:
    table: Table
    target: Profile
    labels: Labels
    features: list[Profile]
    dropped: list[Dropped]
    notices: list[Notice]


def find_column(names: list[str], wanted: str, option: str) -> int:
    """A column's place, by name or else by 1-based position."""
    place = match_names([wanted], names)[0]
    if place is None and wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= len(names):
        place = int(wanted) - 1
    if place is None:
        raise BadData(
            "unknown_column", f"`{option}` names {quoted([wanted])}, but the columns are {quoted(names, 30)}."
        )
    return place


class _Roles:
    """Reads a file, and applies the user's choices to its columns."""

    def __init__(
        self, file: IO[bytes], options: ColumnOptions, limits: TableLimits,
        progress: Callable[[float], None], max_characters: float = np.inf,
    ) -> None:  # fmt: skip
        layout = infer_layout(Source(file, options.encoding, limits.max_upload_mb), options, limits)
        self.limits = limits
        self.wanted, self.ignored, self.categorical = (
            [find_column(layout.names, name, option) for name in split_list(getattr(options, option))]
            for option in ("features", "ignore", "categorical")
        )
        self.target = find_column(layout.names, options.target.strip(), "target") if options.target else None
        if both := [layout.names[place] for place in self.wanted if place in self.ignored or place == self.target]:
            raise BadData("invalid_option", f"{quoted(both)} cannot be in `features` and also be ignored or the label.")
        labels = _possible_labels(layout) if self.target is None else {self.target}
        self.table = read_table(layout, labels | set(self.categorical), progress, max_characters)
        self.profiles = [Profile(column) for column in self.table.columns]

    def label(self) -> tuple[Profile, Labels, list[Notice]]:
        if len(self.profiles) < 2:
            raise BadData(
                "one_column", "The file has one column, but training needs features and a label. Check the `delimiter`."
            )
        notices: list[Notice] = []
        if self.target is not None:
            target = self.profiles[self.target]
        else:
            free = [p for k, p in enumerate(self.profiles) if k not in self.wanted and k not in self.ignored]
            if not free:
                raise BadData("invalid_option", "`features` and `ignore` leave no column to be the label.")
            target, notices = find_label(free, self.limits.max_classes)
        forced = target.column.position in self.categorical
        labels = training_labels(target, self.table, self.profiles, self.limits.max_classes, forced)
        return target, labels, notices + labels.notices

    def left_out(self, target: Profile | None) -> dict[Profile, str]:
        """The columns that are neither label nor feature, each with its reason."""
        reasons: dict[Profile, str] = {}
        for place, profile in enumerate(self.profiles):
            if profile is target:
                continue
            if place in self.ignored:
                reasons[profile] = "named in `ignore`"
            elif self.wanted and place not in self.wanted:
                reasons[profile] = "not named in `features`"
            elif profile.flaw == "empty" or (profile.flaw and place not in self.wanted + self.categorical):
                reasons[profile] = profile.flaw or ""
            elif place in self.categorical:
                profile.type = "category"
        if len(reasons) == len(self.profiles) - 1:
            # A lone column that counts upwards, with a name of its own, is the measurement.
            lone = [p for p, reason in reasons.items() if reason == "row number" and not p.suspect]
            return {p: reason for p, reason in reasons.items() if p not in lone}
        return reasons

    def column_notices(self, features: list[Profile], reasons: dict[Profile, str]) -> list[Notice]:
        notices = [
            notice
            for profile in features
            if profile.column.position not in self.categorical
            for notice in profile.type_notices(self.table.lines)
        ]
        by_reason: dict[str, list[str]] = {}
        for profile, reason in reasons.items():
            if reason == profile.flaw:
                by_reason.setdefault(reason, []).append(profile.name)
        for reason, names in by_reason.items():
            remedy = "" if reason in ("empty", "constant") else " `features` brings a column back."
            notices.append(Notice(code="column_dropped", message=f"Left out {quoted(names)}: {reason}.{remedy}"))
        return notices


def _possible_labels(layout: Layout) -> set[int]:
    """Columns whose spelling is worth keeping before the label is known."""
    named = {place for place, name in enumerate(layout.names) if label_rank(name) is not None}
    ends = {0, len(layout.names) - 1}
    rows = [row for row in layout.sample if len(row) == len(layout.names)]
    return named or {place for place in ends if len({row[place] for row in rows}) <= len(rows) / 10}


def load_dataset(
    file: IO[bytes], options: ColumnOptions, limits: TableLimits, progress: Callable[[float], None] = lambda _: None
) -> Dataset:
    roles = _Roles(file, options, limits, progress)
    target, labels, notices = roles.label()
    reasons = roles.left_out(target)
    features = [p for p in roles.profiles if p is not target and p not in reasons]
    dropped = [Dropped(name=profile.name, reason=reason) for profile, reason in reasons.items()]
    if not features:
        why = "; ".join(f"{column.name!r}: {column.reason}" for column in dropped[:8])
        raise BadData("no_features", f"No column is left to learn from ({why}). Name one in `features`.")
    notices = roles.table.notices + notices + roles.column_notices(features, reasons)
    return Dataset(roles.table, target, labels, features, dropped, notices)


def preview(file: IO[bytes], options: ColumnOptions, limits: TableLimits) -> Preview:
    """How training would read the file. A doubtful label is a warning here, so that one can be picked."""
    roles = _Roles(file, options, limits, lambda _: None, _PREVIEW_CHARACTERS)
    table, target, classes = roles.table, None, []
    try:
        target, labels, notices = roles.label()
        classes = labels.classes
    except ServiceError as error:
        notices = [Notice(code=error.code, message=error.detail)]
    likely = [profile.name for profile in likely_labels(roles.profiles, limits.max_classes)]
    reasons = roles.left_out(target)
    features = [p for p in roles.profiles if p is not target and p not in reasons]
    rows = [row for row in table.layout.sample[:200] if len(row) == len(roles.profiles)]
    return Preview(
        rows=len(table.lines),
        complete=table.complete,
        options=table.layout.resolved,
        target=target.name if target else None,
        classes=classes,
        likely_targets=likely,
        columns=[
            ColumnPreview(
                name=profile.name,
                position=place + 1,
                type="category" if profile is target else profile.type,
                role="label" if profile is target else "dropped" if profile in reasons else "feature",
                reason=reasons.get(profile),
                gaps=profile.gaps,
                distinct=profile.distinct,
                examples=list(dict.fromkeys(row[place].strip()[:60] for row in rows if row[place].strip()))[:3],
            )
            for place, profile in enumerate(roles.profiles)
        ],
        warnings=table.notices + notices + roles.column_notices(features, reasons),
    )
