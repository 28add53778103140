import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from svm_service.errors import ServiceError
from svm_service.model import file
from svm_service.model import file as model_file
from svm_service.scoring.any_model import read_untrusted
from tests.samples import tickets
from tests.tabular import answers, fit


@given(
    arrays(
        float, st.tuples(st.integers(1, 5), st.integers(1, 9)), elements=st.floats(-1e300, 1e300) | st.integers(-9, 9)
    )
)
def test_packing_loses_nothing(weights):
    assert np.array_equal(model_file.unpacked(*model_file.packed(weights), weights.shape), weights)


def test_a_large_text_model_is_rounded_and_stored_as_it_was_scored(monkeypatch):
    exact = fit(tickets())
    file.write(exact, whole := io.BytesIO())
    monkeypatch.setattr(model_file, "_PACKED_FROM", 1)
    monkeypatch.setattr(model_file, "_MOST_EXACT", 1)
    model = fit(tickets())
    step = model.facts.solver.rounded_to
    assert exact.facts.solver.rounded_to is None
    assert 0 < np.abs(model.machine.weights - exact.machine.weights).max() <= step / 2
    file.write(model, small := io.BytesIO())
    assert whole.tell() - small.tell() > 0.6 * model.machine.weights.nbytes
    small.seek(0)
    assert np.array_equal(read_untrusted(small, 2**24).machine.weights, model.machine.weights)
    asked = [["stolen card"], ["pasword"]]
    assert answers(model, asked, "label") == answers(exact, asked, "label")
    # The limit is on what it takes in memory.
    with pytest.raises(ServiceError, match="Unpacked"):
        read_untrusted(small, len(small.getvalue()) + model.machine.weights.nbytes // 2)
