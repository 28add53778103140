"""A forecaster in a real service, and on the command line."""

import io
import subprocess

import pandas as pd
import pytest

from tests.forecast.series import COLUMNS, sales, split, trained
from tests.service import COMMAND, FLOWER, as_csv, clean_environment, codes, problem

PAST, FUTURE = split(sales(), 7)
OPTIONS = COLUMNS | {"horizon": 7}


@pytest.fixture(scope="module")
def demand(server):
    server.train(as_csv(PAST), model="demand", **OPTIONS)
    return "/models/demand"


def test_a_forecast_needs_no_upload_and_is_the_one_that_python_gives(server, client, demand):
    items = server.post(f"{demand}/forecast?interval=0.9").json()["items"]
    expected = trained(PAST).forecast(interval=0.9)
    assert (items[0]["series"], items[0]["time"]) == ({"shop": "s0"}, "2022-07-15")
    assert [item["value"] for item in items] == pytest.approx(expected.predicted_value)
    assert [item["interval"][1] for item in items] == pytest.approx(expected.interval_high)
    pd.testing.assert_frame_equal(client.forecast(model="demand", interval=0.9), expected)


def test_a_file_moves_the_origin_and_the_answer_may_be_a_table(server, demand):
    reply = server.post(f"{demand}/forecast?horizon=2&output=csv", files={"file": as_csv(FUTURE)})
    assert pd.read_csv(io.BytesIO(reply.content)).day.unique().tolist() == ["2022-07-22", "2022-07-23"]
    assert "7 steps" in problem(server.post(f"{demand}/forecast?horizon=8"), 422, "invalid_option")


def test_what_is_said_of_absent_and_new_series(server, demand):
    later = FUTURE[FUTURE.shop < "s2"].replace({"shop": {"s1": "new"}})
    reply = server.post(f"{demand}/forecast", files={"file": as_csv(later)}).json()
    assert {"series_behind", "unseen_category"} <= codes(reply)
    assert len(reply["items"]) == 7 * 7


def test_the_report_the_card_and_a_series(server, demand):
    report = server.get("/accuracy?model=demand").json()
    assert report["mase"] < report["baseline"]
    assert {"mae", "bias", "by_step", "coverage"} <= report.keys()
    assert "seasonal naive" in server.get(f"{demand}/card").text
    view = server.get(f"{demand}/series?search=s3").json()
    assert view["past"][-1]["value"] == PAST[PAST.shop == "s3"].units.iloc[-1]
    assert len(view["future"]) == 7


@pytest.mark.parametrize("route", ["effects?column=day", "review", "export?format=onnx", "schema"])
def test_a_feature_that_cannot_apply_says_so(server, demand, route):
    assert "/forecast" in problem(server.get(f"{demand}/{route}"), 422, "only_forecasts")


def test_each_kind_of_model_names_its_own_route(server, demand):
    problem(server.predict(FLOWER, model="demand"), 422, "only_forecasts")
    assert "horizon" in problem(server.post("/models/default/forecast"), 422, "not_a_forecast")


def test_an_export_is_imported(server, demand, name):
    exported = server.get(f"{demand}/export?format=model").content
    assert server.post(f"/models/{name}/import", files={"file": exported}).is_success
    assert server.post(f"/models/{name}/forecast").json()["items"] == server.post(f"{demand}/forecast").json()["items"]


def test_newer_history_takes_over_and_a_broken_table_does_not(server, name):
    whole = pd.concat([PAST, FUTURE.drop(columns="mean")])
    for table in (PAST, whole, whole.assign(units=whole.units * 100), PAST[PAST.day < "2022-04"]):
        server.train(as_csv(table), model=name, **OPTIONS)
    server.train(as_csv(whole[whole.day > whole.day.max() - pd.Timedelta(days=28)]), model=name, **OPTIONS)
    assert server.post(f"/models/{name}/forecast").json()["version"] == 2


def test_the_history_is_training_data(start):
    server = start(api_key="k" * 32)
    admin = {"Authorization": "Bearer " + "k" * 32}
    server.train(as_csv(PAST), headers=admin, **OPTIONS)
    key = server.post("/keys", json={"name": "reader", "role": "read"}, headers=admin).json()["key"]
    server.http.headers["Authorization"] = f"Bearer {key}"
    assert server.post("/models/default/forecast").is_success
    assert [server.get(f"/models/default/{route}").status_code for route in ("series", "export?format=model")] == [
        403,
        403,
    ]


def test_the_command_line_needs_no_service(tmp_path):
    def run(*words):
        return subprocess.check_output([COMMAND, *words], cwd=tmp_path, env=clean_environment(), text=True)

    (tmp_path / "sales.csv").write_bytes(as_csv(PAST))
    assert "mase" in run("train", "sales.csv", *(f"--{k}={v}" for k, v in OPTIONS.items()), "--save=demand.model")
    found = pd.read_csv(io.StringIO(run("forecast", "--load=demand.model")))
    assert found.predicted_value.to_numpy() == pytest.approx(trained(PAST).forecast().predicted_value)
