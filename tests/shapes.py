"""The small, wide, long and dated tables, with the peers' losses. Benchmarks use them too."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from tests import datasets

FASHION = Path("/usr/share/datasets/fashion-mnist")  # of Debian's dataset-fashion-mnist


@cache
def tables():
    return {table.name: table for table in pd.read_csv(datasets.path("shapes/anchors.tsv"), sep="\t").itertuples()}


def _fashion(rows=25_000):
    images = np.frombuffer(gzip.decompress((FASHION / "train-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((FASHION / "train-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    table = (
        pd.DataFrame(images.reshape(-1, 784)[:rows]).add_prefix("p").assign(y=[f"c{code}" for code in labels[:rows]])
    )
    return table.sample(frac=1, random_state=0)


def splits(name):
    """Pairs of CSV files, to train and to test on: by time, three folds of a small table, or every fifth row."""
    if name == "fashion":
        table = _fashion()
    else:
        table = pd.read_csv(datasets.path(f"shapes/{name}.csv.gz"), dtype=str, keep_default_na=False)
    places = np.arange(len(table))
    tested = [places % 3 == fold for fold in range(3)] if len(table) < 1500 else [places % 5 == 4]
    if options(name).get("time"):
        tested = [places >= len(table) * 4 // 5]
    return [[rows.to_csv(index=False).encode() for rows in (table[~is_test], table[is_test])] for is_test in tested]


def options(name):
    table = tables()[name]
    return {"target": table.target} | ({"time": table.time} if isinstance(table.time, str) else {})
