"""Model files from strangers, ONNX probabilities, and what counts as drift."""

import io

import numpy as np
import onnxruntime
import orjson
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from app.errors import BadData, TooLarge
from app.model import file as model_format
from app.model import untrusted
from app.services.export import to_onnx
from app.settings import MB
from tests.drift_trials import drift_trials
from tests.service import mixed_table
from tests.tabular import answers, fit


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
    false_alarms, found = drift_trials(name)
    assert false_alarms <= 5
    assert found >= 95
