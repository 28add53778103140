import numpy as np
import pandas as pd
import pytest

from tests.tabular import fit, messages


def customers(spell="C{}".format, seed=0):
    """Each customer's rows are alike, and their label is a coin's."""
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(150), 12)
    X = rng.standard_normal((150, 6))[owners] + 0.02 * rng.standard_normal((1800, 6))
    labels = rng.choice(["stay", "go"], 150)[owners]
    return pd.DataFrame(X.round(3)).add_prefix("v").assign(who=list(map(spell, owners)), label=labels)


@pytest.mark.parametrize(("spell", "options"), [("C{}".format, {}), (int, {"ignore": "who"}), (int, {})])
def test_an_entity_is_kept_on_one_side(spell, options):
    model = fit(customers(spell), kernel="rbf", gamma=3, **options)
    assert (model.facts.split.group, model.held_out.accuracy < 0.7) == ("who", True)
    assert model.held_out.known_groups_value > 0.95
    honest = fit(customers(spell), kernel="rbf", tune=True, group="who")
    assert honest.held_out.accuracy <= 0.65
    assert np.diff(honest.held_out.interval) > 0.2  # 30 customers, not 360 rows
    assert (honest.facts.split.kind, "who" in honest.encoder.names) == ("group", False)


def test_lists_of_tags_that_decide_the_label_are_no_group():
    rng = np.random.default_rng(0)
    lists = [
        ";".join(sorted(rng.choice(["sale", "new", "red", "big", "eco", "toy", "gift"], 3, False))) for _ in range(600)
    ]
    frame = pd.DataFrame({"tags": lists, "size": rng.random(600), "buy": ["sale" in own for own in lists]})
    assert fit(frame, target="buy", tags="tags").facts.split.group is None


def test_a_test_file_that_shares_groups_is_named():
    table = customers("c{}".format)
    model = fit(table[::2], test_file=table[1::2], group="who")
    assert "'who'" in messages(model.facts.warnings, "possible_group_leak")
