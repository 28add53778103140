import io

import numpy as np
import pandas as pd
import pytest

from svm_service.client import ApiError, Client, JobFailed, Unreachable
from tests.samples import TABLE
from tests.service import FLOWER, ROOT, free_port, mixed_table

IRIS_PATH = ROOT / "data/iris.csv"


def test_a_path_from_training_to_deleting(client, name):
    assert client.preview(IRIS_PATH).target == "species"
    assert client.train(str(IRIS_PATH), model=name).accuracy == 1
    job = client.train(IRIS_PATH, model=name, features=["petal_width"], calibrate=False, wait=False)
    assert client.wait(job.id).version == 2
    assert [feature.name for feature in client.describe(name).features] == ["petal_width"]
    assert client.promote(name, 1).active
    assert client.predict(FLOWER, model=name).version == 1
    assert (client.accuracy(model=name).total, client.accuracy(IRIS_PATH, model=name).total) == (20, 20)
    assert b"label" in client.export(name)
    assert client.jobs(model=name).total == 2
    client.delete(name, 2)
    assert [version.version for version in client.versions(name)] == [1]
    client.delete(name)
    assert name not in [model.model for model in client.models()]


def test_rows_of_every_kind(client):
    vector = list(FLOWER.values())
    for row in (FLOWER, vector, np.array(vector), pd.Series(FLOWER)):
        assert client.predict(row).label == "setosa"
    for rows in ([FLOWER, vector], np.array([vector, vector])):
        assert [row.label for row in client.predict(rows).predictions] == ["setosa", "setosa"]
    table = client.predict(IRIS_PATH)
    assert table["predicted_label"].tolist() == table["species"].tolist()


def test_a_dataframe_keeps_its_rows_and_index(client, name):
    frame = mixed_table().rename(columns={"size": "size, in cm"}).set_axis(range(900, 600, -1))
    client.train(frame, model=name, ignore=["size, in cm"])
    frame.iloc[5] = None
    scored = client.predict(frame, model=name, probabilities=True)
    pd.testing.assert_frame_equal(scored[frame.columns], frame)
    last = client.predict(frame.iloc[-1], model=name)
    assert scored["predicted_score"].iloc[-1] == pytest.approx(last.score)
    assert scored.filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1] * 5 + [0] + [1] * 294)


def test_odd_labels_dates_and_gaps(client, name):
    frame = pd.DataFrame({"x": [1, 2, None, 8, 9.5], "day": pd.date_range("2024", periods=5), "y": [*"---++"]})
    client.train(frame, model=name, test_size=0)
    labels = [row.label for row in client.predict(frame.to_dict("records"), model=name).predictions]
    assert client.predict(frame, model=name)["predicted_label"].tolist() == labels
    assert set(labels) == {"-", "+"}


@pytest.mark.slow
def test_waiting_outlasts_a_restart(start):
    server = start("--no-worker")
    with Client(server.url) as client:
        job = client.train(IRIS_PATH, wait=False)
        server.kill()
        server.start()
        start("worker")
        assert client.wait(job.id).version == 1


def test_errors_are_exceptions(client, name):
    with pytest.raises(ApiError) as refusal:
        client.describe("..")
    assert (refusal.value.status, refusal.value.code) == (404, "unknown_model")
    with pytest.raises(JobFailed) as failure:
        client.train(io.BytesIO(b"x,y\n1,a\n2,a\n"), model=name)
    assert (failure.value.code, failure.value.job.status) == ("one_class", "failed")
    with pytest.raises(Unreachable, match="svm-service serve"), Client(f"127.0.0.1:{free_port()}") as nobody:
        nobody.models()


@pytest.mark.parametrize("values", [[3, 7], [False, True], [0.0, 1.0], pd.Categorical([10, 20]), ["007", "x"]])
def test_labels_come_back_in_the_type_of_the_label_column(client, name, values):
    labels = pd.Series(values).take((TABLE["size"] > 10).astype(int)).reset_index(drop=True)
    frame = TABLE.assign(label=labels)
    client.train(frame, model=name)
    predicted = client.predict(frame, model=name, typed_labels=True)["predicted_label"]
    assert predicted.dtype == labels.dtype
    assert (predicted == labels).mean() > 0.97
    unlabelled = client.predict(frame.drop(columns="label"), model=name, typed_labels=labels)
    pd.testing.assert_series_equal(unlabelled["predicted_label"], predicted)
