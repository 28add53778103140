import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from tests.samples import FLOWERS, as_tensors, labels_and_scores
from tests.service import IRIS, as_csv, mixed_table
from tests.tabular import answers, fit, to_onnx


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


def exported(server, name):
    content = server.get(f"/models/{name}/export", params={"format": "onnx"}).raise_for_status().content
    onnx.checker.check_model(content, full_check=True)
    return onnxruntime.InferenceSession(content)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("classes", [2, 4])
def test_onnx_with_categories_and_gaps(server, name, kernel, classes):
    frame = mixed_table(classes=classes)
    server.train(as_csv(frame), model=name, kernel=kernel, coef0=1)
    frame = frame.drop(columns="label")
    frame.loc[:3, "colour"] = ["purple", " RED", "?", "Blue "]
    labels, scores = exported(server, name).run(
        ["label", "score"], {k: v[:, None] for k, v in as_tensors(frame).items()}
    )
    expected_labels, expected_scores = labels_and_scores(server, frame, name)
    assert labels.tolist() == expected_labels
    assert scores == pytest.approx(expected_scores, abs=1e-9)


def test_onnx_takes_one_matrix_when_all_columns_are_numbers(server):
    (labels,) = exported(server, "default").run(["label"], {"input": FLOWERS.to_numpy()})
    assert labels.tolist() == labels_and_scores(server, FLOWERS, "default")[0]


def test_onnx_holds_large_vectors_in_blocks(monkeypatch):
    monkeypatch.setattr("svm_service.model.export.graph._CELLS_IN_A_CONSTANT", 50)
    model = fit(IRIS, kernel="rbf")
    rows = np.random.default_rng(0).uniform(1, 6, (20, 4))
    (scores,) = onnxruntime.InferenceSession(to_onnx(model, "m")).run(["score"], {"input": rows})
    assert scores == pytest.approx(answers(model, rows, "score"))
