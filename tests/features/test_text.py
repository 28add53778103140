from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from svm_service.cells.batch import ListBatch
from svm_service.features.text import commonest_ngrams, ngrams_in
from svm_service.model.inspection import top_terms
from tests.samples import tickets
from tests.tabular import answers, fit, messages, predict

CHARACTERS = {"analyzer": "char_wb", "ngram_range": (2, 5)}


def test_terms_are_scikit_learns_tf_idf():
    frame = pd.DataFrame({"m": ["the cat sat", "the dog sat down down", "one cat, two dogs"] * 2, "y": list("aba") * 2})
    encoder = fit(frame, text="m", test_size=0).encoder
    X = encoder.encode(encoder.read(ListBatch(frame["m"].tolist(), 1, str), [0])).toarray()
    (text,) = encoder.features
    blocks = []
    for terms, how in ((text.words, {"ngram_range": (1, 2)}), (text.char_ngrams, CHARACTERS)):
        assert sorted(terms) == list(TfidfVectorizer(**how).fit(frame["m"]).get_feature_names_out())
        blocks.append(TfidfVectorizer(vocabulary=terms, sublinear_tf=True, **how).fit_transform(frame["m"]))
    assert pytest.approx(sparse.hstack(blocks).toarray()) == X


@given(st.lists(st.text("ab é贷\U0001f600\ud800\0", max_size=12), min_size=1, max_size=6))
def test_ngrams_are_counted_as_if_each_were_a_string(texts):
    vocabulary, tokens, listed = commonest_ngrams(texts, np.ones(len(texts)))
    held = [{ngram for token in text.split() for ngram in ngrams_in(token)} for text in texts]
    assert dict(zip(*vocabulary, strict=True)) == Counter(ngram for own in held for ngram in own)
    for token, (start, end) in zip(tokens, pairwise(listed.indptr), strict=True):
        assert [vocabulary.terms[code] for code in listed.indices[start:end]] == ngrams_in(token)


def test_text_alone_just_works_in_any_script():
    model = fit(tickets())
    assert answers(model, [["stolen CARD!"], ["贷款"], ["pasword"]], "label") == ["card", "loan", "login"]
    reply = predict(model, {"message": "hello, where is my loan"}, explain=True, probabilities=True)
    assert next(iter(reply["explanation"]["words"]["message"])) == "loan"
    assert max(reply["probabilities"], key=reply["probabilities"].get) == "loan"
    assert top_terms(model)["loan"][0].term == "message:loan"


def test_top_terms_that_tie_are_in_alphabetical_order():
    slogan = " ".join(f"word{k}" for k in range(100, 200))
    frame = pd.DataFrame({"m": [slogan, "something else"] * 10, "y": list("ab") * 10})
    listed = [top.term for top in top_terms(fit(frame, text="m"))["a"]]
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


def test_documents_get_words_and_pairs_alone():
    frame = pd.DataFrame(
        {
            "m": [f"{word} {k} " + "some filler words " * 200 for k in range(10) for word in ("cat", "dog")],
            "y": list("ab") * 10,
        }
    )
    model = fit(frame, text="m", test_size=0, C=100)
    assert model.encoder.features[0].char_ngrams == []
    assert answers(model, [[cell] for cell in frame["m"][:2]], "label") == ["a", "b"]
    assert "cat" in predict(model, {"m": frame["m"][0]}, explain=True)["explanation"]["words"]["m"]


def documents():
    rng = np.random.default_rng(0)
    words = np.array([f"w{number}’s" for number in range(300)])
    labels = rng.choice(["a", "b"], 60)
    texts = [" ".join(rng.choice(words[100 * (label == "a") :], 400)) for label in labels]
    return pd.DataFrame({"text": [*texts[:-2], texts[0], None], "label": labels})


def test_an_empty_document_does_not_stall_the_solver(monkeypatch):
    monkeypatch.setattr("svm_service.svm.solvers.newton.solve", lambda *_: pytest.fail("coordinate descent gave up"))
    solver = fit(documents()).facts.solver
    assert (solver.converged, solver.iterations < 20_000) == (True, True)


def test_documents_that_are_read_again_give_the_same_model(monkeypatch):
    table = documents()
    kept = fit(table)
    monkeypatch.setattr("svm_service.dataset.loaded._TIDIED_FROM", 0)
    read_again = fit(table)
    assert (read_again.machine.weights == kept.machine.weights).all()
    assert read_again.held_out == kept.held_out


@pytest.mark.parametrize("target", ["topic", "price"])
def test_a_text_that_says_nothing_does_not_drown_one_that_does(target):
    rng = np.random.default_rng(0)
    vocabulary = np.array(["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 6)) for _ in range(80)])
    topics = rng.integers(4, size=1000)
    titles = vocabulary[rng.integers(20, size=(1000, 4)) * 4 + topics[:, None]]
    table = pd.DataFrame({"title": map(" ".join, titles), "note": map(" ".join, rng.choice(vocabulary, (1000, 30)))})
    table[target] = [f"t{topic}" for topic in topics] if target == "topic" else topics + rng.normal(0, 0.1, 1000)
    model = fit(table, target=target)
    assert not model.encoder.joined_texts
    assert (model.held_out.accuracy if target == "topic" else model.held_out.r2) > 0.9
    assert fit(table.assign(note=table["title"].str[::-1]), target=target).encoder.joined_texts
