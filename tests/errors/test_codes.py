"""The codes that no test of a feature meets. `provoked.py` checks that none is left out."""

import io
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import svm_service
from svm_service import SVM
from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors, LocalErrors
from svm_service.model.inspection import project
from svm_service.model.threshold import with_threshold
from svm_service.schemas.options import Goal
from svm_service.scoring.any_model import read_untrusted
from tests.errors.provoked import PROVOKED
from tests.model.test_untrusted import arrays_of
from tests.samples import tickets
from tests.service import (
    COMMAND,
    ENDLESS,
    FLOWER,
    IRIS,
    ROOT,
    as_csv,
    check_names_its_options,
    clean_environment,
    free_port,
    noise,
    problem,
    sql,
    until,
)
from tests.tables.test_formats import zipped
from tests.tabular import accuracy, fit, predict, scored_bytes

SOURCE = "".join(path.read_text() for path in ROOT.glob("app/**/*.py") if path.parent.name != "errors")
FOUR = "x,y / 1,a / 2,a / 8,b / 9,b"
QUANTITY = "x,y / " + " / ".join(f"{k % 7},{k}.5" for k in range(30))


def test_no_code_is_spelled_outside_its_declaration():
    kinds = "|".join({code.kind.__name__ for code in [*Errors, *LocalErrors]})
    assert re.findall(rf"""\b(?:{kinds}|Notice)\(\s*(?:code=)?"\w+""", SOURCE) == []


def workbook():
    pd.DataFrame({"x": [1, 9], "y": ["a", "b"]}).to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


def imported(most_bytes, **manifest):
    arrays = arrays_of(fit(FOUR))
    changed = json.dumps(json.loads(arrays["manifest"].tobytes()) | manifest).encode()
    np.savez(file := io.BytesIO(), **arrays | {"manifest": np.frombuffer(changed, np.uint8)})
    return read_untrusted(file, most_bytes)


def threshold_without_scores():
    model = fit(FOUR)
    return with_threshold(replace(model, task=model.task.model_copy(update={"out_of_fold": None})), Goal(min_recall=1))


def unrelated_labels():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=400), "y": rng.choice(["a", "b"], 400)})


# code: what provokes it, its columns, and its options
ERRORS = {
    "no_out_of_fold_scores": (threshold_without_scores, [], {"threshold": None}),
    "line_too_long": (lambda: fit(b"x,y\n" + b"1" * 5_000_000), [], {}),
    "too_many_columns": (lambda: fit("a,b,y / 1,2,p / 3,4,q", {"max_columns": 2}), [], {}),
    "too_many_classes": (lambda: fit(f"{FOUR} / 5,c", {"max_classes": 2}, target="y"), ["y"], {"target": None}),
    "too_wide": (lambda: fit(IRIS, {"max_encoded_width": 3}), [], {"ignore": None, "max_levels": None}),
    "model_too_large": (lambda: imported(100), [], {}),
    "newer_format": (lambda: imported(10**6, format=99), [], {}),
    "output_too_large": (lambda: scored_bytes(fit(FOUR), f"x,z / 1,{'a' * 40_000}", output="xlsx"), [], {"keep": None}),
    "no_rows": (lambda: fit("x,y"), [], {}),
    "not_a_table": (lambda: fit("<html> / <body>"), [], {}),
    "not_one_table": (lambda: fit(zipped()), [], {}),
    "broken_zip": (lambda: fit(zipped(a="x,y\n1,a")[:-9]), [], {}),
    "broken_file": (lambda: fit(b"PAR1 and no more"), [], {}),
    "broken_row": (lambda: fit(f"{FOUR} / 1,2,3 / 4,a"), [], {"delimiter": None}),
    "unknown_sheet": (lambda: fit(workbook(), sheet="absent"), [], {"sheet": None}),
    "ambiguous_column": (
        lambda: predict(fit(IRIS), {"Sepal Length": 1, "sepal.length": 1}),
        ["Sepal Length", "sepal.length"],
        {},
    ),
    "not_a_date": (lambda: fit("d,y / p,a / q,a / r,b / s,b", dates="d"), ["d"], {}),
    "ambiguous_date": (lambda: fit("d,y / 01/02/2024,a / 03/04/2024,b", dates="d"), ["d"], {"date_order": None}),
    "bad_weight": (lambda: fit("x,n,y / 1,-1,a / 9,1,b", weight="n"), ["n"], {"weight": None}),
    "bad_time": (lambda: fit("x,t,y / 1,1,a / 2,,a / 8,3,b / 9,4,b", time="t"), ["t"], {"time": None}),
    "one_column": (lambda: fit("y / a / b"), [], {"delimiter": None}),
    "no_features": (lambda: fit("x,y / 1,a / 1,b"), ["x"], {"features": None}),
    "one_class": (lambda: fit("x,y / 1,a / 2,a"), ["y"], {"target": None, "task": "anomaly"}),
    "continuous_target": (
        lambda: fit(QUANTITY, task="classification", target="y"),
        ["y"],
        {"target": None, "task": "regression"},
    ),
    "unique_target": (lambda: fit(QUANTITY.replace(".5", "th one"), target="y"), ["y"], {"target": None}),
    "constant_target": (lambda: fit("x,y / 1,5 / 2,5", task="regression", target="y"), ["y"], {}),
    "no_labels": (lambda: accuracy(fit(FOUR), "x,y / 1, / 2,"), ["y"], {}),
    "cannot_split": (
        lambda: fit("x,g,y / 1,k,a / 2,k,a / 8,k,b / 9,k,b", group="g"),
        ["g"],
        {"test_size": None, "group": None},
    ),
    "too_many_folds": (lambda: fit(FOUR, folds=9), [], {"folds": None}),
    "goal_unreachable": (
        lambda: fit(unrelated_labels(), min_precision=1),
        [],
        {"min_precision": None, "kernel": "auto"},
    ),
    "overflow": (lambda: SVM(kernel="poly", degree=10, gamma=1).fit([[1e90], [-2e90]], [0, 1]), [], {}),
    "no_classes": (lambda: project(fit(QUANTITY, target="y"), None, None), [], {}),
}


