import numpy as np

from tests import datasets
from tests.samples import table_of
from tests.tabular import fit


def test_ten_columns_among_thousands_are_found():
    table = table_of(*datasets.few_that_matter(700, 2000, seed=7))
    model = fit(table[:200], test_file=table[200:], target="y", kernel="auto")
    assert model.held_out.accuracy > 0.94
    assert set(np.flatnonzero(model.machine.warp.scales)) >= set(range(10))
