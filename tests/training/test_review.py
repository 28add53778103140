import io

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from svm_service.client import Client
from svm_service.errors import BadData, Conflict
from svm_service.model.stand_ins import for_export
from svm_service.scoring.served import ServedModel
from tests.samples import houses, issues, table_of, tickets
from tests.service import IRIS3, as_csv
from tests.tabular import fit, messages, picks

pytestmark = pytest.mark.usefixtures("small_blends")


def review(model):
    return ServedModel("m", 1, model).review(2000, 0)


@pytest.mark.parametrize(
    ("rows", "classes", "options"),
    [
        (1000, 2, {}),
        (9000, 5, {}),
        (9000, 5, {"kernel": "rbf", "refit": True}),
        (1000, 5, {"kernel": "rbf", "C": 1000}),
        (3500, 5, {"auto": True}),
    ],
    ids=str,
)
def test_changed_labels_come_first_wherever_their_rows_fell(rows, classes, options):
    X, y = make_blobs(rows, 6, centers=classes, cluster_std=2, random_state=3)
    rng = np.random.default_rng(0)
    changed = rng.choice(rows, rows // 50, replace=False)
    written = y.copy()
    written[changed] = (y[changed] + rng.integers(1, classes, len(changed))) % classes
    found = review(fit(table_of(X, [f"c{code}" for code in written]), target="y", **options))
    first = [item for item in found.items[: 2 * len(changed)] if item.row - 1 in changed]
    assert len(first) >= 0.9 * len(changed)
    assert all(item.label == f"c{written[item.row - 1]}" != item.suggested for item in found.items)
    assert np.mean([item.suggested == f"c{y[item.row - 1]}" for item in first]) > 0.95
    assert (np.diff([item.confidence for item in found.items]) <= 0).all()
    assert found.checked == rows


def test_rows_are_counted_among_the_data_rows():
    table = tickets(200)
    table.loc[[3, 150], "topic"] = ["", "loan" if table.loc[150, "topic"] == "card" else "card"]
    lines = table.to_csv(index=False).splitlines()
    (item,) = review(
        fit("\n".join(["Tickets of March", "", *lines[:9], "", *lines[9:]]).encode(), text="message")
    ).items
    assert (item.row, item.place, item.suggested) == (151, "Line 155", tickets(200).loc[150, "topic"])


@pytest.mark.parametrize("options", [{}, {"auto": True}, {"transform": "log"}], ids=str)
def test_a_regressions_surprises_go_by_the_usual_error_of_such_rows(options):
    table = houses(1500)
    young = int(table["age"].idxmin())
    table.loc[young, "price"] += 60_000  # less than the largest errors among old houses
    table.loc[7, "price"] *= 1000 if options.get("auto") else 3
    items = review(fit(table, **options)).items
    assert {item.row - 1 for item in items[: 40 if "transform" in options else 2]} >= {7, young}
    assert (items[0].label, items[0].confidence) == (
        pytest.approx(table["price"][items[0].row - 1]),
        pytest.approx(1, abs=0.01),
    )


def test_a_missing_label_is_suggested():
    table = issues()
    row = int(table["a"].idxmax())
    table.loc[row, "labels"] = table.loc[row, "labels"].replace("bug", "")
    item = review(fit(table, task="multilabel")).items[0]
    assert (item.row, "bug" in item.label, "bug" in item.suggested) == (row + 1, False, True)


def test_versions_with_nothing_to_review():
    with pytest.raises(Conflict, match="calibrate=true"):
        review(fit(IRIS3, calibrate=False))
    with pytest.raises(BadData, match="no labels"):
        review(fit(IRIS3, task="anomaly"))


def test_picks_lie_near_the_boundary_and_apart():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3200, 3))
    model = fit(table_of(X[:200], np.where(X[:200, 0] > 0, "p", "q")), target="y")
    copies = rng.normal(0, 1e-3, (400, 3))
    pool = np.vstack([copies, X[200:]])
    rows = np.array([item.row - 1 for item in picks(model, pd.DataFrame(pool).add_prefix("v"), 50).items])
    assert (len(set(rows)), np.sum(rows < 400) <= 1) == (50, True)
    assert np.abs(pool[rows, 0]).max() < 0.4


def test_picks_skip_near_copies_of_a_text_and_rows_that_are_labelled():
    known = tickets(60)
    vague = "is my card good for a loan or can I not log in to ask"
    pool = [*known["message"], *(f"{vague} {end}" for end in "!?.abc"), "my loan card", "password of my card"]
    chosen = [
        pool[item.row - 1] for item in picks(fit(known, text="message"), pd.DataFrame({"message": pool}), 99).items
    ]
    assert (sum(vague in text for text in chosen), {"my loan card", "password of my card"} < set(chosen[:3])) == (
        1,
        True,
    )


@pytest.mark.parametrize(
    ("table", "options"),
    [(houses(200), {}), (houses(200), {"task": "anomaly", "ignore": "price"}), (issues(200), {"task": "multilabel"})],
    ids=["regression", "anomaly", "multilabel"],
)
def test_every_task_picks_and_a_broken_row_keeps_its_number(table, options):
    model = fit(table[:100], **options)
    header, *lines = table[100:].iloc[:, :-1].to_csv(index=False).splitlines()
    clean = [item.row for item in picks(model, " / ".join([header, *lines]), 10).items]
    found = picks(model, " / ".join([header, *lines[:2], "1,2,3,4,5,6", *lines[2:]]), 10)
    assert [item.row for item in found.items] == [row + (row > 2) for row in clean]
    assert (len(clean), found.checked) == (10, 100)
    assert "Line 4" in messages(found.warnings, "rows_failed")


def test_the_routes(server, name):
    table = pd.read_csv(io.BytesIO(IRIS3))
    table.loc[9, "species"] = table.loc[149, "species"]
    server.train(as_csv(table), model=name)
    with Client(server.url) as client:
        found = client.review(name, limit=1)
        assert [(item.row, item.suggested) for item in found.items] == [(10, table.loc[0, "species"])]
        assert client.review(name, offset=found.total).items == []
        assert len(client.review(name, table.drop(columns="species") + 0.05, limit=7).items) == 7
        assert client.drift(name).rows == 0
    assert server.get(f"/models/{name}/review", params={"verison": 1}).status_code == 422


def test_a_suspects_id_is_for_those_who_may_see_rows():
    table = pd.read_csv(io.BytesIO(IRIS3)).assign(customer_id=[f"private-{k}" for k in range(150)])
    table.loc[9, "species"] = "virginica"
    served = ServedModel("m", 1, fit(table, target="species"))
    assert (served.review(1, 0).id_column, served.review(1, 0).items[0].id) == ("customer_id", "private-9")
    assert "private" not in served.review(9, 0, with_ids=False).model_dump_json()
    assert for_export(served.model).task.suspects.ids == []