@pytest.mark.parametrize("code", ERRORS)
def test_an_error_has_its_code_columns_and_options(code):
    provoke, columns, options = ERRORS[code]
    with pytest.raises(ServiceError) as caught:
        provoke()
    assert (caught.value.code, caught.value.columns, caught.value.options) == (code, columns, options)
    check_names_its_options(caught.value.detail, options)


def of_training(table, **options):
    return [notice.model_dump() for notice in fit(table, **options).facts.warnings]


COLOURS = "c,y / red,p / red,p / blue,q / blue,q / green,q"
WARNINGS = {
    "encoding_guessed": (lambda: of_training("größe,y\n1,ä\n9,ö".encode("utf-16")), [], {"encoding": None}),
    "decimal_guessed": (lambda: of_training("x;y / 1,5;a / 8,5;b"), [], {"decimal": None}),
    "header_guessed": (lambda: of_training("1,a / 2,a / 8,b / 9,b"), [], {"header": None}),
    "date_order_guessed": (
        lambda: of_training("d,y / 13/02/2024,a / 03/04/2024,b", dates="d"),
        ["d"],
        {"date_order": None},
    ),
    "repeated_name": (lambda: of_training("x,x,y / 1,2,a / 8,7,b"), ["x"], {}),
    "unit_read": (lambda: of_training("x,y / 1 kg,a / 2 kg,a / 8 kg,b"), ["x"], {}),
    "levels_pooled": (lambda: of_training(COLOURS, max_levels=2), ["c"], {"max_levels": None}),
    "unseen_category": (lambda: predict(fit(COLOURS), {"c": "pink"})["warnings"], ["c"], {}),
    "folds_after_tuning": (lambda: of_training(IRIS, tune=True, folds=2), [], {"folds": None}),
    "not_tuned": (lambda: of_training("x,y / 1,a / 9,b", tune=True), [], {"tune": None}),
    "column_dropped": (
        lambda: of_training(tickets().assign(ticket_id=range(150)), target="topic"),
        ["ticket_id"],
        {"features": None},
    ),
}


@pytest.mark.parametrize("code", WARNINGS)
def test_a_warning_has_its_code_columns_and_options(code):
    provoke, columns, options = WARNINGS[code]
    (notice,) = (notice for notice in provoke() if notice["code"] == code)
    assert (notice.get("columns", []), notice.get("options", {})) == (columns, options)


