"""Writes the made-up tables of the manual into the current folder. They are the same on every run."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def loans(rows: int = 3000) -> pd.DataFrame:
    income = rng.lognormal(10.6, 0.45, rows).round(-2)
    debt = rng.beta(2, 4, rows).round(2)
    age = rng.integers(19, 75, rows)
    purpose = rng.choice(["car", "home", "holiday"], rows)
    risk = 4 * debt - 1.6 * np.log(income / 40_000) + ((age - 47) / 18) ** 2 + 0.8 * (purpose == "holiday")
    default = np.where(risk + rng.logistic(0, 0.6, rows) > 4.3, "yes", "no")
    region = rng.choice(["north", "south"], rows)
    return pd.DataFrame(
        {"income": income, "debt": debt, "age": age, "purpose": purpose, "region": region, "default": default}
    )


def tickets(rows: int) -> pd.DataFrame:
    troubles = {
        "billing": ["I was charged twice", "the invoice is wrong", "where is my refund", "my card was declined"],
        "access": ["I cannot sign in", "my password does not work", "the account is locked", "no code arrives"],
        "delivery": ["the parcel is late", "the box was damaged", "where is my order", "it went to my old address"],
    }
    openings, endings = ["Hello,", "Again", "Since Monday", "Sorry, but"], ["please help", "thanks", "call me", "why?"]
    teams = rng.choice(list(troubles), rows)
    messages = [f"{rng.choice(openings)} {rng.choice(troubles[team])}, {rng.choice(endings)}" for team in teams]
    teams = np.where(rng.random(rows) < 0.02, rng.choice(list(troubles), rows), teams)  # a few were sent astray
    return pd.DataFrame({"message": [f"{text} Ref {rng.integers(10**4)}" for text in messages], "team": teams})


def houses(rows: int = 1200) -> pd.DataFrame:
    area = rng.lognormal(4.5, 0.3, rows).round()
    town = rng.choice(["North", "Centre", "Harbour"], rows)
    day = np.sort(rng.integers(1095, size=rows))
    rate = pd.Series(town).map({"North": 2500, "Centre": 4000, "Harbour": 3200}) * 1.06 ** (day / 365)
    sold = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")
    price = (area * rate * rng.lognormal(0, 0.08, rows)).round(-2)
    return pd.DataFrame({"area": area, "town": town, "sold": sold, "price": price})


def readings(rows: int = 2000) -> pd.DataFrame:
    load = rng.uniform(20, 90, rows)
    return pd.DataFrame({"load": load, "heat": 30 + 0.5 * load + rng.normal(0, 1.5, rows)}).round(1)


def sales(weeks: int = 156) -> pd.DataFrame:
    week = np.arange(weeks)
    season = 1 + 0.3 * np.sin(2 * np.pi * week / 52.18)
    dates = pd.date_range("2023-01-02", periods=weeks, freq="7D")
    shops = []
    for shop, level in {"Airport": 300, "Market": 120, "Station": 200}.items():
        offer = (rng.random(weeks) < 0.15).astype(int)
        units = rng.poisson(level * season * (1 + 0.001 * week) * (1 + 0.4 * offer))
        shops.append(pd.DataFrame({"shop": shop, "week": dates, "offer": offer, "units": units}))
    return pd.concat(shops)


TABLES = {
    "loans": loans(),
    "tickets": tickets(900),
    "inbox": tickets(50)[["message"]],
    "houses": houses(),
    "readings": readings(),
    "sales": sales(),
}
for name, table in TABLES.items():
    table.to_csv(f"{name}.csv", index=False)
