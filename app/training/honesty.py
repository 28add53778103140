"""Checks on whether a score can be believed."""

import numpy as np
from numpy.typing import NDArray

from app.errors import BadData, counted, quoted
from app.model.encoder import fingerprints
from app.model.machine import Flags, Ints
from app.model.model import Model
from app.schemas import Comparison, Notice
from app.tables.binding import bind, class_codes, raw_rows
from app.tables.dataset import Dataset
from app.training.encoding import EncodedTable

_LEAK_SAMPLE, _LEAK_MIN_ROWS = 5000, 20
Hashes = NDArray[np.uint64]


def is_among(hashes: Hashes, ordered: Hashes) -> Flags:
    return np.asarray(ordered[np.searchsorted(ordered, hashes).clip(max=len(ordered) - 1)] == hashes)


def split_notices(classes: list[str], test_codes: Ints, repeats: Flags, test_size: float) -> list[Notice]:
    notices = []
    unscored = [classes[c] for c in np.flatnonzero(np.bincount(test_codes, minlength=len(classes)) == 0)]
    if test_size and unscored:
        message = f"Too small to be scored: {quoted(unscored)}. Every row of such a class was used for training."
        notices.append(Notice(code="class_too_small", message=message))
    if count := int(repeats.sum()):
        message = (
            f"{count:,} of the {counted(len(repeats), 'held-out row')} ({count / len(repeats):.1%}) repeat a "
            "training row, which can flatter the score."
        )
        notices.append(Notice(code="duplicate_rows", message=message))
    return notices


def leak_notices(encoded: EncodedTable, rows: Ints, codes: Ints) -> list[Notice]:
    """Name each column by which alone, neighbouring rows nearly always share their class."""
    if len(rows) < _LEAK_MIN_ROWS or len(encoded.encoder.features) == 1:
        return []
    # Shuffled, so that rows with equal values are not neighbours merely by file order.
    chosen = np.random.default_rng(0).permutation(len(rows))[:_LEAK_SAMPLE]
    rows, codes = rows[chosen], codes[chosen]
    n_classes = len(np.unique(codes))
    by_chance = 1 - float(((np.bincount(codes) / len(codes)) ** 2).sum())
    telling = []
    for place, name in enumerate(encoded.encoder.names):
        ordered = codes[np.argsort(encoded.raw_column(place, rows), kind="stable")]
        changes = np.count_nonzero(ordered[1:] != ordered[:-1]) - (n_classes - 1)
        if changes < 0.06 * by_chance * (len(codes) - n_classes):
            telling.append(name)
    message = (
        f"One column alone nearly gives the label away: {quoted(telling)}. "
        "If it is not known before the label is, leave it out with `ignore`."
    )
    return [Notice(code="possible_leak", message=message)] if telling else []


def compare(
    data: Dataset, rows: Ints, new_is_right: Flags, rival: Model, rival_version: int, rival_rows: Hashes
) -> Comparison:
    """Score the active version on those of `rows` that it did not train on either."""

    def undecided(why: str) -> Comparison:
        detail = f"Could not compare with version {rival_version}, which stays active: {why}"
        return Comparison(promoted=False, active_version=rival_version, detail=detail)

    if not len(rows):
        return undecided("no held-out row differs from the new version's training rows.")
    codes, unknown = class_codes(rival, data.labels.classes)
    if len(unknown) == len(data.labels.classes):
        return undecided("the two versions have no class in common.")
    try:
        raw, _ = raw_rows(rival, data.table, bind(rival, data.table.layout).features, rows)
    except BadData as error:
        return undecided(error.detail)
    fresh = ~is_among(fingerprints(raw), rival_rows)
    if not fresh.any():
        return undecided("it trained on every row that the new version held out.")
    winners, _ = rival.classify(raw[fresh])
    old, new = float(np.mean(winners == codes[data.labels.codes[rows[fresh]]])), float(new_is_right[fresh].mean())
    verdict = "The new version is better." if new > old else f"Version {rival_version} stays active."
    return Comparison(
        promoted=new > old,
        active_version=rival_version,
        rows=int(fresh.sum()),
        new_accuracy=new,
        active_accuracy=old,
        detail=f"On {counted(int(fresh.sum()), 'row')} that neither trained on, the new version scored "
        f"{new:.1%} and version {rival_version} scored {old:.1%}. {verdict}",
    )
