"""Text and other wide data."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.svm import LinearSVC

from benchmarks.measure import duration, heading, race, row, times, warm_up
from benchmarks.peers import text_pipeline
from benchmarks.serving import our_service
from svm_service import SVM
from tests import datasets
from tests.service import as_csv
from tests.tabular import fit


def paragraphs():
    """6,000 rows to train on and 1,500 to test: a message of banking77 as the title, and eight others as the body."""
    tables = []
    for messages, count in zip(datasets.every_fifth("banking77"), (6000, 1500), strict=True):
        table = messages.sample(count, random_state=0, ignore_index=True)
        others = np.random.default_rng(0).choice(messages["v1"].to_numpy(), (count, 8))
        tables.append(table.assign(body=list(map(" ".join, others)), y=table["y"].str[:4]))
    return tables


def whole_texts(table):
    return table.drop(columns="y").agg(" ".join, axis=1)


def text():
    heading("Data", "Accuracy", "scikit-learn's", "Its fit", "Upload to served", "With `calibrate=false`")
    with our_service() as server:
        cases = {name: datasets.every_fifth(name) for name in ("sms", "banking77")}
        for name, (train, test) in (cases | {"paragraphs": paragraphs()}).items():
            job = partial(server.train, as_csv(train), model=name, test_size=0, target="y")
            peer = partial(text_pipeline().fit, whole_texts(train), train["y"])
            seconds, fits = race(3, 40, peer=peer, full=job, plain=partial(job, calibrate=False))
            report = server.post("/accuracy", params={"model": name}, files={"file": as_csv(test)}).json()
            ours = (f"{duration(seconds[k])}, {times(seconds['peer'] / seconds[k])}" for k in ("full", "plain"))
            theirs = fits["peer"].score(whole_texts(test), test["y"])
            row(name, f"{report['accuracy']:.4f}", f"{theirs:.4f}", duration(seconds["peer"]), *ours)


def two_texts():
    """Each message is cut into a title of three words and a body."""
    warm_up()
    heading("Title and body", "Accuracy", "With `auto=true`", "`LinearSVC`'s, on both joined", "Our job", "Speed-up")
    for name, step in (("banking77", 5), ("banking77", 1), ("sms", 1)):
        train, test = datasets.every_fifth(name)
        train = train[::step]
        tables = []
        for table in (train, test):
            words = table["v1"].str.split()
            tables.append(
                pd.DataFrame(
                    {"title": words.str[:3].str.join(" "), "body": words.str[3:].str.join(" "), "y": table["y"]}
                )
            )
        seconds, fits = race(
            ours=partial(fit, as_csv(tables[0]), test_file=as_csv(tables[1]), target="y"),
            theirs=partial(text_pipeline().fit, train["v1"], train["y"]),
        )
        best = fit(tables[0], test_file=tables[1], target="y", auto=True)
        accuracies = fits["ours"].held_out.accuracy, best.held_out.accuracy, fits["theirs"].score(test["v1"], test["y"])
        cells = duration(seconds["ours"]), times(seconds["theirs"] / seconds["ours"])
        row(f"{name}, {len(train):,} rows", *(f"{accuracy:.4f}" for accuracy in accuracies), *cells)


def embedding():
    train, test = datasets.every_fifth("banking77")
    heading("banking77", "Accuracy", "With `embed=true`")
    for name, rows in {"Ten rows of each class": train.groupby("y").head(10), "All rows": train}.items():
        models = (fit(rows, test_file=test, calibrate=False, embed=embed) for embed in (False, True))
        row(name, *(f"{model.held_out.accuracy:.4f}" for model in models))


def wide_rows(rows=100_000, columns=200_000, entries=50):
    """Rows of unit length, labelled by a noisy hyperplane."""
    rng = np.random.default_rng(0)
    places = rng.integers(columns, size=rows * entries, dtype=np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * entries
    X = sparse.csr_matrix((rng.standard_normal(len(places)) / entries**0.5, places, starts), (rows, columns))
    X.sum_duplicates()
    return X, np.where(X @ rng.standard_normal(columns) + 0.3 * rng.standard_normal(rows) > 0.2, 1, -1)


def categories(values, rows=20_000):
    rng = np.random.default_rng(0)
    codes = rng.integers(values, size=(rows, 10))
    signed_metric = rng.standard_normal((values, 10))[codes, np.arange(10)].sum(axis=1) + rng.standard_normal(rows)
    return as_csv(
        pd.DataFrame(codes).map("v{}".format).add_prefix("c").assign(label=np.where(signed_metric > 0, "p", "q"))
    )


def wide():
    warm_up()
    X, y = wide_rows()
    seconds, fits = race(ours=partial(SVM().fit, X, y), peer=partial(LinearSVC(loss="hinge").fit, X, y))
    heading("100,000 x 200,000, 50 entries a row", "Time", "Objective")
    for name, key in {"Ours": "ours", '`LinearSVC(loss="hinge")`': "peer"}.items():
        w = fits[key].coef_[0]
        row(
            name,
            duration(seconds[key]),
            f"{w @ w / 2 + np.maximum(0, 1 - y * (X @ w + fits[key].intercept_)).sum():.3f}",
        )
    print(f"\nSpeed-up: {times(seconds['peer'] / seconds['ours'])}.\n")
    seconds, _ = race(few=partial(fit, categories(20)), many=partial(fit, categories(200)))
    heading("20,000 rows of 10 categories", "20 values each", "200 values each", "Ratio")
    row("The whole job", duration(seconds["few"]), duration(seconds["many"]), times(seconds["many"] / seconds["few"]))
