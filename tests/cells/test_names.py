import pytest

from svm_service.cells.names import match_names
from svm_service.errors import BadData


@pytest.mark.parametrize("spelling", ["SepalLengthCm", "Sepal.Length", "sepal length (cm)", "SEPAL-LENGTH"])
def test_spellings_match_both_ways(spelling):
    assert match_names(["sepal_length"], ["sepal_width", spelling]) == [1]
    assert match_names([spelling], ["sepal_length"]) == [0]


def test_the_closest_spelling_wins():
    assert match_names(["a", "A", "height_cm", "height_m"], ["height m", "A", "HeightCm", "a"]) == [3, 1, 2, 0]


def test_a_unit_is_never_swapped():
    assert match_names(["weight_kg", "Discount %"], ["weight (lbs)", "Discount $"]) == [None, None]
    assert match_names(["weight_lb", "Discount %"], ["weight (lbs)", "discount_pct"]) == [0, 1]


def test_two_candidates_are_refused():
    with pytest.raises(BadData, match="could mean 'sepal_length'"):
        match_names(["sepal_length"], ["Sepal.Length", "sepal length"])


@pytest.mark.parametrize(
    ("one", "other"), [("CD4+", "CD4-"), ("age<30", "age>30"), ("कम", "काम"), ("CD4+ cells", "CD4- cells"), ("a", "a+")]
)
def test_signs_and_vowel_marks_tell_names_apart(one, other):
    assert match_names([one], [other]) == [None]
    assert match_names([one], [other, one.upper()]) == [1]
