"""What activate=if_safe promotes: broken tables, and versions that are truly better."""

from collections import Counter

import numpy as np
import pandas as pd

from benchmarks.measure import heading, row
from svm_service.limits import TableLimits
from svm_service.model.inspection import importance
from svm_service.schemas.options import SegmentOptions
from svm_service.scoring.accuracy import LabelledRows, with_target
from svm_service.scoring.binding import open_for
from svm_service.tasks.metrics import jackknife, joined
from tests import datasets
from tests.tabular import as_file, challenge, fit

TABLES = ("bank", "Telco", "magic04", "pendigits", "cal_housing")


def main_column(model, table):
    """The column of measurements that counts most."""
    names = (own.name for own in importance(model))
    return next(name for name in names if pd.api.types.is_numeric_dtype(table[name]) and table[name].nunique() > 20)


def inverted(y):
    if y.nunique() > 20:
        return y.min() + y.max() - y
    classes = sorted(y.unique())
    return y.map(dict(zip(classes, classes[::-1], strict=True)))


def broken():
    heading("Of 25 tries", "Promoted by `if_better`", "By `if_safe`", "With a reason")
    counts = {}
    for name in TABLES:
        for seed in range(5):
            table = datasets.frame(name).sample(4400, random_state=seed)
            history, new = table[:2200], table[2200:]
            active = fit(history, target="y", seed=seed)
            column = main_column(active, table)
            faults = {
                "The main column times 60": new.assign(**{column: 60 * new[column]}),
                "Inverted labels": new.assign(y=inverted(new["y"])),
            }
            faults |= {f"{fault}, after a sound history": pd.concat([history, own]) for fault, own in faults.items()}
            for fault, own in (faults | {"Cut to 120 rows": new[:120]}).items():
                better, safe = (
                    challenge(active, own, rule, target="y").comparison for rule in ("if_better", "if_safe")
                )
                counts.setdefault(fault, Counter()).update(
                    better=better.promoted + 0, safe=safe.promoted + 0, told=bool(safe.reasons) + 0
                )
    for fault, count in counts.items():
        row(fault, count["better"], count["safe"], count["told"])


def true_lead(new, old, rows, compared):
    """The new version's lead on many fresh rows, in standard errors of a comparison on so many rows."""

    def score(model):
        binding = with_target(open_for(model, as_file(rows), SegmentOptions(), TableLimits()), SegmentOptions())
        labelled = LabelledRows(binding)
        parts = [own for usable in labelled.read_all(labelled.batches()) for own in usable.results(model)]
        return jackknife(model.task, old.task.metric, joined(parts), None, None)

    lead, error = score(new).lead_over(score(old))
    return lead / (error * np.sqrt(len(rows) / compared) + 1e-12)


def drifted(rows, column, by, deviation):
    """A reading that creeps from row to row, up to `by` standard deviations."""
    return rows.assign(**{column: (rows[column] + by * deviation).round(4)})


def sound_retrainings(name, seed):
    """For each case: the active version, the new table, and later rows."""
    table = datasets.frame(name).sample(frac=1, random_state=seed)
    later, table = table[:2000], table[2000:]
    for rows in (100, 250, 600):
        yield "Four times the rows", fit(table[:rows], target="y", seed=seed), table[: 4 * rows], later
    history, new = table[:1200], table[1200:4200]
    active = fit(history, target="y", seed=seed)
    column = main_column(active, table)
    deviation = table[column].std()
    for by in (0.5, 1.0):
        crept = drifted(new, column, by * np.linspace(0.5, 1, len(new)), deviation)
        later_crept = drifted(later, column, by * 0.75, deviation)
        yield "The main column creeps", active, crept, later_crept
        yield "The same, after the history", active, pd.concat([history, crept]), later_crept
    yield "Nothing has changed", active, new[:1200], later


def sound():
    heading("Sound table", "Tries", "Taken for broken", "Promoted", "Truly better by two standard errors", "Of those")
    counts = {}
    for name in TABLES:
        for seed in range(24):
            for case, active, table, later in sound_retrainings(name, seed):
                trained = challenge(active, table, "if_safe", target="y", seed=seed)
                found = trained.comparison
                is_better = bool(found.rows and true_lead(trained.model, active, later, found.rows) >= 2)
                counts.setdefault(case, Counter()).update(
                    tries=1, held=bool(found.reasons) + 0, promoted=found.promoted + 0, better=is_better + 0,
                    both=is_better * found.promoted,
                )  # fmt: skip
    for case, count in counts.items():
        share = f"{count['both']} ({count['both'] / count['better']:.0%})" if count["better"] else ""
        row(case, count["tries"], count["held"], count["promoted"], count["better"], share)
