import numpy as np
import pandas as pd
import pytest

from tests.tabular import challenge, fit, messages


def calls(rows, seed, slope=1.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "minutes": rng.lognormal(1.2, 0.7, rows).round(1),
            "age": rng.normal(45, 12, rows).round(),
            "income": rng.normal(3000, 600, rows).round(),
            "town": rng.choice(["North", "South", "East"], rows),
        }
    )
    merit = 2 * np.log(frame["minutes"]) + slope * (frame["age"] - 45) / 12 + rng.normal(0, 0.6, rows)
    return frame.assign(y=np.where(merit > 3.3, "yes", "no"))


HISTORY, NEW = calls(1500, 0), calls(1500, 1)
ACTIVE = fit(HISTORY)


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"minutes": NEW["minutes"] * 60}, "in 'minutes' "),
        ({"minutes": (NEW["minutes"] / 60).round(4)}, "in 'minutes' "),
        ({"income": (NEW["income"] * 2.2).round()}, "in 'income' "),
        ({"income": NEW["income"].where(NEW.index % 3 == 0)}, "missing values went from 0%"),
        ({"town": NEW["town"].str[0]}, "unseen values went from 0%"),
        ({"y": NEW["y"].map({"yes": "no", "no": "yes"})}, "no better than guessing"),
        ({"y": NEW["y"].where(NEW.index % 9 == 0, "no")}, "the label 'yes' went from"),
    ],
    ids=range(7),
)
def test_a_broken_table_waits_for_a_person(fault, words, with_history):
    table = pd.concat([HISTORY] * with_history + [NEW.assign(**fault)])
    found = challenge(ACTIVE, table, "if_safe").comparison
    assert (found.promoted, words in " ".join(found.reasons), words in found.detail) == (False, True, True)
    assert "is better" not in found.detail


def test_a_fault_shows_among_shuffled_rows_and_after_a_long_history():
    small = NEW.assign(minutes=(NEW["minutes"] / 60).round(4))
    assert challenge(ACTIVE, pd.concat([HISTORY, small]).sample(frac=1, random_state=0), "if_safe").comparison.reasons
    inverted = NEW[:120].assign(y=NEW["y"].map({"yes": "no", "no": "yes"}))
    assert "guessing" in challenge(ACTIVE, pd.concat([HISTORY, inverted]), "if_safe").comparison.detail


@pytest.mark.parametrize("factor", [100, 0.001])
def test_a_column_that_is_mostly_zero(factor):
    def with_fees(frame, factor):
        return frame.assign(fees=factor * frame["income"] * frame["minutes"] * (frame.index % 25 == 0))

    active = fit(with_fees(HISTORY, 1), target="y")
    assert challenge(active, with_fees(NEW, 1), "if_safe", target="y").comparison.reasons == []
    assert "in 'fees'" in challenge(active, with_fees(NEW, factor), "if_safe", target="y").comparison.detail


def test_old_rows_that_come_back_changed():
    table = pd.concat([HISTORY, NEW])
    assert challenge(ACTIVE, table, "if_safe").comparison.reasons == []
    for column, values in (
        ("age", table["age"] + 2),
        ("town", table["town"].replace({"North": "East", "East": "North"})),
    ):
        (reason,) = challenge(ACTIVE, table.assign(**{column: values}), "if_safe").comparison.reasons
        assert f"come back with another '{column}'" in reason
    active = fit(HISTORY, target="minutes")
    longer = challenge(active, table.assign(minutes=1.3 * table["minutes"]), "if_safe", target="minutes").comparison
    assert "100% of the rows that it trained on have come back with another 'minutes'" in longer.detail


def test_a_broken_last_batch_after_much_growth():
    grown = calls(4000, 5)
    last = grown[-400:].assign(y=grown["y"].map({"yes": "no", "no": "yes"}))
    assert "In the last tenth" in challenge(ACTIVE, pd.concat([grown[:-400], last]), "if_safe").comparison.detail


