"""Reading and training without a server. In the short tables of tests, " / " separates lines."""

import io

from app.options import TrainOptions
from app.settings import TableLimits
from app.tables.dataset import load_dataset
from app.training.pipeline import train


def as_file(table):
    return io.BytesIO(table if isinstance(table, bytes) else table.replace(" / ", "\n").encode())


def read(table, limits=None, **options):
    return load_dataset(as_file(table), TrainOptions(**options), TableLimits(**limits or {}))


def fit(table, limits=None, **options):
    return train(as_file(table), TrainOptions(**options), TableLimits(**limits or {})).model


def messages(notices, code):
    return " ".join(notice.message for notice in notices if notice.code == code)
