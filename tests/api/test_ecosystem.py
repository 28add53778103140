"""The Open Inference Protocol with tritonclient, and ONNX with onnxruntime."""

import io
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.service import IRIS3, as_csv, mixed_table

FLOWERS = pd.read_csv(io.BytesIO(IRIS3)).drop(columns="species")


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def tensor(name, values, **how):
    return triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)).set_data_from_numpy(values, **how)


def answers(server, frame, model):
    rows = server.predict({"instances": json.loads(frame.to_json(orient="records"))}, model=model).json()["predictions"]
    return [row["label"] for row in rows], [row["score"] for row in rows]


def columns(frame):
    return {
        name: column.to_numpy(float) if column.dtype == float else column.fillna("").to_numpy(object)
        for name, column in frame.items()
    }


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("default", "1")
    assert not client.is_model_ready("nothing")
    assert client.get_server_metadata()["name"] == "svm-service"
    metadata = client.get_model_metadata("default")
    assert (metadata["versions"], metadata["inputs"][0]["shape"]) == (["1"], [-1, 4])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("binary", [True, False])
def test_one_matrix(server, client, dtype, binary):
    labels, scores = answers(server, FLOWERS, "default")
    outputs = None if binary else [triton.InferRequestedOutput(name, binary_data=False) for name in ("score", "label")]
    result = client.infer("default", [tensor("x", FLOWERS.to_numpy(dtype), binary_data=binary)], "1", outputs, "r7")
    assert result.as_numpy("label").astype(str).tolist() == labels
    assert result.as_numpy("score") == pytest.approx(scores, abs=1e-5)
    assert result.get_response().items() >= {"id": "r7", "model_version": "1"}.items()


def test_one_tensor_for_each_column(server, client, name):
    frame = mixed_table()
    server.train(as_csv(frame), model=name)
    result = client.infer(name, [tensor(*column) for column in reversed(columns(frame).items())])
    assert result.as_numpy("label").astype(str).tolist() == answers(server, frame, name)[0]
    by_column = client.infer("default", [tensor(key, values[:, None]) for key, values in columns(FLOWERS).items()])
    assert by_column.as_numpy("score") == pytest.approx(answers(server, FLOWERS, "default")[1])


@pytest.mark.parametrize(
    ("values", "words"),
    [(np.ones((2, 3)), r"\[-1, 4\]"), (np.full((1, 4), np.nan), "no value"), (np.full((1, 4), np.inf), "too large")],
)
def test_errors_reach_the_client(client, values, words):
    with pytest.raises(InferenceServerException, match=rf"\[400\].*{words}"):
        client.infer("default", [tensor("x", values)])


@pytest.mark.parametrize(
    ("datatype", "size", "data"), [("FP64", 32, bytes(31)), ("FP64", 31, bytes(31)), ("BYTES", 5, b"\xff" * 5)]
)
def test_torn_binary_tensors(server, datatype, size, data):
    head = json.dumps(
        {"inputs": [{"name": "x", "shape": [1, 4], "datatype": datatype, "parameters": {"binary_data_size": size}}]}
    )
    headers = {"Inference-Header-Content-Length": str(len(head))}
    reply = server.post("/v2/models/default/infer", content=head.encode() + data, headers=headers)
    assert reply.status_code == 400
    assert "'x'" in reply.json()["error"]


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
    labels, scores = exported(server, name).run(["label", "score"], {k: v[:, None] for k, v in columns(frame).items()})
    expected_labels, expected_scores = answers(server, frame, name)
    assert labels.tolist() == expected_labels
    assert scores == pytest.approx(expected_scores, abs=1e-9)


def test_onnx_takes_one_matrix_when_all_columns_are_numbers(server):
    (labels,) = exported(server, "default").run(["label"], {"input": FLOWERS.to_numpy()})
    assert labels.tolist() == answers(server, FLOWERS, "default")[0]
