"""Text, dates and sparse rows."""

import io
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer

from app.errors import BadData, Conflict
from app.model import dates, pretrained, weights
from app.model.batch import ListBatch
from app.services.export import to_onnx
from tests.programs import lacking
from tests.tabular import accuracy, answers, fit, messages, plane, predict, read, scored

TOPICS = {
    "card": ["my card is lost", "the card was stolen", "我的银行卡丢了"],
    "loan": ["I need a loan", "what is the loan rate", "我想申请贷款"],
    "login": ["cannot log in", "reset my password", "忘记密码了"],
}


def tickets(rows=150):
    rng = np.random.default_rng(0)
    topics = rng.choice(list(TOPICS), rows)
    texts = [f"hello, {rng.choice(TOPICS[topic])} since day {k}" for k, topic in enumerate(topics)]
    return pd.DataFrame({"message": texts, "topic": topics})


def test_terms_are_scikit_learns_tf_idf():
    frame = pd.DataFrame({"m": ["the cat sat", "the dog sat down down", "one cat, two dogs"] * 2, "y": list("aba") * 2})
    encoder = fit(frame, text="m", test_size=0).encoder
    X = encoder.encode(encoder.read(ListBatch(frame["m"].tolist(), 1, str), [0])).toarray()
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform(frame["m"])
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True).fit_transform(frame["m"])
    assert pytest.approx(sparse.hstack([words, runs]).toarray()) == X


def test_text_alone_just_works_in_any_script():
    model = fit(tickets())
    assert answers(model, [["stolen CARD!"], ["贷款"], ["pasword"]], "label") == ["card", "loan", "login"]
    reply = predict(model, {"message": "hello, where is my loan"}, explain=True, probabilities=True)
    assert next(iter(reply["explanation"]["words"]["message"])) == "loan"
    assert max(reply["probabilities"], key=reply["probabilities"].get) == "loan"
    assert weights.top_terms(model)["loan"][0].term == "message:loan"
    with pytest.raises(BadData, match="ONNX cannot read 'message', a text column"):
        to_onnx(model, "m")


def test_top_terms_that_tie_are_in_alphabetical_order():
    slogan = " ".join(f"word{k}" for k in range(100, 200))
    frame = pd.DataFrame({"m": [slogan, "something else"] * 10, "y": list("ab") * 10})
    listed = [top.term for top in weights.top_terms(fit(frame, text="m"))["a"]]
    assert listed[:3] == ["m:word100", "m:word100 word101", "m:word101"]
    assert listed == sorted(listed)


def test_the_vocabulary_comes_from_the_training_rows_alone():
    model = fit(tickets())
    numbers = [word for word in model.encoder.features[0].words if word.isdecimal()]
    assert len(numbers) == model.facts.rows.train < 150


def test_texts_of_signs_alone_have_runs_but_no_words():
    model = fit(pd.DataFrame({"m": [":-)", "", ":-("] * 8, "y": list("aab") * 8}), text="m")
    assert model.encoder.features[0].words == []
    assert answers(model, [[":-)"], [":-("]], "label") == ["a", "b"]


def test_empty_huge_and_unseen_texts():
    model = fit(tickets())
    assert messages(predict(model, {"message": ""})["warnings"], "gaps_filled")
    assert messages(predict(model, {"message": "Ωμέγα"})["warnings"], "unseen_text")
    assert predict(model, {"message": "loan " * 10**6})["label"] == "loan"


def test_text_and_dates_are_left_out_with_the_field_that_brings_them_in():
    frame = tickets().assign(sent=pd.date_range("2024-01-01", periods=150).strftime("%d %b %Y"), x=np.arange(150) % 7)
    data = read(frame, target="topic")
    assert [column.name for column in data.features] == ["x"]
    assert all(field in messages(data.notices, "column_dropped") for field in ("text=message", "dates=sent"))
    model = fit(frame, target="topic", text="message", dates="sent", tune=True)
    assert [feature.type for feature in model.encoder.features] == ["text", "date", "number"]
    assert model.held_out.accuracy > 0.95


