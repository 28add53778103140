"""Columns whose cells hold several values."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from svm_service.cells import tags
from svm_service.errors import ServiceError
from svm_service.limits import Cancellation, TableLimits
from svm_service.model import file as model_file
from svm_service.schemas.options import ReadOptions
from svm_service.scoring import files
from svm_service.scoring.served import ServedModel
from tests.tabular import accuracy, answers, as_file, fit, messages, plane, predict, scored

GENRES = ["Action", "Comedy", "Drama", "Horror", "Science Fiction", "War", "Western"]


def films(seed=0, horror=0.2, rows=400):
    rng = np.random.default_rng(seed)
    has = pd.DataFrame(rng.random((rows, 7)) < [0.4, 0.3, 0.5, horror, 0.2, 0.15, 0.1], columns=GENRES)
    lists = [[genre for genre in GENRES if row[genre]] for _, row in has.iterrows()]
    label = np.where(has["Horror"] | has["War"], "adult", "family")
    return pd.DataFrame({"genres": lists, "length": rng.normal(size=rows).round(2), "label": label}), has


FILMS, INDICATORS = films()


def saved(join, frame=FILMS):
    return frame.assign(genres=frame["genres"].map(join))


FORMS = {
    **{mark: saved(mark.join) for mark in (";", "|", ", ")},
    "json text": saved(json.dumps),
    "python text": saved(repr),
    "numpy text": saved(lambda genres: str(np.array(genres))),
    "parquet": FILMS.to_parquet(),
    "json": FILMS.to_json(orient="records").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_tags_give_the_model_of_their_indicators(form):
    model = fit(FORMS[form], scale="none", test_size=0, tolerance=1e-10)
    by_hand = INDICATORS[model.encoder.features[0].tags].astype(int).join(FILMS[["length", "label"]])
    assert plane(model) == pytest.approx(plane(fit(by_hand, scale="none", test_size=0, tolerance=1e-10)), abs=1e-3)
    assert {accuracy(model, other)["accuracy"] for other in FORMS.values()} == {1}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_explanation_names_the_tags_and_an_unseen_one_is_told(kernel):
    model_file.write(fit(FORMS[";"], tags="genres", kernel=kernel), file := io.BytesIO())
    model = model_file.read(io.BytesIO(file.getvalue()))
    reply = predict(model, {"genres": ["drama", "Horror", "Opera"], "length": 0}, explain=True)
    assert (reply["label"], list(reply["explanation"]["words"]["genres"])) == ("adult", ["Horror", "Drama"])
    assert "no tag 'Opera'" in messages(reply["warnings"], "unseen_category")
    assert answers(model, [{"genres": empty, "length": 0} for empty in ([], "", None)], "label") == ["family"] * 3
    with pytest.raises(ServiceError, match="must be a list of plain values"):
        predict(model, {"genres": [{"name": "War"}], "length": 0})


def test_drift_watches_each_share():
    served = ServedModel("m", 1, fit(films(rows=2000)[0].to_parquet(), tags="genres"))

    def drift(frame):
        return files.drift_of(served, as_file(frame.to_parquet()), ReadOptions(), TableLimits(), Cancellation())

    assert [drift(films(seed)[0]).status for seed in range(1, 11)] == ["steady"] * 10
    for share in (0.02, 0.5):
        assert drift(films(1, share)[0]).detail.startswith("'genres': 'Horror' went from")


def test_ticked_boxes_are_not_decimal_commas():
    table = 'picks,renew / 1,no / "1,3",yes / 2,no / "2,4",no / 3,yes / "3,4",yes'
    model = fit(table, test_size=0, C=10)
    rows, notices = scored(model, table)
    assert (sorted(model.encoder.features[0].tags), notices) == (["1", "2", "3", "4"], [])
    assert all(row["predicted_label"] == row["renew"] and "," not in row["predicted_score"] for row in rows)


@pytest.mark.parametrize(
    "texts",
    [
        ["5,1", "4,9", "5", "1,4", "4"],
        ["1,200", "2,300", "1", "200"],
        ["Paris, France", "Lyon, France", "Rome, Italy", "Milan, Italy"],
        ["March 1, 2024", "March 2, 2024", "March 1, 2025"],
        ["[0.1234, 0.9876]", "[0.5555, 0.1111]"],
        ['[{"id": 1}]', '[{"id": 2}]'],
        ["Well, it came late and the box was torn", "Fine, but I would not order it again"],
    ],
)
def test_what_is_not_tags(texts):
    assert not tags.are_lists(texts)


def test_one_row_of_stray_tags_adds_one_term():
    dirty = FORMS[";"].copy()
    dirty.loc[0, "genres"] = ";".join(f"junk{k}" for k in range(3000))
    assert fit(dirty, tags="genres", test_size=0).encoder.features[0].width == len(GENRES) + 1
