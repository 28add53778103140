"""`svm_service.train`, and the model that it gives."""

import io
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import svm_service
from svm_service import ServiceError, TrainingWarning
from tests.samples import RICH, TABLE, houses
from tests.service import FLOWER, ROOT, as_csv, clean_environment

pytestmark = pytest.mark.filterwarnings("ignore::svm_service.TrainingWarning")
KINDS = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}
IRIS_PATH = ROOT / "data/iris.csv"


@pytest.mark.parametrize("options", [{}, {"auto": True, "seed": 3}, {"kernel": "rbf", "ignore": ["said"]}], ids=str)
def test_a_job_and_train_give_the_same_model(client, name, options):
    client.train(RICH, model=name, target="label", **options)
    model = svm_service.train(RICH, "label", **options)
    assert model.predict(RICH, probabilities=True).equals(client.predict(RICH, model=name, probabilities=True))
    ours, theirs = model.describe(), client.describe(name)
    assert (ours.W, ours.b, ours.choices) == (theirs.W, theirs.b, theirs.choices)
    assert model.accuracy().model_dump(exclude={"model"}) == client.accuracy(model=name).model_dump(exclude={"model"})


def test_it_is_saved_loaded_and_imported(client, name, tmp_path):
    model = svm_service.train(IRIS_PATH)
    model.save(tmp_path / "iris.model")
    assert [path.name for path in tmp_path.iterdir()] == ["iris.model"]
    loaded = svm_service.load(tmp_path / "iris.model")
    assert loaded.accuracy().correct == 20
    assert loaded.accuracy(IRIS_PATH).training_rows == 80
    assert loaded.describe().source.file == "iris.csv"
    for source in (model, loaded, tmp_path / "iris.model"):
        client.import_model(name, source)
        assert client.predict(FLOWER, model=name).score == model.predict(FLOWER).score


def test_a_notebook_shows_the_card_with_names_as_text():
    model = svm_service.train(houses(200).rename(columns={"area": '"><script>a</script>'}), "price")
    page = model._repr_html_()
    assert page.startswith("<iframe sandbox")
    assert page.count("<") == 2
    assert "Certificate" in page
    assert "regression of 'price' from 160 rows, held-out rmse" in repr(model)
    assert model.effects("age").measure == "value"
    assert model.review().checked


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_comes_back_in_its_own_kind(client, name, kind):
    frame = RICH.assign(label=RICH["label"] == "A", day=pd.to_datetime(RICH["day"]))
    table = KINDS[kind](frame)
    model = svm_service.train(table, "label")
    client.train(table, model=name, target="label")
    expected = svm_service.train(frame, "label").predict(frame, probabilities=True, typed_labels=True)
    for predict in (model.predict, lambda *given, **asked: client.predict(*given, model=name, **asked)):
        scored = predict(table, probabilities=True, typed_labels=True)
        assert type(scored) is type(table)
        as_pandas = scored if kind == "pandas" else scored.to_pandas()
        assert list(as_pandas) == list(expected)
        assert as_pandas["predicted_label"].tolist() == expected["predicted_label"].tolist()
        assert as_pandas["predicted_score"].tolist() == expected["predicted_score"].tolist()
        assert predict(table, keep="size").shape == (len(frame), 5)
    assert model.accuracy(table).total == client.accuracy(table, model=name).total == 180


def test_a_lazy_frame_a_folder_and_parts_are_tables(tmp_path):
    TABLE.to_parquet(tmp_path / "hive", partition_cols=["label"])
    for table in (pl.from_pandas(TABLE).lazy(), tmp_path / "hive", [TABLE[:400], pl.from_pandas(TABLE[400:])]):
        rows = svm_service.train(table, "label").describe().rows
        assert rows.train + rows.test == len(TABLE)


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (TABLE, {"activate": "never"}, "is for a service"),
        (TABLE, {"kernal": "rbf"}, "`kernal`: there is no such option"),
        (TABLE, {"solver": "newton", "kernel": "rbf"}, "needs kernel=linear"),
        (np.ones((3, 2)), {}, "not a ndarray"),
        (TABLE[["size", "size", "label"]], {}, "Several columns are named 'size'"),
        (houses(60_000), {"kernel": "rbf", "C": 1e6, "time_limit": 0.05}, "took over 0.05 s"),
    ],
    ids=range(6),
)
def test_mistakes_are_named(table, options, words):
    with pytest.raises(ServiceError, match=words):
        svm_service.train(table, **options)


def test_warnings_point_at_the_callers_line():
    with pytest.warns(TrainingWarning, match="nearly gives the label away") as caught:
        svm_service.train(io.BytesIO(as_csv(TABLE.assign(copy=TABLE["label"]))), "label")
    assert {warning.filename for warning in caught} == {__file__}


def test_it_needs_no_server_database_or_scikit_learn(tmp_path):
    program = f"""
import sys, svm_service
assert not {{"numpy", "numba", "pydantic"}} & set(sys.modules)
assert svm_service.train({str(IRIS_PATH)!r}).accuracy().accuracy == 1
assert not {{"fastapi", "starlette", "sqlalchemy", "dbos", "sklearn", "httpx", "svm_service.server"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, capture_output=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == (b"", b"", [])


def test_the_estimators_say_what_to_install():
    program = "import sys; sys.modules['sklearn'] = None; from svm_service import *; from svm_service import SVM"
    assert b"SVM needs scikit-learn" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr


def test_the_first_fit_on_a_machine_says_that_it_compiles(tmp_path):
    program = f"import svm_service; svm_service.train({str(IRIS_PATH)!r})"
    environment = clean_environment(NUMBA_CACHE_DIR=str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", program], env=environment, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"Compiling the solvers")
        process.kill()


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_fit():
    program = """
import signal, threading, numpy as np, pandas as pd, svm_service
signal.signal(signal.SIGINT, signal.default_int_handler)
table = pd.DataFrame(np.random.default_rng(0).standard_normal((40_000, 9))).add_prefix("v")
try:
    svm_service.train(table, "v0", kernel="rbf", C=1e6, tolerance=1e-12, epsilon=0)
except KeyboardInterrupt:
    print("stopped")
"""
    screen, terminal = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=terminal) as process:
        try:
            os.close(terminal)
            shown = b""
            while b"fitting" not in shown:
                assert select.select([screen], [], [], 60)[0]
                shown += os.read(screen, 1000)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == b"stopped\n"  # the fit itself would take hours
        finally:
            with suppress(OSError):
                process.kill()
                os.close(screen)


def test_the_example_runs(server):
    printed = subprocess.check_output(
        [sys.executable, "examples/churn.py"], cwd=ROOT, env=clean_environment(url=server.url), text=True
    )
    assert "Served: yes" in printed
