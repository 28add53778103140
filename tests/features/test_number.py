import numpy as np
import pytest

from svm_service.errors import BadData
from tests.samples import MANY, first_feature
from tests.tabular import accuracy, answers, fit, messages, predict, read, scored


def test_a_model_from_a_german_file_does_not_guess_at_thousands():
    model = fit("fee;price\n" + "".join(f"{k}.500,5;{k},25\n" for k in range(1, 60)), task="regression")
    with pytest.raises(BadData, match="reads two ways"):
        predict(model, {"fee": "1.500"})
    assert float(scored(model, "id,fee\n1,1500.500\n")[0][0]["predicted_value"]) == pytest.approx(1.25, abs=2)


def test_one_stray_word_is_reported_and_the_column_stays_numbers():
    data = read(f"x,z,y / {MANY} / oops,2,a")
    assert next(iter(data.features)).is_numbers
    assert np.isnan(first_feature(data)[-1])
    assert any("line 62" in notice.message and "'oops'" in notice.message for notice in data.notices)


@pytest.mark.parametrize("gap", ["", "?", "NA", " "])
def test_gaps_are_filled_from_the_training_rows(gap):
    model = fit(f"x,c,y / 1,u,a / 2,u,a / {gap},{gap},a / 10,v,b / 30,u,b", test_size=0)
    assert [(feature.type, feature.has_missing) for feature in model.encoder.features] == [
        ("number", True),
        ("category", True),
    ]
    assert model.encoder.terms == ["x", "c=u", "c=v", "c=?"]
    assert "1 missing value with the training median, about 6" in messages(model.facts.warnings, "gaps_filled")


@pytest.mark.parametrize("tick", ["X", "1"])
def test_a_tick_box_is_a_feature(tick):
    model = fit(f"member,u,y / ,1,a / ,2,a / {tick},1,b / {tick},2,b", test_size=0)
    assert answers(model, [[None, 1], [tick, 1]], "label") == ["a", "b"]


def test_a_unit_may_be_left_off_but_not_swapped():
    model = fit("mass,y / 50 kg,a / 52 kg,a / 55 kg,a / 80 kg,b / 85 kg,b / 90 kg,b", test_size=0)
    assert len(set(answers(model, [["60 kg"], ["60"], [60], ["60KG"]], "score"))) == 1
    with pytest.raises(BadData, match="a number in kg, not '60 lb'"):
        predict(model, {"mass": "60 lb"})


def test_a_placeholder_is_noticed_and_can_be_named():
    table = "t,y / 1,a / 2,a / -999,a / 3,a / 7,b / -999,b / 8,b / 9,b"
    assert "'t' is -999 in 2 rows" in messages(fit(table, test_size=0).facts.warnings, "possible_placeholder")
    model = fit(table, test_size=0, missing="-999")
    assert (model.encoder.features[0].low, model.encoder.features[0].fill) == (1, 5)
    assert len(set(answers(model, [[-999], ["-999.0"], [None], [5]], "score"))) == 1


def test_a_stray_word_means_the_same_everywhere():
    table = "x,y / " + " / ".join(f"{k}.5,{'ab'[k > 30]}" for k in range(60)) + " / oops,a"
    model = fit(table, test_size=0)
    assert answers(model, [["oops"]], "score") == answers(model, [[None]], "score")
    assert [bool(row["prediction_error"]) for row in scored(model, table)[0]] == [False] * 60 + [
        True
    ]  # it has no value
    report = accuracy(model, f"{table} / other,b")
    assert (report["total"], "Line 63" in messages(report["warnings"], "rows_failed")) == (61, True)
