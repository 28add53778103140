"""The Open Inference Protocol with tritonclient."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.samples import FLOWERS, as_tensors, labels_and_scores
from tests.service import as_csv, mixed_table


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def tensor(name, values, **how):
    return triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)).set_data_from_numpy(values, **how)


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
    labels, scores = labels_and_scores(server, FLOWERS, "default")
    outputs = None if binary else [triton.InferRequestedOutput(name, binary_data=False) for name in ("score", "label")]
    result = client.infer("default", [tensor("x", FLOWERS.to_numpy(dtype), binary_data=binary)], "1", outputs, "r7")
    assert result.as_numpy("label").astype(str).tolist() == labels
    assert result.as_numpy("score") == pytest.approx(scores, abs=1e-5)
    assert result.get_response().items() >= {"id": "r7", "model_version": "1"}.items()


def test_one_tensor_for_each_column(server, client, name):
    frame = mixed_table()
    server.train(as_csv(frame), model=name)
    result = client.infer(name, [tensor(*column) for column in reversed(as_tensors(frame).items())])
    assert result.as_numpy("label").astype(str).tolist() == labels_and_scores(server, frame, name)[0]
    by_column = client.infer("default", [tensor(key, values[:, None]) for key, values in as_tensors(FLOWERS).items()])
    assert by_column.as_numpy("score") == pytest.approx(labels_and_scores(server, FLOWERS, "default")[1])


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
