import numpy as np
import pandas as pd
import pytest

from svm_service.errors import ServiceError
from tests.tabular import messages, read


def test_finding_the_label():
    rows = " / ".join(f"{'pq'[k % 2]},{k * 7 % 31}.5,{k * 11 % 53}.25" for k in range(60))
    assert not messages(read(f"Class,a,b / {rows}").notices, "target_guessed")
    assert "'kind'" in messages(read(f"thing,a,b / {rows}".replace("thing", "kind")).notices, "target_guessed")
    assert read(f"u,a,b / {rows}", target="1").target.name == "u"
    with pytest.raises(ServiceError, match=r"'b'.*'u'"):
        read(f"u,a,b / {rows}", target="b", task="classification")
    with pytest.raises(ServiceError, match="the columns are 'u', 'a', 'b'"):
        read(f"u,a,b / {rows}", target="nope")


@pytest.mark.parametrize(("first", "target"), [(range(30, 70), "price"), (range(1, 41), "first")])
def test_a_first_column_of_many_numbers_is_the_label_only_if_they_are_codes(first, target):
    frame = pd.DataFrame({"first": np.repeat(first, 10), "rooms": np.arange(400) % 4})
    assert read(frame.assign(price=np.random.default_rng(0).normal(3000, 500, 400))).target.name == target
