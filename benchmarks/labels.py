"""Sure answers, several labels a row, wrong labels, and what to label next."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from benchmarks.measure import duration, heading, race, row, spread, times, warm_up
from benchmarks.peers import text_pipeline
from svm_service.limits import MB
from svm_service.model.threshold import with_threshold
from svm_service.schemas.options import Goal
from tests import datasets, tabular
from tests.tabular import accuracy, answers, fit

PRECISION = 0.97


def text_table(name):
    return pd.read_csv(datasets.path(f"text/{name}")).set_axis(["text", "y"], axis=1)


def sure():
    heading("Data", "Seeds with 97% right", "Right", "Answered", "Points under hindsight")
    cases = {
        "banking77": (text_table("banking77.train.csv"), {"text": "text"}),
        "CLINC150": (text_table("clinc150.train.csv.gz"), {"text": "text"}),
        "letter": (datasets.frame("letter"), {}),
        "letter, `rbf`": (datasets.frame("letter"), {"kernel": "rbf"}),
    }
    for name, (table, options) in cases.items():
        runs = []
        for seed in range(10):
            model = fit(table, target="y", sure_precision=PRECISION, seed=seed, **options)
            confidences, is_right = model.task.sureness.held_out.T
            precisions = np.cumsum(is_right[np.argsort(-confidences)]) / np.arange(1, len(is_right) + 1)
            hindsight = (np.flatnonzero(precisions >= PRECISION)[-1] + 1) / len(is_right)
            report = model.held_out
            runs.append((report.sure_accuracy, report.sure_share, 100 * (hindsight - report.sure_share)))
        right, answered, behind = np.transpose(runs)
        row(
            name,
            f"{sum(right >= PRECISION)} of 10",
            spread(right, ".1%"),
            spread(answered, ".1%"),
            spread(behind, ".1f"),
        )


def off_topic():
    heading("Request", "`test` answered", "Right", "`off-topic` not sure")
    train, test, others = (text_table(f"clinc150.{part}.csv.gz") for part in ("train", "test", "off-topic"))
    for name, options in {"Plain": {"text": "text"}, "`auto=true`": {"auto": True}}.items():
        model = fit(train, target="y", sure_precision=PRECISION, **options)
        point = min(accuracy(model, test)["sure_curve"], key=lambda point: abs(point["sure_share"] - 0.9))
        model = with_threshold(model, Goal(sure_precision=point["sure_precision"]))
        report = accuracy(model, test)
        turned_away = 1 - np.mean(answers(model, others[["text"]], "sure"))
        row(name, f"{report['sure_share']:.1%}", f"{report['sure_accuracy']:.1%}", f"{turned_away:.1%}")


def emotions():
    warm_up()
    heading("GoEmotions", "Micro F1", "Macro F1", "Time", "Speed-up")
    train, dev, test = (text_table(f"goemotions.{part}.csv.gz") for part in ("train", "dev", "test"))
    train = pd.concat([train, dev])
    peer = text_pipeline()
    peer.steps[-1] = ("svm", OneVsRestClassifier(LinearSVC(C=0.05, class_weight="balanced")))
    seconds, fits = race(
        3, 100,
        ours=partial(fit, train, target="y", auto=True),
        peer=partial(peer.fit, train["text"], train["y"].str.get_dummies(";")),
    )  # fmt: skip
    report = accuracy(fits["ours"], test)
    ours = (f"{report[name]:.3f}" for name in ("micro_f1", "macro_f1"))
    row("`auto=true`", *ours, duration(seconds["ours"]), times(seconds["peer"] / seconds["ours"]))
    truth, given = test["y"].str.get_dummies(";"), peer.predict(test["text"])
    theirs = (f"{f1_score(truth, given, average=average):.3f}" for average in ("micro", "macro"))
    row("scikit-learn", *theirs, duration(seconds["peer"]), "")


def many_labels():
    """Memory is the most that Python and NumPy held, in a run of its own."""
    warm_up()
    heading("Labels", "Time", "Memory")
    for count in (20, 200):
        rng = np.random.default_rng(0)
        X = rng.standard_normal((10_000, 20))
        has_label = X @ rng.standard_normal((20, count)) + rng.standard_normal((10_000, count)) > 6
        table = (
            pd.DataFrame(X)
            .add_prefix("v")
            .assign(y=[";".join(f"t{k}" for k in np.flatnonzero(own)) for own in has_label])
        )
        job = partial(fit, table.to_csv(index=False).encode(), target="y", task="multilabel")
        seconds, _ = race(3, 30, job=job)
        tracemalloc.start()
        job()
        row(count, duration(seconds["job"]), f"{tracemalloc.get_traced_memory()[1] / MB:.0f} MB")
        tracemalloc.stop()


def wrong_labels():
    heading("Data", "Plain", "`auto=true`")
    cases = {
        "banking77": (text_table("banking77.train.csv"), {"text": "text"}),
        "pendigits": (datasets.frame("pendigits"), {}),
    }
    for name, (table, plain) in cases.items():
        shares = ([changed_found(table, seed, options) for seed in range(3)] for options in (plain, {"auto": True}))
        row(name, *(spread(own, ".0%") for own in shares))


def changed_found(table, seed, options):
    rng = np.random.default_rng(seed)
    classes, codes = np.unique(table["y"], return_inverse=True)
    changed = rng.choice(len(table), len(table) // 50, replace=False)
    codes[changed] = (codes[changed] + rng.integers(1, len(classes), len(changed))) % len(classes)
    model = fit(table.assign(y=classes[codes]), target="y", seed=seed, **options)
    return np.isin(changed, model.task.suspects.rows[: 2 * len(changed)]).mean()


def picks():
    heading("Picks", "Accuracy on the test file")
    table, test = (text_table(f"banking77.{part}.csv") for part in ("train", "test"))
    for name, is_random in {"`review`": False, "At random": True}.items():
        found = [accuracy(after_five_rounds(table, seed, is_random), test)["accuracy"] for seed in range(5)]
        row(name, f"{np.mean(found):.1%} ({min(found):.1%} to {max(found):.1%})")


def after_five_rounds(table, seed, is_random):
    table = table.sample(frac=1, random_state=seed)
    labelled = table.groupby("y").head(3)
    train = partial(fit, target="y", text="text", test_size=0, calibrate=False)
    for _ in range(5):
        rest = table.drop(index=labelled.index)
        places = range(200)
        if not is_random:
            found = tabular.picks(train(labelled), rest[["text"]], 200)
            places = [item.row - 1 for item in found.items]
        labelled = pd.concat([labelled, rest.iloc[places]])
    return train(labelled)
