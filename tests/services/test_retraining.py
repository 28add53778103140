from tests.samples import TABLE
from tests.service import IRIS, as_csv, problem


def test_like_reuses_what_was_asked_and_not_what_was_inferred(server, name):
    server.train(as_csv(TABLE), model=name, kernel="rbf", ignore="shop", min_recall=0.9, note="first")
    other = ("spring.csv", TABLE.to_csv(index=False, sep=";", decimal=",").encode())
    job = server.train(other, model=name, like="active", C=3, threshold=0.4)
    model = server.get(f"/models/{name}").json()
    kept = {"kernel": "rbf", "ignore": "shop", "task": "classification"}
    assert model["given"] == {"model": name, "like": "1", "C": 3, "threshold": 0.4} | kept
    assert model["source"] == {"file": "spring.csv", "job": job["id"], "note": None}
    server.train(other, model=name, like=2, features="size,colour")
    server.train(other, model=name, like="active", ignore="Colour")
    assert [feature["name"] for feature in server.get(f"/models/{name}").json()["features"]] == ["size"]
    server.train(other, model=name, like=1, unset="min_recall,kernel")
    model = server.get(f"/models/{name}").json()
    assert (model["threshold"], model["options"]["kernel"], model["given"]["ignore"]) == (None, "linear", "shop")
    assert "'colour'" in problem(server.submit(other, model=name, like=1, unset="colour"), 422, "invalid_option")
    problem(server.submit(IRIS, model=name, like=9), 404, "unknown_version")


def test_like_keeps_only_the_reading_overrides_that_suit_the_new_file(server, name):
    german = ("Bericht\n" + TABLE.to_csv(index=False, sep=";", decimal=",")).encode("cp1252")
    overrides = {"delimiter": ";", "decimal": ",", "skip_rows": 1}
    accuracy = server.train(german, model=name, **overrides)["accuracy"]
    for file, kept in ((german, overrides), (as_csv(TABLE), {})):
        assert server.train(file, model=name, like=1)["accuracy"] == accuracy
        assert (
            server.get(f"/models/{name}").json()["given"]
            == {"model": name, "like": "1", "task": "classification"} | kept
        )
