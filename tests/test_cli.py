import json
import subprocess
import sys

import pytest

from svm_service.schemas.options import TrainOptions
from tests.service import COMMAND, IRIS, ROOT, clean_environment, free_port

IRIS_PATH = str(ROOT / "data/iris.csv")


@pytest.fixture
def run(server):
    def run(*arguments, code=0, given=None, **settings):
        environment = clean_environment(**{"url": server.url} | settings)
        done = subprocess.run(
            [COMMAND, *arguments], env=environment, input=given, capture_output=True, text=True, timeout=140
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


def test_train_score_and_roll_back(run, name):
    trained = run("train", IRIS_PATH, "--model", name)
    assert "Held-out accuracy: 100.0%" in trained.stdout
    assert not trained.stderr
    leaky = "x,copy,label\n" + "".join(f"{row % 7},{row % 2},{'pq'[row % 2]}\n" for row in range(60))
    assert "Warning: One column" in run("train", "-", "--model", f"{name}-leaky", given=leaky).stderr
    flags = ["--kernel", "rbf", "--C", "10", "--test-size", "0.5", "--no-calibrate"]
    job = json.loads(run("train", "-", "--model", name, *flags, "--json", given=IRIS.decode()).stdout)
    assert "50 of 50 rows right" in run("accuracy", "--model", name).stdout
    assert json.loads(run("accuracy", IRIS_PATH, "--model", name, "--json").stdout)["total"] == 50
    assert json.loads(run("models", name, "--json").stdout)["items"][1]["C"] == 10
    run("promote", name, "1")
    assert "1 (active)" in run("models", name).stdout
    assert name in run("models").stdout
    assert job["id"] in run("jobs").stdout
    assert "already succeeded" in run("cancel", job["id"], code=1).stderr


def test_it_trains_to_a_file_and_scores_from_one_with_no_service(run, tmp_path):
    saved, nowhere = str(tmp_path / "iris.model"), {"url": f"http://127.0.0.1:{free_port()}"}
    assert "Held-out accuracy: 100.0%" in run("train", "-", "--save", saved, given=IRIS.decode(), **nowhere).stdout
    assert "20 of 20 rows right" in run("accuracy", "--load", saved, **nowhere).stdout
    assert json.loads(run("accuracy", IRIS_PATH, "--load", saved, "--json", **nowhere).stdout)["training_rows"] == 80
    kept = run("predict", IRIS_PATH, "--load", saved, "--keep", "species", "--keep", "sepal_width", **nowhere).stdout
    assert {"species", "sepal_width"} == {*kept.partition("\n")[0].split(",")[:2]}
    assert run("predict", IRIS_PATH, "--load", saved, **nowhere).stdout == run("predict", IRIS_PATH).stdout
    assert "is for a service" in run("predict", IRIS_PATH, "--load", saved, "--version", "2", code=2).stderr
    assert "names the table itself" in run("train", saved, "--save", saved, code=2).stderr
    assert "invalid_model_file" in run("accuracy", "--load", IRIS_PATH, code=1).stderr


def test_predictions_go_to_standard_output(run):
    lines = run("predict", IRIS_PATH).stdout.splitlines()
    assert (len(lines), lines[1].split(",")[5]) == (101, "setosa")
    table = "5,1;3,5;1,4;0,2\n7,0;3,2;4,7;1,4\n5,1;3,5;wide;0,2\n"
    partial = run("predict", "-", "--json", "--probabilities", given=table, code=4)
    good, _, bad = json.loads(partial.stdout)["predictions"]
    assert good["score"] == pytest.approx(float(lines[1].split(",")[6]))
    assert good["probabilities"]["setosa"] > 0.5
    assert "Line 3" in bad["error"]


def test_failures_are_one_line_and_an_exit_code(run):
    assert "svm-service serve" in run("models", url=f"http://127.0.0.1:{free_port()}", code=3).stderr
    assert "[invalid_option]" in run("train", IRIS_PATH, "--kernel", "round", code=1).stderr
    assert "[one_class]" in run("train", "-", given="x,y\n1,a\n2,a\n", code=1).stderr
    assert "does not exist" in run("train", "absent.csv", code=2).stderr
    assert "SVM_MAX_UPLOAD_MB" in run("serve", max_upload_mb="lots", code=1).stderr


def test_names_are_not_markup_or_terminal_codes(run, name):
    run("train", "-", "--model", name, given="x,y\n" + "1,[/b]\n2,[/b]\n8,\x1b[2J\n9,\x1b[2J\n" * 3)
    output = run("accuracy", "--model", name).stdout
    assert "[/b]" in output
    assert "\x1b" not in output


def test_help_has_every_option_and_loads_nothing_heavy(run):
    text = run("train", "--help").stdout
    assert [name for name in TrainOptions.model_fields if f"--{name.replace('_', '-')} " not in text] == []
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, svm_service.cli; print(*sys.modules)"], text=True
    ).split()
    assert not {"numpy", "pandas", "fastapi", "sqlalchemy", "httpx"} & set(loaded)


