import numpy as np
import pandas as pd
import pytest

from svm_service.errors import BadData
from tests.samples import RARE, RICH, issues, table_of
from tests.service import mixed_table
from tests.storage.make_fixture import LIBSVM
from tests.tabular import answers, effects_of, fit, plane


def test_a_linear_models_effect_is_its_weight():
    model = fit(mixed_table(), target="size", ignore="label")
    weights = dict(zip(model.encoder.terms, plane(model)[0], strict=False))
    found = effects_of(model, "WEIGHT")
    assert np.diff(found["effects"]) / np.diff(found["values"]) == pytest.approx(weights["weight"])
    found = effects_of(model, "shop")
    assert found["values"] == ["North", "South"]
    assert np.diff(found["effects"]) == pytest.approx(weights["shop=South"] - weights["shop=North"])


def test_a_curve_is_found():
    X = np.random.default_rng(0).uniform(-2, 2, (1500, 2))
    found = effects_of(fit(table_of(X, X[:, 0] ** 2 + X[:, 1]), kernel="rbf"), "v0")
    assert np.std(np.array(found["effects"]) - np.square(found["values"])) < 0.1


def test_a_rare_class_keeps_its_share():
    model = fit(RARE)
    found = effects_of(model, "a")
    assert (found["measure"], found["label"]) == ("probability", "yes")
    for value, effect in list(zip(found["values"], found["effects"], strict=True))[::6]:
        rows = answers(model, RARE.assign(a=value), "probabilities", probabilities=True)
        assert effect == pytest.approx(pd.DataFrame(rows)["yes"].mean(), abs=0.04)


def test_every_task_and_kind():
    rich = fit(
        RICH.assign(tags=np.where(RICH["size"] > 10, "a;b", "c")), target="label", text="said", dates="day", tags="tags"
    )
    assert sorted(effects_of(rich, "tags")["values"]) == ["a", "b", "c"]
    assert len({pd.Timestamp(day).weekday() for day in effects_of(rich, "day")["values"]}) == 1
    several = effects_of(fit(issues(), task="multilabel", target="labels"), "b")
    assert (several["label"], several["effects"] == sorted(several["effects"])) == ("docs", True)
    assert effects_of(fit(mixed_table(), calibrate=False), "size")["measure"] == "share"
    assert effects_of(fit(mixed_table(), sure_precision=0.8), "size") == effects_of(fit(mixed_table()), "size")
    odd = effects_of(fit(RARE[["a", "b"]], task="anomaly"), "a")
    assert abs(odd["values"][np.argmax(odd["effects"])]) < 0.6
    assert np.ptp(effects_of(fit(LIBSVM), "x1")["effects"]) > 0.8
    for column, code in (("said", "no_effects"), ("label", "unknown_column")):
        with pytest.raises(BadData) as refusal:
            effects_of(rich, column)
        assert refusal.value.code == code