def test_a_pretrained_encoder(monkeypatch, tmp_path):
    try:
        pretrained.current()
    except Conflict as error:
        lacking(error.detail)
    model = fit(tickets(), embed=True)
    assert answers(model, [["somebody took my Visa"], ["borrowing money, mortgage"]], "label") == ["card", "loan"]
    model.encoder.features[0].encoder.sha256 = "0" * 64
    with pytest.raises(Conflict, match="trained with the text encoder"):
        predict(model, {"message": "hello"})
    monkeypatch.setenv("SVM_TEXT_ENCODER", str(tmp_path))
    with pytest.raises(Conflict, match="set SVM_TEXT_ENCODER to their folder"):
        fit(tickets(), embed=True)


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15T14:30:00", "2024-03-15T16:30+02:00", "2024-03-15 14:30 UTC", "15/03/2024 14:30", "3/15/24 2:30 PM",
        "15.03.2024 14:30 Uhr", "Fri, 15 Mar 2024 09:30:00 -0500", "March 15th, 2024 at 2:30pm", "15. März 2024 14:30",
        "15 de marzo de 2024 14:30", "2024年3月15日 14:30", "Fri Mar 15 10:30:00 EDT 2024", "15-Mar-24 14:30",
        "2024/3/15 14:30", 1710513000, 1710513000000, 45366.604166666664, datetime(2024, 3, 15, 14, 30),
    ],
)  # fmt: skip
def test_spellings_of_one_moment(cell):
    assert dates.parse(cell, None) == datetime(2024, 3, 15, 14, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("cell", ["Marketing 12", "3-5", "12.5", "31/31/2024", "1.2.3", "room 12", "May"])
def test_what_is_no_date(cell):
    assert not dates.is_date(cell)


def test_dates_teach_the_weekday_and_keep_their_order():
    days = pd.date_range("2023-01-01", periods=400)
    frame = pd.DataFrame({"day": days.strftime("%m/%d/%Y"), "y": np.where(days.day_of_week >= 5, "rest", "work")})
    model = fit(frame)
    assert (model.held_out.accuracy, model.encoder.features[0].cycles) == (1, ["month", "weekday"])
    assert answers(model, [["03/02/2024"], ["2024-02-02"]], "label") == ["rest", "work"]
    later = "day / 02/03/2024 / 13/03/2024"
    assert "date_order" in scored(model, later)[0][1]["prediction_error"]
    assert [row["predicted_label"] for row in scored(model, later, date_order="dmy")[0]] == ["rest", "work"]
    with pytest.raises(BadData, match="Give date_order=dmy or date_order=mdy"):
        fit(frame[days.day <= 12])
    assert fit(frame[days.day <= 12], date_order="mdy").held_out.accuracy == 1


@pytest.mark.parametrize("kernel", ["rbf", "laplace", "poly"])
def test_a_kernel_model_keeps_working_on_later_dates(kernel):
    x = np.random.default_rng(0).normal(size=(2, 600))
    frame = pd.DataFrame({"x": x[0], "day": pd.date_range("2024-01-01", periods=600, freq="4h").astype(str)})
    model = fit(frame.assign(y=x[0] > 0.5), kernel=kernel, dates="day", target="y")
    for day in ("2024-05-20", "2031-02-03"):
        report = accuracy(model, pd.DataFrame({"x": x[1], "day": day, "y": x[1] > 0.5}))
        assert report["accuracy"] > 0.88


def test_a_linear_model_carries_a_trend_on():
    days = pd.date_range("2022-01-01", periods=1100)
    frame = pd.DataFrame({"day": days.astype(str), "price": 100.0 + np.arange(1100)})
    model = fit(frame[:730], target="price", task="regression")
    assert answers(model, frame[["day"]][-1:], "value") == [pytest.approx(1199, rel=0.1)]


def test_a_row_is_not_odd_for_being_later():
    hours = pd.date_range("2026-01-01", periods=24 * 400, freq="h")
    frame = pd.DataFrame({"time": hours.astype(str), "heat": np.random.default_rng(0).normal(70, 1, len(hours))})
    model = fit(frame[: 24 * 90], task="anomaly", dates="auto")
    for later in (frame[24 * 90 : 24 * 120], frame[-720:]):
        assert 0.02 < answers(model, later, "label").count("anomaly") / 720 < 0.1
    assert answers(model, frame[-1:].assign(heat=76), "label") == ["anomaly"]


@pytest.mark.parametrize("dates", [None, "auto"])
def test_nor_for_a_number_that_tells_the_time(dates):
    hours = pd.date_range("2025-10-01", periods=24 * 122, freq="h", unit="ms")
    clocks = {"year": hours.year, "Month": hours.month, "created_at": hours.astype("int64")}
    frame = pd.DataFrame(clocks).assign(heat=np.random.default_rng(0).normal(70, 1, len(hours)))
    model = fit(frame[:-720], task="anomaly", dates=dates)
    assert model.encoder.names == ["created_at", "heat"][dates is None :]
    assert 0.02 < answers(model, frame[-720:], "label").count("anomaly") / 720 < 0.1
    forecast = fit(frame)
    assert forecast.facts.target == "heat"
    assert "'year' tells the time" in messages(forecast.facts.warnings, "time_as_number")


def test_a_server_logs_time():
    assert dates.parse("[15/Mar/2024:15:30:00 +0100]", None) == datetime(2024, 3, 15, 14, 30, tzinfo=UTC).timestamp()


def test_auto_finds_text_and_dates_beside_a_column_of_that_name():
    frame = tickets().assign(auto=["diesel", "petrol"] * 75)
    for text, kinds in {"auto": ["text", "category"], '"auto"': ["text"]}.items():
        model = fit(frame, text=text, dates="auto", target="topic")
        assert [feature.type for feature in model.encoder.features] == kinds


def libsvm(X, y):
    X = sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    dump_svmlight_file(X, y, file := io.BytesIO(), zero_based=False)
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "gamma": 0.1}, {"task": "regression"}])
def test_libsvm_gives_the_model_of_its_dense_table(options):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(200, 8)) * (rng.random((200, 8)) < 0.5)).round(3)
    y = np.digitize(X.sum(axis=1), [-1, 1])
    frame = pd.DataFrame(X, columns=[f"x{k}" for k in range(1, 9)])
    tight = {"tolerance": 1e-9} | options
    model, dense = fit(libsvm(sparse.csr_array(X), y), **tight), fit(frame.assign(label=y), **tight)
    figure = model.task.outputs[-1]
    expected = pytest.approx(answers(dense, frame, figure), abs=1e-3)
    rows = [{name: value for name, value in row.items() if value} for row in frame.to_dict("records")]
    assert answers(model, rows, figure) == expected
    assert answers(model, X, figure) == expected
    for table in (frame, libsvm(sparse.csr_array(X), y)):
        assert [float(row[f"predicted_{figure}"]) for row in scored(model, table)[0]] == expected


def test_a_billion_columns_cost_what_they_hold():
    rows = [f"{k % 2} {1 + k % 2}:1 {1_000_000_000 - k}:0.5" for k in range(700)]
    model = fit("\n".join(rows).encode(), scale="none")
    assert (model.encoder.width, model.facts.solver.name, model.facts.solver.converged) == (562, "coordinate", True)
    assert predict(model, {"x2": 1, "x77": 5})["label"] == "1"
    assert accuracy(model, "\n".join(rows).encode())["accuracy"] == 1


def test_many_valued_categories_are_sparse_and_give_the_same_optimum():
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=(3000, 3))
    frame = (
        pd.DataFrame(codes).map("v{}".format).add_prefix("c").assign(y=(codes % 2).sum(axis=1) + rng.random(3000) > 2)
    )
    model = fit(frame, max_levels=300, calibrate=False)
    assert (model.encoder.is_sparse, model.encoder.width, model.facts.solver.converged) == (True, 900, True)
    exact = fit(frame, max_levels=300, calibrate=False, solver="newton")
    assert model.facts.solver.objective == pytest.approx(exact.facts.solver.objective, rel=2e-6)
    assert plane(model).shape == (1, 901)
