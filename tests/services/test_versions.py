import pandas as pd
import pytest

import svm_service
from tests.samples import RICH, TABLE
from tests.service import IRIS, as_csv, codes, mixed_table, problem

JOBS = {
    "three classes": (mixed_table(), {"kernel": "learned"}, {"probabilities": True, "explain": True}),
    "text and dates": (RICH, {"text": "said", "dates": "day", "min_recall": 0.9}, {"probabilities": True}),
    "regression": (TABLE, {"target": "size", "kernel": "rbf"}, {"interval": 0.8}),
    "anomaly": (TABLE, {"task": "anomaly"}, {"explain": True}),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_moved_or_embedded_version_answers_the_same(client, name, tmp_path, job):
    frame, options, asked = JOBS[job]
    trained = client.train(frame, model=name, note="from staging", **options)
    (path := tmp_path / "version.model").write_bytes(client.export(name, format="model"))
    source = client.import_model(f"{name}-live", path).source
    assert (source.job, source.note, source.exported_from.model) == (trained.id, "from staging", name)
    assert client.accuracy(model=f"{name}-live").metric_value == client.accuracy(model=name).metric_value
    served = client.predict(frame, model=name, **asked)
    pd.testing.assert_frame_equal(client.predict(frame, model=f"{name}-live", **asked), served)
    embedded = svm_service.load(path)
    pd.testing.assert_frame_equal(embedded.predict(frame, **asked), served)
    rows = frame[:3].to_dict("records")
    for some in (rows, rows[0]):
        assert embedded.predict(some, **asked) == client.predict(some, model=name, **asked)
    assert client.drift(name).rows == len(frame) + 4
    assert client.drift(name, frame).status == "steady"


def test_a_damaged_import_changes_nothing(server, name):
    whole = server.get("/models/default/export?format=model").content
    for damaged in (whole[:-40], whole[:200] + b"x" + whole[201:], IRIS):
        problem(server.post(f"/models/{name}/import", files={"file": damaged}), 422, "invalid_model_file")
    problem(server.get(f"/models/{name}"), 404, "unknown_model")
    kept = server.post(f"/models/{name}/import", files={"file": whole}, data={"activate": "never"}).json()
    assert (kept["version"], kept["active"], kept["source"]["file"]) == (1, False, "iris.csv")
    server.train(as_csv(TABLE), model=name)
    assert "breaking_change" in codes(server.post(f"/models/{name}/import", files={"file": whole}).json())
    assert "breaking_change" not in codes(server.post(f"/models/{name}/import", files={"file": whole}).json())
