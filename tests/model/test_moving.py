"""Model files from strangers, ONNX probabilities, and what counts as drift."""

import io

import numpy as np
import onnxruntime
import orjson
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from app.errors import BadData, TooLarge
from app.leash import Leash
from app.model import file as model_format
from app.model import untrusted
from app.options import ReadOptions
from app.services import files
from app.services.export import to_onnx
from app.services.served import Served
from app.settings import MB, TableLimits
from tests import datasets
from tests.service import mixed_table
from tests.tabular import answers, as_file, fit


def arrays_of(model):
    model_format.write(model, file := io.BytesIO())
    file.seek(0)
    return dict(np.load(file))


def imported(arrays, save=np.savez):
    save(file := io.BytesIO(), **arrays)
    return untrusted.read(file, 10 * MB)


@pytest.mark.parametrize("kernel", ["linear", "laplace"])
def test_every_array_is_checked(kernel):
    arrays = arrays_of(fit(mixed_table(), kernel=kernel))
    assert imported(arrays).facts.classes == ["A", "B", "C"]
    for name, array in arrays.items():
        wrong = [array.astype(object), np.full(array.shape, np.nan), np.stack([array, array])]
        wrong += [] if array.dtype == np.uint64 else [array[:-1]]  # any number of fingerprints will do
        for changed in wrong:
            with pytest.raises(BadData, match="damaged"):
                imported(arrays | {name: changed})


def test_a_newer_or_swollen_file_is_refused():
    arrays = arrays_of(fit(mixed_table()))
    newer = orjson.dumps(orjson.loads(arrays["manifest"].tobytes()) | {"format": 99})
    with pytest.raises(BadData, match="newer release"):
        imported(arrays | {"manifest": np.frombuffer(newer, np.uint8)})
    with pytest.raises(TooLarge):
        imported(arrays | {"array0": np.zeros(2 * MB)}, np.savez_compressed)


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
@pytest.mark.parametrize(("classes", "kernel"), [(2, "linear"), (3, "linear"), (7, "laplace")])
def test_onnx_gives_the_services_probabilities(classes, kernel, class_weight):
    X, y = make_blobs([150] + [40] * (classes - 1), 3, cluster_std=5, random_state=1)
    model = fit(pd.DataFrame(X, columns=list("abc")).assign(label=y), kernel=kernel, class_weight=class_weight)
    session = onnxruntime.InferenceSession(to_onnx(model, "blobs", 4, probabilities=True))
    rows = np.vstack([X, 9 * X])
    expected = pd.DataFrame(answers(model, rows, "probabilities", probabilities=True))
    assert session.run(["probabilities"], {"input": rows})[0] == pytest.approx(expected.to_numpy(), abs=1e-6)
    assert session.get_modelmeta().custom_metadata_map.items() >= {"model": "blobs", "version": "4"}.items()


@pytest.mark.parametrize("name", ["bank", "Telco"])
def test_drift_is_quiet_on_held_out_rows_and_names_a_moved_column(name):
    table = datasets.frame(name).sample(frac=1, random_state=0)
    train, test = table[:-1500], table[-1500:]
    served = Served("m", 1, fit(train, target="y"))
    rng = np.random.default_rng(0)

    def drift(rows):
        return files.drift_of(served, as_file(rows), ReadOptions(), TableLimits(), Leash())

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
    assert false_alarms <= 5
    assert found >= 95
