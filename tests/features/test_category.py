import numpy as np
import pandas as pd
import pytest

from tests.tabular import fit, plane, predict


def test_many_valued_categories_are_sparse_and_give_the_same_optimum():
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=(3000, 3))
    frame = (
        pd.DataFrame(codes).map("v{}".format).add_prefix("c").assign(y=(codes % 2).sum(axis=1) + rng.random(3000) > 2)
    )
    model = fit(frame, max_levels=300, calibrate=False)
    assert (model.encoder.is_sparse, model.encoder.width, model.facts.solver.converged) == (True, 900, True)
    exact = fit(frame, max_levels=300, calibrate=False, solver="newton")
    assert model.facts.solver.objective == pytest.approx(exact.facts.solver.objective, rel=2e-6)
    assert plane(model).shape == (1, 901)


def test_rare_levels_are_pooled():
    table = "c,y / " + " / ".join(f"{level},{'ab'[k % 2]}" for k, level in enumerate("pppppqqqqrrss"))
    assert fit(table, {"max_levels": 2}, test_size=0).encoder.terms == ["c=p", "c=q", "c=(other)"]


def test_any_spelling_of_no():
    model = fit("paid,y / true,a / true,a / false,b / false,b", test_size=0)
    reply = predict(model, [["no"], [0], [False], ["N"], ["false"]])
    assert (len({row["score"] for row in reply["predictions"]}), reply["warnings"]) == (1, [])
