import numpy as np
import pytest

from tests.drift_trials import drift_trials
from tests.samples import TABLE


def test_drift_words_are_true_and_a_few_wild_or_broken_values_show(client, name):
    frame = TABLE.assign(children=np.where(TABLE.index % 4, 0, 1 + TABLE.index % 3))
    client.train(frame, model=name)
    assert "'children': values of about 0 or less went from 7" in client.drift(name, frame.assign(children=0)).detail
    wild = client.drift(name, frame.assign(size=frame["size"].mask(frame.index % 20 == 0, 1e6)))
    assert [column.name for column in wild.columns if column.drifted] == ["size"]
    broken = frame.assign(size=frame["size"].astype(str).mask(frame.index % 3 == 0, "USD?"))
    assert "leaves out 300 rows that cannot be read" in client.drift(name, broken).detail


@pytest.mark.parametrize("name", ["bank", "Telco"])
def test_drift_is_quiet_on_held_out_rows_and_names_a_moved_column(name):
    false_alarms, found = drift_trials(name)
    assert false_alarms <= 5
    assert found >= 95
