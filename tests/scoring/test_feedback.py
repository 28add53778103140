import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import svm_service
from tests.samples import TABLE
from tests.service import FLOWER, IRIS, problem, sql


def test_feedback_on_a_quantity(client, name):
    frame = TABLE[["size", "weight"]].dropna()[:200]
    client.train(frame, model=name, task="regression", target="size")
    predicted = [client.predict([weight], model=name, id=k).value for k, weight in enumerate(frame["weight"][:20])]
    truth = frame["size"][:20]
    assert client.feedback(name, [{"id": float(k), "value": value} for k, value in enumerate(truth)]).matched == 20
    client.predict([1e6], model=name, id=0)  # too late to change what was judged
    client.feedback(name, {1: truth.iloc[1]})
    report = client.accuracy(model=name, on="feedback", hours=1)
    assert report.rmse == pytest.approx(metrics.root_mean_squared_error(truth, predicted))
    assert sum(period.total for period in report.periods) == 20
    assert [(own.version, own.total) for own in client.feedback_counts(name).versions] == [(1, 20)]
    with pytest.raises(svm_service.ApiError, match="must be a number"):
        client.feedback(name, {0: "large"})


def test_a_feedback_table_is_read_as_the_training_file_was(server, name):
    table = pd.DataFrame({"value": np.arange(200) / 4, "price": 1000 + np.arange(200.0)})
    options = {"task": "regression", "target": "price", "decimal": ",", "missing": "-999"}
    server.train(table.to_csv(index=False, sep=";", decimal=",").encode(), model=name, **options)
    server.post(f"/predict?model={name}&id_column=id", files={"file": b"id,value\n1.0,10\n,20\n3.0,30\n4.0,40"})

    def send(text):
        return server.post(f"/models/{name}/feedback", files={"file": text.replace(" / ", "\n").encode()})

    result = send("id;value;price / 1;10;1.040 / 3;30;1.120 / 4;40;-999").json()
    assert (result["matched"], result["unknown"]) == (2, 0)
    residuals = server.get(f"/accuracy?model={name}&on=feedback").json()["residuals"]
    assert sorted(row["actual"] for row in residuals) == [1040, 1120]
    assert "'label', 'price'" in problem(send("id,label,price / 1,5,6"), 422, "ambiguous_target")


def test_feedback_on_anomalies_in_our_words_or_the_callers(client, name):
    frame = TABLE[["size"]]
    client.train(frame, model=name, task="anomaly")
    is_odd = (frame["size"] - 10).abs() > 3
    scores = client.predict(frame.assign(id=frame.index), model=name, id_column="id")["predicted_score"]
    expected = pytest.approx(metrics.roc_auc_score(is_odd, -scores))
    client.feedback(name, is_odd.map({True: "Anomaly", False: "normal"}))
    assert client.accuracy(model=name, on="feedback").roc_auc == expected
    client.feedback(name, is_odd.map({True: "fraud", False: "fine"}), replace=True)
    assert "`positive`" in client.accuracy(model=name, on="feedback").warnings[0].message
    assert client.accuracy(model=name, on="feedback", positive="fraud").roc_auc == expected


def test_a_day_of_unknown_labels_leaves_the_other_days_readable(server, name):
    server.train(IRIS, model=name)
    server.predict({"instances": [FLOWER] * 2, "ids": ["old", "new"]}, model=name)
    items = [{"id": "old", "label": "rose"}, {"id": "new", "label": "setosa"}]
    server.post(f"/models/{name}/feedback", json={"items": items})
    sql(server, "UPDATE predictions SET made_at = made_at - 86400 WHERE model = ? AND id = 'old'", name)
    report = server.get(f"/accuracy?model={name}&on=feedback").json()
    assert (report["accuracy"], [day["metric_value"] for day in report["periods"]]) == (0.5, [None, 1])
