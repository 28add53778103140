import io
import json
import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from svm_service.errors import Conflict, ServiceError
from svm_service.features import sentence_encoder
from svm_service.limits import usable_cores
from svm_service.model import file as model_format
from svm_service.model.export import write_onnx
from tests.programs import lacking
from tests.samples import tickets
from tests.storage.make_fixture import RELEASES
from tests.tabular import answers, as_file, fit, predict

LONG = [["so " * count + "I need money for a house"] for count in (100, 140)]


@pytest.fixture
def encoder():
    try:
        return sentence_encoder.current()
    except Conflict as error:
        lacking(error.detail)


def test_a_pretrained_encoder(encoder, monkeypatch, tmp_path):
    model = fit(tickets(), embed=True)
    with pytest.raises(ServiceError, match=r"ONNX cannot encode .* Train without `embed`"):
        write_onnx(model, io.BytesIO(), "tickets")
    assert answers(model, [["somebody took my Visa"], ["borrowing money, mortgage"]], "label") == ["card", "loan"]
    model.encoder.features[0].encoder.sha256 = "0" * 64
    with pytest.raises(Conflict, match="trained with the text encoder") as other:
        predict(model, {"message": "hello"})
    monkeypatch.setenv("SVM_TEXT_ENCODER", str(tmp_path))
    with pytest.raises(Conflict, match="set SVM_TEXT_ENCODER to their folder") as absent:
        fit(tickets(), embed=True)
    assert (other.value.code, absent.value.code) == ("wrong_encoder", "encoder_unavailable")


def written(model):
    model_format.write(model, file := io.BytesIO())
    return file.getvalue()


def test_a_new_version_reads_256_tokens_of_a_pinned_revision(encoder):
    model = fit(tickets(30), embed=True)
    record = model.encoder.features[0].encoder
    assert (record.max_tokens, record.revision) == (256, "751bff37182d3f1213fa05d7196b954e230abad9")
    for count, differ in ((250, True), (254, False)):
        first, second = encoder.embed(["so " * count + word for word in ("cat", "bank")], record)
        assert (np.abs(first - second).max() > 1e-6) == differ


def test_a_stored_version_keeps_its_answers(encoder):
    with (RELEASES / "4be0415-embed.model").open("rb") as file:
        model = model_format.read(file)
    assert answers(model, LONG, "score") == pytest.approx([0.6460558374476704, 0.32227534647877176], abs=1e-5)
    again = model_format.read(as_file(written(model)))
    assert answers(again, LONG, "score") == answers(model, LONG, "score")


def test_it_uses_no_more_threads_than_it_has_cores(encoder):
    assert encoder._session.get_session_options().intra_op_num_threads == usable_cores()


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("plain", {}, "no 1_Pooling/config.json"),
        ("dense", {"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "the steps 'Dense'"),
        ("max", {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "pools its tokens otherwise"),
        ("bge", {"1_Pooling/config.json": {"pooling_mode_cls_token": True}}, ["[CLS]"]),
        (
            "e5-small-v2",
            {"1_Pooling/config.json": {"pooling_mode_mean_tokens": True}},
            ["[CLS]", "query", ":", "my", "card", "[SEP]"],
        ),
        (
            "prompted",
            {
                "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
                "sentence_bert_config.json": {"max_seq_length": 4},
                "config_sentence_transformers.json": {"prompts": {"p": "topic "}, "default_prompt_name": "p"},
            },
            ["[CLS]", "topic", "my", "[SEP]"],
        ),
    ],
)
def test_an_encoders_own_configuration_is_followed_or_it_is_refused(
    encoder, monkeypatch, tmp_path, name, files, expected
):
    """This encoder gives each token a fixed vector, so the tokens that were pooled can be told from the result."""
    vocabulary = json.loads(encoder.files.tokenizer.read_text())["model"]["vocab"]
    vectors = np.random.default_rng(0).normal(size=(len(vocabulary), 4)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gather", ["vectors", "input_ids"], ["states"])],
        "lookup",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [None, None])],
        [helper.make_tensor_value_info("states", TensorProto.FLOAT, [None, None, 4])],
        [numpy_helper.from_array(vectors, "vectors")],
    )
    (folder := tmp_path / name).joinpath("1_Pooling").mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    shutil.copy(encoder.files.tokenizer, folder / "tokenizer.json")
    for path, content in files.items():
        (folder / path).write_text(json.dumps(content))
    monkeypatch.setenv("SVM_TEXT_ENCODER", str(folder))
    own = sentence_encoder.current()
    if isinstance(expected, str):
        with pytest.raises(Conflict, match=expected) as caught:
            fit(tickets(30), embed=True)
        assert caught.value.code == "encoder_unsupported"
    else:
        mean = vectors[[vocabulary[token] for token in expected]].mean(axis=0)
        assert own.embed(["my card"], own.record())[0] == pytest.approx(mean / np.linalg.norm(mean), abs=1e-6)
