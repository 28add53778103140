import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svm_service.dataset.splits import Splitter
from svm_service.errors import BadData
from tests.samples import LATER, RARE
from tests.tabular import accuracy, fit


@pytest.mark.parametrize(("cell", "words"), [("-1", "Line 4: 'n' is '-1'"), ("", "Line 4: 'n' is missing")])
def test_a_bad_weight_is_named_with_its_line(cell, words):
    with pytest.raises(BadData, match=words):
        fit(f"x,n,y / 1,1,a / 2,2,a / 8,{cell},b / 9,1,b", weight="n")


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_no_split_breaks_a_group_or_looks_ahead(seed, has_groups, has_times):
    rng = np.random.default_rng(seed)
    groups, times = rng.integers(25, size=200), rng.integers(30, size=200).astype(float)
    splitter = Splitter(rng.integers(3, size=200), seed, groups if has_groups else None, times if has_times else None)
    assert len(splitter.hold_out(0.3).test)
    for train_rows, test_rows in [splitter.hold_out(0.3), *splitter.folds(5)]:
        assert not {*train_rows} & {*test_rows}
        assert not has_groups or not {*groups[train_rows]} & {*groups[test_rows]}
        assert not has_times or times[train_rows].max() < times[test_rows].min()


def test_later_rows_and_test_files_are_held_out():
    frame = RARE[:1000].assign(day=np.tile(pd.date_range("2024-01-01", periods=100).strftime("%d/%m/%Y"), 10))
    facts = fit(frame, time="day", folds=3, tune=True).facts
    assert (facts.split.held_out_from, facts.rows.test, facts.dropped) == ("2024-03-21", 200, [])
    assert "day" not in fit(frame, time="day", ignore="day").encoder.names
    model = fit(RARE, test_file=LATER)
    assert (model.facts.rows.train, model.facts.split.kind) == (4000, "test_file")
    assert model.held_out.confusion == accuracy(model, LATER)["confusion"]
    with pytest.raises(BadData, match="In `test_file`: The file lacks 'a'"):
        fit(RARE, test_file=LATER.drop(columns="a"))
