"""The manual's examples run, and nothing public goes undocumented."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from svm_service.cli import cli
from svm_service.client import Client
from svm_service.main import create_app
from svm_service.schemas.options import PredictOptions
from svm_service.server.api.inputs import AccuracyOptions, TrainRequest
from svm_service.server.settings import Settings
from tests.errors.page import PAGE
from tests.service import COMMAND, ROOT, clean_environment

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
    own = examples("README.md", "sh")[2].replace("http://127.0.0.1:8000", server.url)
    assert ",predicted_label," in subprocess.check_output(own, shell=True, cwd=ROOT, text=True)


@pytest.mark.parametrize(("page", "language"), [("clients.md", "sh"), ("python.md", "python"), ("README.md", "python")])
def test_the_other_examples_run(server, tmp_path, page, language):
    for folder in ("data", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    environment = clean_environment(url=server.url, PATH=f"{Path(COMMAND).parent}:{os.environ['PATH']}")
    program = ["sh", "-e"] if language == "sh" else [sys.executable]
    code = "\n".join(examples(page, language))
    assert code
    subprocess.run([*program, "-c", code], check=True, cwd=tmp_path, env=environment)


def assert_shows(shown, reply):
    """A page shortens a reply: it leaves out fields and a list's end, rounds numbers, and cuts a sentence at an …."""
    if isinstance(shown, dict):
        for name, value in shown.items():
            assert_shows(value, reply[name])
    elif isinstance(shown, list):
        assert len(reply) >= len(shown) if shown else reply == []
        for pair in zip(shown, reply, strict=False):
            assert_shows(*pair)
    elif isinstance(shown, str):
        assert reply.startswith(shown[:-1]) if shown.endswith("…") else reply == shown
    else:
        assert reply == pytest.approx(shown, rel=0.05, abs=0.02)


def test_the_guides_give_the_replies_shown(start, tmp_path):
    server = start()
    subprocess.run([sys.executable, ROOT / "examples/make_tables.py"], check=True, cwd=tmp_path)
    (tmp_path / ".curlrc").write_text('silent\nshow-error\nfail-with-body\nwrite-out = "\\n"\n')
    text = "".join(PAGES[page] for page in ("guide.md", "forecasts.md", "decisions.md"))
    for language, block in re.findall(r"```(sh|json|csv)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            command = ["sh", "-e", "-c", block.replace("http://127.0.0.1:8000", server.url)]
            environment = clean_environment(CURL_HOME=str(tmp_path))
            printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()
        elif language == "json":
            assert_shows(json.loads(block), json.loads(printed[-1]))
        else:
            assert printed[0] == block.splitlines()[0]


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
