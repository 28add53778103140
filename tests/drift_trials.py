"""How often drift is reported, with and without cause. A test and a benchmark share it."""

import numpy as np
import pandas as pd

from svm_service.limits import Cancellation, TableLimits
from svm_service.schemas.options import ReadOptions
from svm_service.scoring import files
from svm_service.scoring.served import ServedModel
from tests import datasets
from tests.tabular import as_file, fit


def drift_trials(name):
    """Of 100 samples of held-out rows: those flagged as they are, and those whose moved column is ranked first."""
    table = datasets.frame(name).sample(frac=1, random_state=0)
    train, test = table[:-1500], table[-1500:]
    served = ServedModel("m", 1, fit(train, target="y"))
    rng = np.random.default_rng(0)

    def drift(rows):
        return files.drift_of(served, as_file(rows), ReadOptions(), TableLimits(), Cancellation())

    false_alarms = found = 0
    for seed in range(100):
        rows = test.sample(1000, random_state=seed)
        false_alarms += drift(rows).drifted
        column = train.columns[seed % (train.shape[1] - 1)]
        if pd.api.types.is_numeric_dtype(rows[column]):
            rows[column] += rng.choice([-0.5, 0.5]) * train[column].std()
        else:
            value = rng.choice(train[column].value_counts(normalize=True).loc[lambda shares: shares < 0.75].index)
            rows.loc[rows.index[rows[column] != value][:200], column] = value
        worst = drift(rows).columns[0]
        found += worst.drifted and worst.name == column
    return false_alarms, found
