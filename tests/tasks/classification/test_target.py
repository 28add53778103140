import pytest

from tests.samples import BODY, first_feature
from tests.tabular import fit, messages, read


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["None", "NA", "EU"], ["EU", "NA", "None"]),
        (["10", "9", "-1"], ["-1", "9", "10"]),
        (["01", "02"], ["01", "02"]),
        (["Yes", "Yes", " yes ", "no"], ["Yes", "no"]),
        (["a", "A"], ["A", "a"]),
    ],
)
def test_labels_stay_text(labels, classes):
    data = read("x,y / " + " / ".join(f"{k * k}.5,{label}" for k, label in enumerate(labels * 2)))
    assert data.task.classes == classes
    assert bool(messages(data.notices, "labels_merged")) == (" yes " in labels)


def test_full_width_text_and_near_twin_labels():
    data = read("x,y / １.５,ｌｏ / 2.5,lo / 7.5,hi / 9.25,hi. / 3,lo")
    assert (first_feature(data)[0], data.task.classes) == (1.5, ["hi", "hi.", "lo"])
    assert "'hi.'" in messages(data.notices, "similar_labels")


def test_rows_with_no_label_are_counted():
    model = fit(f"x,z,y / {BODY} / 3,3,")
    assert model.facts.rows.skipped == 1
    assert "line 6" in messages(model.facts.warnings, "rows_skipped")


@pytest.mark.parametrize("labels", [("--1", "+-1"), ("1.2.3", "+")])
def test_labels_that_only_look_like_numbers(labels):
    rows = " / ".join(f"{k % 2 + k / 100},{labels[k % 2]}" for k in range(20))
    assert labels[0] in read(f"x,label / {rows} / 5,other / 6,other").task.labels