def test_a_failed_job_and_the_client_keep_the_fields(client, name):
    with pytest.raises(svm_service.JobFailed) as failed:
        client.train(b"x,y\n1,a\n2,a\n", model=name)
    with pytest.raises(svm_service.ApiError) as refused:
        client.predict({"sepal_length": 1, "sepal_width": 1, "petal_length": 1})
    assert (failed.value.columns, failed.value.options["task"]) == (["y"], "anomaly")
    assert (refused.value.code, refused.value.columns) == ("missing_column", ["petal_width"])


def test_errors_of_requests(server):
    problem(server.predict(FLOWER, id="x" * 300), 422, "invalid_id")
    problem(server.post("/models/default/feedback", json={"items": [{"id": 1, "label": []}]}), 422, "invalid_label")
    problem(server.delete("/models/absent", headers={"Origin": "https://other.example"}), 403, "cross_site")


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("invalid_tensor", {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP7"}]}),
        ("unknown_output", {"outputs": [{"name": "z"}]}),
    ],
)
def test_errors_of_tensors_have_their_code_in_the_log(server, name, code, change):
    body = {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [1, 2, 3, 4]}]} | change
    assert server.post("/v2/models/default/infer", json=body, headers={"X-Request-ID": name}).status_code == 400
    assert until(lambda: [event["code"] for event in server.events() if event.get("request_id") == name]) == [code]


def test_errors_of_a_server_that_lacks_something(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(onnx=None, onnxruntime=None)")
    server = start("--no-worker", api_key="key", PYTHONPATH=tmp_path)
    problem(server.get("/models"), 401, "unauthorized")
    server.http.headers["Authorization"] = "Bearer key"
    lost = server.submit(IRIS).json()["id"]
    (server.folder / "uploads" / lost).unlink()
    start("worker", PYTHONPATH=tmp_path)
    assert server.job(lost, wait=120)["error"]["code"] == "upload_missing"
    problem(server.submit(as_csv(tickets()), wait=120, embed=True), 409, "embed_not_installed")
    server.train(IRIS)
    problem(server.get("/models/default/export"), 409, "onnx_not_installed")
    sql(server, "UPDATE versions SET summary = '{}'")
    problem(server.get("/models/default/versions"), 500, "internal_error")

    def backup(folder, **settings):
        return failure_of("backup", folder, **{"data_dir": server.folder} | settings)

    assert backup(server.folder) == "not_empty"
    assert backup(tmp_path / "copy", data_dir=tmp_path / "nothing") == "no_data"
    assert backup(tmp_path / "copy", database_url="postgresql://127.0.0.1/svm") == "not_sqlite"
    next((server.folder / "models").iterdir()).unlink()
    assert backup(tmp_path / "copy") == "files_missing"


def failure_of(*arguments, **settings):
    """The code with which a command fails."""
    run = subprocess.run([COMMAND, *arguments], env=clean_environment(**settings), capture_output=True, text=True)
    PROVOKED.add(code := re.fullmatch(r"Error: .* \[(\w+)\]\n", run.stderr)[1])
    return code


def test_errors_of_the_command_line(server, tmp_path):
    assert failure_of("models", "--url", f"http://127.0.0.1:{free_port()}") == "unreachable"
    assert failure_of("models", "--url", "http://127.0.0.1:port") == "invalid_url"
    assert failure_of("serve", max_columns="many") == "invalid_setting"
    with closing(sqlite3.connect(tmp_path / "svm.sqlite")) as database:
        database.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('a1')")
    assert failure_of("worker", data_dir=tmp_path) == "database_unusable"
    with svm_service.Client(f"{server.url}/v2") as client, pytest.raises(svm_service.ApiError) as caught:
        client.models()
    assert caught.value.code == "unexpected_reply"


def test_waiting_for_a_cancelled_job_fails(client, name):
    job = client.train(noise(), model=name, wait=False, **ENDLESS)
    client.cancel(job.id)
    with pytest.raises(svm_service.JobFailed) as caught:
        client.wait(job.id)
    assert caught.value.code == "cancelled"
