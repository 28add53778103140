"""An option that was given is used, or the reply says that it was not."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.service import FLOWER, IRIS, as_csv, codes, problem
from tests.tabular import accuracy, fit, scored

COLOURS = "c,y / red,p / red,p / blue,q / blue,q"


def unused_in(notices):
    found = [notice if isinstance(notice, dict) else notice.model_dump() for notice in notices]
    return " ".join(notice["message"].partition(" w")[0] for notice in found if notice["code"] == "option_unused")


@pytest.mark.parametrize(
    ("table", "options", "unused"),
    [
        (IRIS, {"C": 777, "tune": True}, ""),
        (IRIS, {"gamma": 2, "degree": 5, "coef0": 1}, "`gamma`, `degree`, `coef0`"),
        (IRIS, {"kernel": "rbf", "gamma": 2, "degree": 5}, "`degree`"),
        (IRIS, {"kernel": "laplace", "gamma": "auto"}, "`gamma`"),
        (IRIS, {"kernel": "rbf", "gamma": "auto", "tune": True}, ""),
        (IRIS, {"solver": "step-search", "C": 5}, "`C`"),
        (IRIS, {"test_file": IRIS, "test_size": 0.5}, "`test_size`"),
        (IRIS, {"max_levels": 3, "date_order": "dmy", "sheet": "2"}, "`sheet` `date_order` `max_levels`"),
        (COLOURS, {"scale": "minmax"}, "`scale`"),
        ('{"x": 1, "y": "a"} / {"x": 9, "y": "b"}', {"skip_rows": 1, "delimiter": ";"}, "`delimiter`, `skip_rows`"),
        (IRIS, {"kernel": "poly", "C": 7, "gamma": 2, "degree": 2, "coef0": 1, "scale": "none", "delimiter": ","}, ""),
        (IRIS, {"gamma": "scale", "degree": 3, "coef0": 0, "C": 1, "text": "auto"}, ""),
        (IRIS, {"kernel": "rbf", "gamma": 0.5, "tune": True}, ""),
    ],
    ids=range(13),
)
def test_in_training(table, options, unused):
    assert unused_in(fit(table, **options).facts.warnings) == unused


def test_in_scoring(server):
    for body in (FLOWER, {"instances": [FLOWER]}):
        assert (
            unused_in(server.predict(body, output="xlsx", missing="-1", record=False).json()["warnings"])
            == "`missing`, `output`"
        )
    assert unused_in(accuracy(fit(IRIS, threshold=0.4), IRIS, positive="setosa")["warnings"]) == "`positive`"
    assert unused_in(accuracy(fit(IRIS), IRIS, positive="setosa")["warnings"]) == ""
    remembers = fit(IRIS.replace(b",", b";"), delimiter=";")
    assert unused_in(scored(remembers, json.dumps(FLOWER).encode())[1]) == ""


def test_date_order_applies_to_json_rows(server, name):
    days = pd.date_range("2023-01-01", periods=400)
    server.train(as_csv(pd.DataFrame({"day": days, "y": np.where(days.day_of_week >= 5, "rest", "work")})), model=name)
    row = {"day": "06/05/2023"}
    problem(server.predict(row, model=name), 422, "ambiguous_date")
    assert [server.predict(row, model=name, date_order=order).json()["label"] for order in ("dmy", "mdy")] == [
        "rest",
        "work",
    ]


def test_c_is_kept_beside_an_inherited_tune(server, name):
    server.train(IRIS, model=name, tune=True)
    assert "option_unused" not in codes(server.train(IRIS, model=name, like="active", C=5))
    assert server.get(f"/models/{name}").json()["options"]["C"] == 5
