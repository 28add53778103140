"""Public files, sent unedited."""

import json

import pytest

from tests import datasets
from tests.service import FLOWER

# file: label, classes, features, rows, and the balanced accuracy of scikit-learn's linear SVC when fitted to all rows
FILES = {
    "iris/iris.data": ("x5", 3, 4, 150, 0.967),
    "iris/iris_bom_semicolon.csv": ("Species", 3, 4, 150, 0.967),
    "iris/kaggle_Iris.csv": ("Species", 3, 4, 150, 0.967),
    "iris/pandas_sklearn_iris.csv": ("targets", 3, 4, 150, 0.967),
    "iris/r_write_csv_iris.csv": ("Species", 3, 4, 150, 0.967),
    "tables/Telco-Customer-Churn.csv": ("Churn", 2, 19, 7043, 0.716),
    "tables/adult.test": ("x15", 2, 14, 16281, 0.76),
    "tables/agaricus-lepiota.data": ("x1", 2, 21, 8124, 1.0),
    "tables/bank.csv": ("y", 2, 16, 4521, 0.574),
    "tables/breast-cancer-wisconsin.data": ("x11", 2, 9, 699, 0.969),
    "tables/ecoli.data": ("x9", 8, 7, 336, 0.723),
    "tables/kaggle_breast_cancer_data.csv": ("diagnosis", 2, 30, 569, 0.985),
    "tables/magic04.data": ("x11", 2, 10, 19020, 0.748),
    "tables/penguins.csv": ("species", 3, 7, 344, 1.0),
    "tables/seeds_dataset.txt": ("x8", 3, 7, 210, 0.952),
    "tables/spambase.data": ("x58", 2, 57, 4601, 0.927),
    "tables/wine.data": ("x1", 3, 13, 178, 1.0),
}


@pytest.mark.parametrize("file", FILES)
def test_it_trains_with_no_options(server, name, file):
    label, classes, features, rows, peer = FILES[file]
    table = datasets.path(file).read_bytes()
    server.train(table, model=name)
    model = server.get(f"/models/{name}").json()
    assert (model["target"], len(model["features"])) == (label, features)
    assert (len(model["classes"]), sum(model["rows"].values())) == (classes, rows)
    assert model["solver"]["converged"]
    report = server.post("/accuracy", params={"model": name}, files={"file": table}).json()
    assert report["total"] + report.get("training_rows", 0) * (not report.get("is_training_score")) == rows
    assert len(server.post("/predict", params={"model": name}, files={"file": table}).text.splitlines()) == rows + 1
    server.train(table, model=name, refit=True)  # the peer's figure is a training score
    report = server.post("/accuracy", params={"model": name}, files={"file": table}).json()
    assert report["balanced_accuracy"] > peer - 0.02
    if file.startswith("iris"):
        assert server.predict(FLOWER, model=name).json()["label"] == model["classes"][0]


@pytest.mark.parametrize(
    ("train", "test", "options", "expected"),
    [
        ("svmguide1.csv", "svmguide1.test.csv", {}, 0.95725),
        ("pendigits.tra", "pendigits.tes", {}, 0.95655),
        ("letter-recognition.data", None, {}, 0.83975),
        ("shuttle.trn", "shuttle.tst", {}, 0.97979),
        ("adult.data", "adult.test", {"numeric": "x1,x5,x11,x12,x13"}, 0.85277),
        ("svmguide1.csv", "svmguide1.test.csv", {"kernel": "rbf"}, 0.96800),
        ("svmguide1.csv", "svmguide1.test.csv", {"kernel": "auto"}, 0.96800),
        ("pendigits.tra", "pendigits.tes", {"kernel": "auto"}, 0.98142),
    ],
)
def test_published_accuracy(server, name, train, test, options, expected):
    table = datasets.path(f"tables/{train}").read_bytes()
    if test:
        held_out = datasets.path(f"tables/{test}").read_bytes().replace(b"K.", b"K")
    else:
        lines = table.splitlines(keepends=True)
        table, held_out = b"".join(lines[:16000]), b"".join(lines[16000:])
    server.train(table, model=name, test_size=0, **options)
    report = server.post("/accuracy", params={"model": name}, files={"file": held_out}).json()
    assert report["accuracy"] == pytest.approx(expected, abs=0.005 if options.get("kernel") == "auto" else 0.003)


@pytest.mark.parametrize(("file", "optimum"), [("a9a", 11433.39), ("w8a", 1486.82)])
def test_a_raw_libsvm_upload_reaches_the_known_optimum(server, name, file, optimum):
    server.train(
        datasets.path(f"sparse/{file}").read_bytes(),
        model=name,
        scale="none",
        class_weight="none",
        test_size=0,
        calibrate=False,
    )
    assert server.get(f"/models/{name}").json()["solver"]["objective"] == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(
    ("file", "rows", "least"),
    [("text/sms.tsv", 5574, 0.97), ("formats/credit-g.arff", 1000, 0.68), ("tables/titanic.csv", 891, 0.72)],
)
def test_every_row_is_read_and_scored(server, name, file, rows, least):
    table = datasets.path(file).read_bytes()
    job = server.train(table, model=name)
    assert job["accuracy"] > least
    counts = server.post("/predict", params={"model": name}, files={"file": table}).headers["X-Rows"]
    assert json.loads(counts).items() >= {"total": rows, "failed": 0}.items()
