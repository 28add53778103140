"""Aliases, the shadow, the history and the card."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from svm_service.client import Client
from tests.samples import RARE, TABLE, as_tensors, houses, issues, rare_table
from tests.service import FLOWER, IRIS, SWAPPED_IRIS, as_csv, codes, problem, sql, until
from tests.storage.make_fixture import LIBSVM


def test_an_alias_stands_for_a_version(server, client, name):
    server.train(IRIS, model=name)
    server.train(SWAPPED_IRIS, model=name, activate="never", C=2)
    assert client.set_alias(name, "Staging", 2).model_dump(exclude={"warnings"}) == {
        "model": name,
        "alias": "staging",
        "version": 2,
    }
    assert server.predict(FLOWER, model=name, version="staging").json()["label"] == "versicolor"
    for route in ("", "/plot", "/drift", "/review"):
        assert server.get(f"/models/{name}{route}?version=STAGING").json()["version"] == 2
    assert server.get(f"/v2/models/{name}/versions/staging/ready").is_success
    assert client.accuracy(model=name, version="staging").version == 2
    assert client.describe(name, "active").version == 1
    assert (
        client.describe(name, server.train(IRIS, model=name, like="staging", activate="never")["version"]).options["C"]
        == 2
    )
    assert [own.aliases for own in client.versions(name)] == [[], ["staging"], []]
    assert "'staging'" in problem(server.delete(f"/models/{name}/versions/2"), 409, "version_aliased")
    assert client.promote(name, "staging").aliases == ["staging"]
    client.set_alias(name, "staging", 1)
    assert server.predict(FLOWER, model=name, version="staging").json()["version"] == 1
    client.remove_alias(name, "staging")
    problem(server.predict(FLOWER, model=name, version="staging"), 404, "unknown_alias")
    for alias in ("active", "2"):
        problem(server.put(f"/models/{name}/aliases/{alias}", json={"version": 1}), 422, "invalid_option")


def shadow_beside_active(server):
    server.train(as_csv(RARE), model="s", ignore="b")
    # The shadow takes other columns, in another order.
    server.train(as_csv(RARE[["b", "a", "label"]]), model="s", activate="never")
    live = rare_table(900, seed=5)
    with Client(server.url) as client:
        said = [client.predict(live, model="s", version=v, record=False)["predicted_label"] for v in (1, 2)]
        client.set_alias("s", "shadow", 2)
        rows = json.loads(live.drop(columns="label").to_json(orient="records"))
        assert [client.predict(rows[k], model="s", id=k).version for k in range(100)] == [1] * 100
        client.predict(rows[100:500], model="s", ids=list(range(100, 500)))
        client.predict(live[500:].assign(key=live.index[500:]), model="s", id_column="key")
        client.predict(rows[0], model="s", record=False)
        client.predict([0.1, 0.2], model="s")  # it lacks the shadow's column
        client.feedback("s", live["label"])
        report = until(lambda: (found := client.shadow("s")).labelled == 900 and found)
        assert (report.rows, report.failed, report.beyond_chance) == (900, 1, True)
        assert report.agreement == pytest.approx((said[0] == said[1]).mean())
        right = [(own == live["label"]).mean() for own in said]
        assert [report.active.accuracy, report.shadow.accuracy] == pytest.approx(right)
        assert client.accuracy(model="s", version="shadow", on="feedback").accuracy == pytest.approx(right[1])
        assert client.drift("s").rows == 901
        client.delete("s")
        assert [own.action for own in client.history("s").items][:2] == ["delete", "alias"]


def test_the_shadow_on_sqlite(server):
    shadow_beside_active(server)


@pytest.mark.slow
def test_the_shadow_on_postgresql(postgres, start):
    shadow_beside_active(start(database_url=postgres.url()))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (as_csv(houses(300)), {"target": "price"}),
        (as_csv(issues(300)), {"task": "multilabel", "target": "labels"}),
        (as_csv(houses(300)), {"task": "anomaly"}),
        (LIBSVM, {}),
    ],
    ids=range(4),
)
def test_a_copy_agrees_in_every_task(server, client, name, table, options):
    for activate in ("always", "never"):
        server.train(table, model=name, activate=activate, **options)
    client.set_alias(name, "shadow", 2)
    rows = json.loads(server.post("/predict", params={"model": name}, files={"file": table}).headers["x-rows"])["total"]
    server.predict(server.get(f"/models/{name}/schema").json()["examples"][0], model=name).raise_for_status()
    report = client.shadow(name)
    assert (report.rows, report.agreement) == (rows + 1, 1)


def test_a_shadow_that_json_cannot_feed_is_told(server, client, name):
    server.train(as_csv(RARE.drop(columns="c")), model=name)
    server.train(as_csv(RARE), model=name, activate="never")
    assert client.set_alias(name, "shadow", 2).warnings[0].columns == ["c"]


def test_a_damaged_shadow_fails_no_request(server, client, name):
    server.train(as_csv(TABLE), model=name)
    server.train(as_csv(TABLE), model=name, activate="never")
    client.set_alias(name, "shadow", 2)
    columns = as_tensors(TABLE.drop(columns="label").dropna()[:5])
    inputs = [
        {"name": key, "shape": [5], "datatype": "BYTES" if own.dtype == object else "FP64", "data": own.tolist()}
        for key, own in columns.items()
    ]
    server.post(f"/v2/models/{name}/infer", json={"inputs": inputs}).raise_for_status()
    assert client.shadow(name).rows == 5
    server.train(as_csv(TABLE), model=name, activate="never")
    ((key,),) = sql(server, "SELECT key FROM versions WHERE model = ? AND version = 3", name)
    (server.folder / key).write_bytes(b"damaged")
    problem(server.put(f"/models/{name}/aliases/shadow", json={"version": 3}), 503, "model_damaged")
    sql(server, "UPDATE aliases SET version = 3 WHERE model = ?", name)
    client.set_alias(name, "other", 1)
    assert server.post(f"/v2/models/{name}/infer", json={"inputs": inputs}).json()["model_version"] == "1"


def test_the_history_tells_who_did_what(start):
    server = start(api_key="root")
    with Client(server.url, "root") as admin, Client(server.url, admin.create_key("ana", "write").key) as ana:
        flowers = pd.read_csv(io.BytesIO(IRIS))
        ana.train(flowers, note="first")
        admin.threshold(threshold=0.4, note="fewer misses")
        ana.import_model("default", ana.export(format="model"), activate="never", note="a copy")
        ana.promote("default", 1, note="back")
        problem(
            server.put("/models/default/active", json={"version": 9}, headers={"Authorization": "Bearer root"}),
            404,
            "unknown_version",
        )
        ana.set_alias("default", "old", 2)
        ana.remove_alias("default", "old", note="done")
        ana.delete("default", 2)
        assert not ana.train(flowers[::3], activate="if_safe").activated
        assert "34 usable rows" in ana.history().items[0].detail
        admin.delete("default", note="retired")
        changes = ana.history().items[::-1]
        assert [(own.actor, own.action, own.version, own.note) for own in changes] == [
            ("ana", "train", 1, "first"), ("ana", "promote", 1, "first"),
            ("SVM_API_KEY", "threshold", 2, "fewer misses"), ("SVM_API_KEY", "promote", 2, "fewer misses"),
            ("ana", "import", 3, "a copy"), ("ana", "promote", 1, "back"), ("ana", "alias", 2, None),
            ("ana", "unalias", 2, "done"), ("ana", "delete", 2, None), ("ana", "train", 4, None),
            ("SVM_API_KEY", "delete", None, "retired"),
        ]  # fmt: skip
        assert admin.history().items[-1].action == "create_key"


def test_a_change_and_its_entry_are_one_transaction(start):
    server = start("--demo")
    server.train(IRIS)
    sql(server, "CREATE TRIGGER full BEFORE INSERT ON history BEGIN SELECT RAISE(ABORT, 'no room'); END")
    assert server.put("/models/default/active", json={"version": 1}).is_server_error
    assert server.delete("/models/default").is_server_error
    assert server.predict(FLOWER).json()["version"] == 2


def test_like_does_without_a_column_that_was_never_used(server, client, name):
    table = TABLE.assign(remark="x", region=np.where(TABLE.index % 2, "east", "west"))
    server.train(as_csv(table), model=name, target="label", ignore="remark,region", categorical="shop", by="region")
    job = server.train(as_csv(TABLE), model=name, like="active")
    assert "option_unused" in codes(job)
    server.train(as_csv(table), model=name, like="active")
    assert [own.name for own in client.describe(name).features] == ["size", "colour", "weight", "shop"]
    assert len(client.accuracy(model=name).segments) == 2
    for lacking, options in (("shop", {}), ("remark", {"ignore": "remark"})):
        reply = server.submit(as_csv(table.drop(columns=lacking)), wait=120, model=name, like="active", **options)
        problem(reply, 422, "unknown_column")


def test_the_card_keeps_text_as_text_and_holds_no_row(server, client, name):
    attack = '<img src=x onerror="alert(1)">{{7*7}}'
    table = TABLE.assign(person=[f"Person-{k}" for k in range(len(TABLE))], label=TABLE["label"].replace("A", attack))
    table = table.assign(shop=table["shop"].replace("North", attack), size=table["size"].astype(object))
    table.loc[:3, "colour"] = "Person-teal"
    table.loc[7, "size"] = "private remark"
    table = table.rename(columns={"weight": "</svg><script>"})
    server.train(as_csv(table), model=name, target="label", by="shop,person", note=attack)
    reply = server.get(f"/models/{name}/card")
    assert (reply.headers["content-type"], reply.text.count("<h2>")) == ("text/html; charset=utf-8", 9)
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert reply.text.count("&lt;img src=x onerror=&#34;alert(1)&#34;&gt;{{7*7}}") >= 4
    assert not re.search(r"<img|<script|<link|href=|url\(|Person-|private remark", reply.text)
    assert "private remark" in str(client.describe(name).warnings)
    assert f'<td class="number">{client.accuracy(model=name).accuracy:.4g}</td>' in client.card(name)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (as_csv(houses(300)), {"target": "price", "auto": True, "by": "age"}),
        (as_csv(issues(300)), {"task": "multilabel", "target": "labels"}),
        (as_csv(houses(300)), {"task": "anomaly", "by": "age"}),
        (LIBSVM, {"test_size": 0}),
    ],
    ids=range(4),
)
def test_every_task_has_a_card(server, client, name, table, options):
    server.train(table, model=name, **options)
    card = client.card(name)
    assert ("<polyline" in card, "None" in card.replace("None was asked", "")) == (True, False)
