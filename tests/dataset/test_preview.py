"""A preview agrees with training, however long the table is and however it is sorted."""

import numpy as np
import pandas as pd
import pytest

from svm_service.dataset.preview import preview_of
from svm_service.limits import Cancellation, TableLimits
from svm_service.schemas.options import ColumnOptions
from tests.tabular import as_file, fit


def preview(table, **options):
    return preview_of(as_file(table), ColumnOptions(**options), TableLimits(), Cancellation())


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_long_sorted_table_is_judged_by_all_its_rows(monkeypatch, form):
    monkeypatch.setattr("svm_service.tables.sample._SAMPLE_CELLS", 5000)
    rows = np.arange(200_000)
    table = pd.DataFrame({"n": rows + 1, "same": 7, "late": 1 * (rows == 199_000), "size": np.sin(rows).round(4)})
    table["label"] = np.where(rows < 199_990, "fine", "fraud")
    found = preview(table if form == "csv" else table.to_parquet())
    assert (found.rows, found.complete, found.error, found.classes) == (200_000, False, None, ["fine", "fraud"])
    assert [column.reason_code for column in found.columns] == ["row_number", "constant", None, None, None]


def test_the_other_part_of_a_sum_still_leaks():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson([20, 30, 40, 50], (300, 4)), columns=["warmth", "casual", "members", "wind"])
    table["rented"] = table.casual + table.members + 0.5
    options = {"target": "rented", "task": "regression"}
    for ignore, leaks in [("casual", [["members"]]), ("casual,members", [])]:
        for notices in (
            preview(table, ignore=ignore, **options).warnings,
            fit(table, ignore=ignore, **options).facts.warnings,
        ):
            assert [notice.columns for notice in notices if notice.code == "possible_leak"] == leaks
