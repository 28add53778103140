"""Tables that several test files use."""

import io
import json

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from tests.service import IRIS3, mixed_table


def rare_table(rows=1500, seed=2):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((rows, 3)).round(3), columns=list("abc"))
    is_rare = frame["a"] + frame["b"] + rng.standard_normal(rows) > 2
    return frame.assign(label=np.where(is_rare, "yes", "no"))


TABLE = mixed_table(900, classes=2)


NOTES = [f"it was {'good' if label == 'A' else 'poor'} value, order {k}" for k, label in enumerate(TABLE["label"])]


RICH = TABLE.assign(said=NOTES, day=pd.date_range("2024-01-01", periods=len(TABLE)).astype(str))


RARE, LATER = rare_table(4000), rare_table(20_000, seed=9)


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


seeds = st.integers(0, 2**32)


def houses(rows=2000, seed=0):
    """Errors grow with `age`, which says nothing of the price itself."""
    rng = np.random.default_rng(seed)
    area, age = rng.uniform(30, 200, rows).round(1), rng.uniform(1, 100, rows).round(1)
    price = 50_000 + 2000 * area + 300 * age * rng.standard_normal(rows)
    return pd.DataFrame({"area": area, "age": age, "price": price.round(2)})


def table_of(X, y):
    return pd.DataFrame(X.round(4)).add_prefix("v").assign(y=y)


BODY = "1.5,2,a / 2.5,1,a / 7.5,9,b / 9.25,4,b"


MANY = " / ".join(f"{k * 7 % 31}.5,{k % 5},{'ab'[k % 2]}" for k in range(60))


def first_feature(data):
    return next(iter(data.features)).values.tolist()


FLOWERS = pd.read_csv(io.BytesIO(IRIS3)).drop(columns="species")


def labels_and_scores(server, frame, model):
    rows = server.predict({"instances": json.loads(frame.to_json(orient="records"))}, model=model).json()["predictions"]
    return [row["label"] for row in rows], [row["score"] for row in rows]


def as_tensors(frame):
    return {
        name: column.to_numpy(float) if column.dtype == float else column.fillna("").to_numpy(object)
        for name, column in frame.items()
    }


def skewed(kind, rows=1500, seed=0):
    """A target `y` that is never negative: Poisson `counts`, or lognormal `costs`. Also its true mean."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 3))
    mean = np.exp(0.8 * X[:, 0] - 0.5 * X[:, 1])
    y = rng.poisson(mean) if kind == "counts" else mean * rng.lognormal(-0.32, 0.8, rows)
    return table_of(X, y), mean


ISSUE_LABELS = ["bug", "docs", "rare", "ui"]


def issues(rows=800, seed=0, join=";".join):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 4)).round(3)
    has = X + 0.4 * rng.standard_normal((rows, 4)) > [0, 0.5, 1.7, 0.3]
    lists = [[name for name, flag in zip(ISSUE_LABELS, row, strict=True) if flag] for row in has]
    return pd.DataFrame(X, columns=list("abcd")).assign(labels=list(map(join, lists)))


def loans(rows=1200, seed=0):
    """Risk truly has a bump in the middle incomes, which a fit with no constraint follows."""
    rng = np.random.default_rng(seed)
    income, debt = rng.lognormal(10.5, 0.5, rows).round(), rng.beta(2, 4, rows).round(3)
    purpose = rng.choice(["car", "Home", "O'Neil; --", "Étude"], rows)
    opened = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D")
    owns = rng.random(rows) < 0.5
    risk = 4 * debt - 2 * np.log(income / 36_000) + 2.5 * (abs(income - 50_000) < 8000) + (purpose == "car")
    risk += 0.8 * (opened.day_of_week == 4) - 0.7 * owns + rng.logistic(size=rows) / 2
    return pd.DataFrame(
        {
            "income": np.where(rng.random(rows) < 0.05, np.nan, income),
            'debt "ratio"': debt,
            "purpose": np.where(rng.random(rows) < 0.05, None, purpose),
            "opened": opened.strftime("%Y-%m-%d"),
            "owns": np.where(owns, "yes", "no"),
            "default": np.where(risk > 3, "bad", "good"),
            "grade": pd.qcut(risk, 3, labels=["A", "B", "C"]).astype(str),
            "loss": np.exp(risk).round(3),
            "rate": (risk + 10).round(3),
        }
    )


LOAN_INPUTS = ["income", 'debt "ratio"', "purpose", "opened", "owns"]
