import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.programs import program
from tests.service import COMMAND, clean_environment


def test_the_examples_work(server):
    paths = server.get("/openapi.json").json()["paths"]
    for path, url in {"/predict": "/predict", "/v2/models/{name}/infer": "/v2/models/default/infer"}.items():
        examples = paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        assert {server.post(url, json=example["value"]).status_code for example in examples.values()} == {200}
    assert "IrisFeatures" in str(paths["/predict"])


def test_schemathesis_finds_no_500_and_no_untrue_reply(start, tmp_path):
    server = start("--demo")
    # Deleting is aimed at another name and waits are cut short, so that the run has a model and ends.
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"query.wait" = 0\n[[operations]]\ninclude-method = "DELETE"\nparameters = { name = "absent" }\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(COMMAND).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    options = ["--seed=1", "--max-examples=10", "--phases=examples,coverage,fuzzing", "--suppress-health-check=all"]
    run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
    assert server.log().count('"event": "request"') > 500


@pytest.mark.slow
def test_a_generated_typescript_client_compiles_and_runs(server, name, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("typescript"), tmp_path / "client")
    (folder / "openapi.json").write_bytes(server.get("/openapi.json").content)

    def run(*command):
        environment = clean_environment(REDOCLY_TELEMETRY="off")
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(program("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline")
    run("node_modules/.bin/openapi-typescript", "openapi.json", "--output", "schema.d.ts")
    run("node_modules/.bin/tsc", "--strict", "--module", "nodenext", "--target", "es2022", "main.ts")
    job, row, batch, moved, feedback, imported = json.loads(run("node", "main.js", server.url, name))
    assert (job["status"], moved["threshold"], feedback["unknown"], imported["version"]) == ("succeeded", 0.4, 1, 3)
    assert [answer["label"] for answer in [row, *batch["predictions"]]] == ["large", "small", "large"]


def test_an_import_is_not_described_as_a_table(server):
    body = server.get("/openapi.json").json()["paths"]["/models/{name}/import"]["post"]["requestBody"]
    assert (list(body["content"]), "table" in str(body)) == (["multipart/form-data"], False)
