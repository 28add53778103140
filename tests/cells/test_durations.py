"""Durations as people and programs write them."""

from datetime import timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svm_service.cells import durations


@pytest.mark.parametrize(
    "text",
    [
        "2h 50m",
        "2h50",
        "2 hrs, 50 mins",
        "2 hours and 50 minutes",
        "170 min",
        "PT2H50M",
        "2:50",
        "02:50:00",
        "2 Std. 50 Min.",
    ],
)
def test_spellings(text):
    assert durations.parse(text) == 10_200


@pytest.mark.parametrize(
    "text", ["", "p", "50", "2 kg", "3 months", "P1M", "5m 2h", "2:75", "10:00 pm", "2024-01-01", "h"]
)
def test_other_texts(text):
    assert durations.parse(text) is None


@given(st.integers(-(10**10), 10**10))
def test_python_and_pandas_spellings_come_back(milliseconds):
    span = timedelta(milliseconds=milliseconds)
    for text in (str(span), str(pd.Timedelta(span)), *[pd.Timedelta(span).isoformat()] * (milliseconds >= 0)):
        assert durations.parse(text) == pytest.approx(milliseconds / 1000)


def test_race_times_count_minutes():
    cells = ["59:10", "1:02:03", "58:10.5"]
    assert [durations.parse(cell, durations.unit_before_colon(cells)) for cell in cells] == [3550, 3723, 3490.5]