def test_a_column_that_starts_to_vary_bars_no_promotion():
    active = fit(HISTORY.assign(promotion=0), target="y", C=1e-5)
    table = NEW.assign(promotion=NEW.index % 2)
    for _ in range(2):
        trained = challenge(active, table, "if_safe", target="y", like="active")
        assert "'promotion'" in messages(trained.warnings, "column_dropped")
        assert "Could not compare" not in trained.comparison.detail
        active, table = trained.model, calls(1500, 9).assign(promotion=NEW.index % 2)


def test_the_factor_of_another_unit_is_told():
    (reason,) = challenge(ACTIVE, NEW.assign(income=NEW["income"] * 100), "if_safe").comparison.reasons
    assert 95 <= float(reason.split("about ")[1].split()[0]) <= 105


def test_if_better_holds_back_another_unit_too():
    trained = challenge(ACTIVE, NEW.assign(minutes=NEW["minutes"] * 60))
    assert not trained.comparison.promoted
    assert "'minutes'" in messages(trained.warnings, "suspect_table")


def test_far_fewer_rows_and_a_new_leak():
    weak = fit(HISTORY, C=1e-5)
    assert "120 usable rows, and that of version 1 had 1,500" in challenge(weak, NEW[:120], "if_safe").comparison.detail
    leaking = NEW.assign(town=np.where(NEW["y"] == "yes", "North", np.where(NEW.index % 2, "South", "East")))
    assert "'town' now nearly gives the target away" in challenge(ACTIVE, leaking, "if_safe").comparison.detail


def test_a_quantity_in_another_unit():
    active = fit(HISTORY, target="minutes")
    assert (
        "target's mean"
        in challenge(active, NEW.assign(minutes=NEW["minutes"] * 60), "if_safe", target="minutes").comparison.detail
    )


def test_gradual_drift_passes():
    later = calls(3000, 2, slope=0.1)
    later = later.assign(income=(later["income"] * 1.15).round(), age=later["age"] + 5)
    found = challenge(ACTIVE, later, "if_safe").comparison
    assert (found.promoted, found.beyond_chance, found.reasons) == (True, True, [])


def test_a_creeping_column_that_shifts_every_value_is_no_fault():
    x, noise = np.random.default_rng(0).standard_normal((2, 4000))
    table = pd.DataFrame({"x": x.round(3), "y": (10 + x + 0.3 * noise).round(3)})
    active, new = fit(table[:1000], target="y"), table[1000:]
    found = challenge(active, new.assign(x=new["x"] + np.linspace(0.5, 1.1, 3000)), "if_safe", target="y").comparison
    assert (found.promoted, found.reasons) == (True, [])
    (reason,) = challenge(active, new.assign(y=20 - new["y"]), "if_safe", target="y").comparison.reasons
    assert "no better than guessing" in reason


def test_columns_that_tell_the_time_may_move_on():
    def dated(frame, first):
        days = first + np.arange(len(frame)) // 10
        return frame.assign(day=days, month=1 + days // 31 % 12, at=(pd.Timestamp("2024") + pd.to_timedelta(days, "D")))

    active = fit(dated(HISTORY, 0), target="y", dates="at")
    assert challenge(active, dated(NEW, 600), "if_safe", target="y", dates="at").comparison.reasons == []


def test_a_gain_within_chance_is_not_enough():
    promoted = [
        challenge(ACTIVE, calls(1500, seed), rule).comparison.promoted
        for seed in range(3, 13)
        for rule in ("if_better", "if_safe")
    ]
    assert sum(promoted[1::2]) <= 1 < sum(promoted[::2])


def test_a_long_history_with_one_new_month_is_compared():
    history = calls(6000, 3)
    active = fit(history, refit=True, C=1e-5)
    table = pd.concat([history, calls(500, 4)])
    assert "Could not compare" in challenge(active, table).comparison.detail
    assert challenge(active, table, "if_safe").comparison.promoted
