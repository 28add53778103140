import gc
import uuid

import pytest
from hypothesis import HealthCheck, settings

from svm_service import Client

pytest.register_assert_rewrite("tests.service", "tests.errors.provoked")
pytest_plugins = ["tests.programs", "tests.errors.provoked"]

from tests.errors.provoked import note_codes  # noqa: E402
from tests.service import IRIS, Process, Server  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


SLOWEST_FIRST = ["jobs", "web", "storage", "services", "api", "tests"]


def pytest_collection_modifyitems(items):
    """So that the processes end together, on short files."""
    places = {folder: place for place, folder in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the tests import


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One service for the tests that harm nothing. Its default model is of iris."""
    server = Server(tmp_path_factory.mktemp("shared") / "data")
    try:
        server.ready().train(("iris.csv", IRIS))
        yield server
    finally:
        server.kill()
        note_codes(server.log().encode())


@pytest.fixture
def name():
    """A model name that no other test uses."""
    return f"m{uuid.uuid4().hex[:12]}"


@pytest.fixture
def start(tmp_path):
    """Starts services and workers of a test's own, and ends them afterwards."""
    started = []

    def start(*arguments, folder="data", wait=True, **settings):
        kind = Process if arguments[:1] == ("worker",) else Server
        settings.setdefault("fit_threads", 1)  # or an endless fit would take the other test's core too
        started.append(kind(tmp_path / folder, *arguments, **settings))
        return started[-1].ready() if wait and kind is Server else started[-1]

    yield start
    for process in started:
        process.kill()
        if isinstance(process, Server):
            process.http.close()
        note_codes(process.log().encode())
        print(process.log()[-6000:])


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def small_blends(monkeypatch):
    """Fewer trees and steps than a budget would allow, so that auto=true takes a moment."""
    monkeypatch.setattr("svm_service.training.blend.sizes._MOST_TREES", 200)
    monkeypatch.setattr("svm_service.training.blend.sizes._STEPS", (15, 15))
