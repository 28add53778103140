"""No background thread ends because of one failure."""

import sys

import pytest

from tests.service import FLOWER, ROOT, sql, until

CHORES = """
from svm_service.server.jobs.supervisor import Supervisor
from svm_service.server.services.models import ModelService
from svm_service.server.services.recorder import Recorder
from svm_service.server.services.monitoring import MonitoringService
from svm_service.server.storage.traffic import Purger
from svm_service.server.storage.traffic import Traffic

def fail_once(kind, name):
    method, calls = getattr(kind, name), []
    def failing(*arguments):
        calls.append(1)
        if len(calls) == 1:
            raise RuntimeError("injected")
        return method(*arguments)
    setattr(kind, name, failing)

for kind, name in [
    (Recorder, "_count_all"), (Recorder, "_store_all"), (Traffic, "save_counts"), (Traffic, "save_predictions"),
    (ModelService, "refresh"), (Purger, "purge"), (MonitoringService, "drift_of_active_versions"),
    (Supervisor, "_keep_worker_running"),
]:
    fail_once(kind, name)
from svm_service.cli import cli
cli()
"""


@pytest.mark.slow
def test_every_chore_of_the_api_outlives_an_exception(start):
    server = start("--demo", command=[sys.executable, "-c", CHORES])
    server.predict({"instances": [FLOWER] * 3, "ids": [1, 2, 3]}).raise_for_status()
    until(lambda: sql(server, "SELECT (SELECT count(*) FROM predictions), sum(rows) FROM drift_counts") == [(3, 3)])
    until(lambda: 'svm_drift_rows{model="default"} 3.0' in server.get("/metrics").text)
    sql(server, "UPDATE predictions SET made_at = 0")
    until(lambda: sql(server, "SELECT count(*) FROM predictions") == [(0,)])
    sql(server, "UPDATE models SET active_version = NULL")
    sql(server, "UPDATE counters SET value = value + 1 WHERE name = 'revision'")  # as another machine would
    until(lambda: server.predict(FLOWER).status_code == 409)
    assert server.log().count("RuntimeError: injected") == 8


def test_only_the_known_threads_are_started_without_that_guard():
    """Each of these ends its whole process when it stops, or runs once."""
    starters = {path.name for path in ROOT.glob("app/**/*.py") if "threading.Thread(" in path.read_text()}
    assert starters == {"logs.py", "child.py", "main.py", "worker.py"}
