"""Writes the data folder of the current release, and its answers: python -m tests.storage.make_fixture

Run it once for each release that changes a stored format. Never rewrite an earlier one.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from app import __version__
from tests.service import COMMAND, FLOWER, IRIS, IRIS3, Server, as_csv, mixed_table

RELEASES = Path(__file__).with_name("releases")
ROW = {"size": 11.5, "colour": None, "weight": None, "shop": "North"}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(Path(scratch, "data")).ready()
        jobs = [server.train(IRIS), server.train(IRIS3, activate="never", folds=3)]
        jobs.append(server.train(as_csv(mixed_table(80)), model="mixed", kernel="auto"))
        jobs.append(server.train(as_csv(mixed_table(80)), model="mixed", kernel="rbf"))
        server.submit(b"x,y\n1,a\n", wait=60)
        requests = [("POST", "/predict?probabilities=true&explain=true", FLOWER), ("GET", "/jobs?status=failed", None)]
        requests += [("POST", "/predict?version=2", FLOWER), ("POST", "/predict?model=mixed&probabilities=true", ROW)]
        for job in jobs:
            paths = [
                f"/jobs/{job['id']}",
                "/models/{model}?version={version}",
                "/accuracy?model={model}&version={version}",
            ]
            requests += [("GET", path.format(**job), None) for path in paths]
        answers = [
            [*request, server.http.request(request[0], request[1], json=request[2]).json()] for request in requests
        ]
        server.stop()
        server = Server(server.folder, "--no-worker").ready()
        server.submit(IRIS, model="waiting")
        subprocess.run([COMMAND, "backup", f"{scratch}/copy", "--data-dir", server.folder], check=True)
        server.stop()
        Path(scratch, "copy/answers.json").write_text(json.dumps(answers))
        shutil.make_archive(str(RELEASES / __version__), "zip", f"{scratch}/copy")


if __name__ == "__main__":
    main()