def test_move_watch_and_delete(run, name, tmp_path):
    path = str(tmp_path / "iris.model")
    run("export", "default", path)
    assert "version 1" in run("import", name, path).stdout
    table = "".join(f"{k or 'id'},{line}\n" for k, line in enumerate(IRIS.decode().splitlines()))
    run("predict", "-", "--model", name, "--id-column", "id", given=table)
    assert "No feedback yet" in run("feedback", name).stdout
    assert run("feedback", name, "-", given=table).stdout == "100 matched, 0 unknown.\n"
    assert run("feedback", name).stdout.split()[-2:] == ["1", "100"]
    assert "100 of 100 rows right" in run("accuracy", "--model", name, "--on", "feedback").stdout
    assert "Nothing has moved" in run("drift", name).stdout
    assert json.loads(run("drift", name, IRIS_PATH, "--json").stdout)["rows"] == 100
    assert "from a probability of 0.3" in run("threshold", name, "--threshold", "0.3").stdout
    run("delete", name, "--version", "1")
    run("delete", name)
    assert name not in run("models").stdout


def test_sure_answers_and_reviews(run, server, name):
    server.train(IRIS.replace(b"setosa", b"versicolor", 1), model=name)
    assert "is sure where 80%" in run("threshold", name, "--sure-precision", "0.8").stdout
    rows = json.loads(run("predict", IRIS_PATH, "--model", name, "--top", "2", "--json").stdout)["predictions"]
    assert (rows[1]["sure"], rows[1]["top"]) == (True, [{"label": "setosa"}, {"label": "versicolor"}])
    assert run("review", name).stdout.splitlines()[3].split()[:5] == ["1", "Line", "2", "versicolor", "setosa"]
    assert len(run("review", name, IRIS_PATH, "--limit", "3").stdout.split()) == 3


def test_the_commands_of_a_shared_service(run, start, tmp_path):
    admin = {"url": start(api_key="root").url, "api_key": "root"}
    key = run("keys", "create", "cron", "--role", "write", "--models", "a*,b", **admin).stdout.strip()
    assert "a*, b" in run("keys", **admin).stdout
    cron = admin | {"api_key": key}
    train = ["train", IRIS_PATH, "--model", "b", "--activate", "if_safe", "--check", "--by", "species"]
    run(*train, **cron)
    assert "stays active" in run(*train, code=5, **cron).stderr
    assert "95% interval" in run("accuracy", "--model", "b", **cron).stdout.partition("worse")[0].splitlines()[-1]
    run("alias", "b", "shadow", "2", "--note", "on trial", **cron)
    assert "2 (shadow)" in run("models", "b", **cron).stdout
    run("predict", IRIS_PATH, "--model", "b", **cron)
    assert "100.0% of 100 live rows" in run("shadow", "b", **cron).stdout
    run("drift", "b", "--check", **cron)
    run("drift", "b", "-", "--check", code=5, given=IRIS.decode().replace(".", ""), **cron)
    assert "probability of" in run("effects", "b", "petal_width", "--version", "shadow", **cron).stdout
    run("card", "b", tmp_path / "card.html", **cron)
    assert "on trial" in (tmp_path / "card.html").read_text()
    run("promote", "b", "shadow", **cron)
    run("alias", "b", "shadow", "--remove", **cron)
    assert "in place of version 1" in run("history", "b", **cron).stdout
    run("keys", "revoke", "cron", **admin)
    assert "[unauthorized]" in run("models", code=1, **cron).stderr
