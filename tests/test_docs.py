"""The manual's examples run, and nothing public goes undocumented."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

from svm_service.cli import cli
from svm_service.client import Client
from svm_service.main import create_app
from svm_service.schemas.options import PredictOptions
from svm_service.server.api.inputs import AccuracyOptions, TrainRequest
from svm_service.server.settings import Settings
from tests.errors.page import PAGE
from tests.samples import skewed
from tests.service import COMMAND, ROOT, clean_environment, mixed_table

PAGES = {path.name: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def missing(page, names):
    return [name for name in names if not re.search(rf"`{re.escape(name)}[`= ]", PAGES[page])]


def test_the_readmes_curl_lines_give_the_replies_shown(start):
    server = start("--demo")
    steps = re.findall(r"(curl .*?)\n# (\{.*?), \.\.\.\}", examples("README.md", "sh")[1], re.DOTALL)
    assert len(steps) == 3
    for command, shown in steps:
        reply = subprocess.check_output(command.replace("http://127.0.0.1:8000", server.url), shell=True, cwd=ROOT)
        assert json.loads(reply).items() >= json.loads(shown + "}").items()


@pytest.mark.parametrize(("page", "language"), [("clients.md", "sh"), ("python.md", "python")])
def test_the_other_examples_run(server, tmp_path, page, language):
    for folder in ("data", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    environment = clean_environment(url=server.url, PATH=f"{Path(COMMAND).parent}:{os.environ['PATH']}")
    program = ["sh", "-e"] if language == "sh" else [sys.executable]
    code = "\n".join(examples(page, language))
    assert code
    subprocess.run([*program, "-c", code], check=True, cwd=tmp_path, env=environment)


def test_the_guide_runs(start, tmp_path):
    (parts := tmp_path / "source/sales/2026").mkdir(parents=True)
    server = start(api_key="root", source_url=tmp_path / "source")
    rng = np.random.default_rng(0)
    frame = mixed_table(600)
    left = np.where(abs(frame["size"] - 10) + rng.normal(0, 0.5, 600) > 3, "yes", "no")
    for part in range(2):
        frame[part:300:2].rename(columns={"label": "bought"}).to_parquet(parts / f"{part}.parquet", index=False)
    frame.drop(columns="label").assign(customer=frame.index // 3, left=left).to_csv(tmp_path / "churn.csv", index=False)
    said = {"billing": "I was charged twice for order", "access": "cannot sign in since day"}
    tickets = [(f"{text} {k}", team) for k in range(40) for team, text in said.items()]
    pd.DataFrame(tickets, columns=["message", "team"]).to_csv(tmp_path / "tickets.csv", index=False)
    pd.DataFrame({"message": ["charged since sign in", "twice a day"]}).to_csv(tmp_path / "inbox.csv", index=False)
    houses = pd.DataFrame(
        {"area": 9 * frame["size"], "town": frame["shop"], "sold": pd.date_range("2020", periods=600)}
    )
    houses.assign(price=3000 * houses["area"] + rng.normal(0, 9000, 600)).to_excel(
        tmp_path / "houses.xlsx", index=False
    )
    frame[["size", "weight"]].to_csv(tmp_path / "readings.csv", index=False)
    skewed("costs", 400)[0].rename(columns={"y": "cost"}).to_csv(tmp_path / "claims.csv", index=False)
    environment = clean_environment(url=server.url, api_key="root", PATH=f"{Path(COMMAND).parent}:{os.environ['PATH']}")
    script = "\n".join(examples("guide.md", "sh"))
    printed = subprocess.check_output(["sh", "-e", "-c", script], cwd=tmp_path, env=environment, text=True)
    server.http.headers["Authorization"] = "Bearer root"
    plain, auto = (server.get("/accuracy", params={"model": name, "version": 1}).json() for name in ("plain", "churn"))
    assert plain["roc_auc"] < 0.7 < auto["roc_auc"]
    assert auto["per_class"]["yes"]["recall"] > 0.5
    assert server.get("/models/sales/versions").json()["total"] == 2
    assert '"label":"billing"' in printed
    assert '"metric":"pinball"' in printed
    assert '"sure":false' in printed
    assert "1 of 1 rows right" in printed
    low, high = json.loads(re.search(r'"value":[\d.]+,"interval":(\[.*?\])', printed)[1])
    assert low < 3000 * 85 < high
    assert pd.read_excel(tmp_path / "priced.xlsx", engine="openpyxl")["predicted_value"].notna().all()
    assert 2 <= (pd.read_csv(tmp_path / "flagged.csv")["predicted_label"] == "anomaly").sum() <= 15


def test_every_route_and_option_is_documented():
    routes = {
        f"{method.upper()} {path}" for path, methods in create_app().openapi()["paths"].items() for method in methods
    }
    assert missing("api.md", routes) == []
    assert set(re.findall(r"`((?:GET|POST|PUT|DELETE) /\S*)`", PAGES["api.md"])) <= routes
    assert (
        missing("api.md", TrainRequest.model_fields | PredictOptions.model_fields | AccuracyOptions.model_fields) == []
    )


def test_every_setting_is_documented_with_its_default():
    assert set(re.findall(r"SVM_(\w+)", PAGES["operations.md"])) == {name.upper() for name in Settings.model_fields}
    numbers = {name: field.default for name, field in Settings.model_fields.items() if type(field.default) is int}
    assert [
        name for name, value in numbers.items() if f"`SVM_{name.upper()}` | {value} |" not in PAGES["operations.md"]
    ] == []


def test_every_command_and_method_is_documented():
    assert missing("clients.md", [f"svm-service {name}" for name in get_command(cli).commands]) == []
    methods = [name for name in vars(Client) if name[0] != "_" and name != "close"]
    assert [name for name in methods if not re.search(rf"`{name}[`(]|\.{name}\(", PAGES["python.md"])] == []


def test_the_list_of_codes_is_that_of_their_declarations():
    assert PAGES["codes.md"] == PAGE, "run scripts/list-codes"


def test_every_folder_says_its_subject_in_one_line():
    for path in ROOT.glob("app/**/__init__.py"):
        assert re.match(r'""".+\.("""|\n)', path.read_text()), path


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            path = (ROOT if (ROOT / name).exists() else ROOT / "docs") / (target or name)
            assert path.exists(), (name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_architecture_page_lists_every_part():
    package = ROOT / "app/svm_service"
    paths = [*package.iterdir(), *(package / "server").iterdir()]
    parts = {path.name + "/" * path.is_dir() for path in paths if path.name[0] != "_"} - {"py.typed"}
    assert parts == set(re.findall(r"\s(\w+(?:/|\.py))(?=\s\s)", examples("architecture.md", "")[0]))
