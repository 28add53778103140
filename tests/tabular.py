"""Reading, training and answering without a server. In the short tables of tests, " / " separates lines."""

import csv
import io

import numpy as np
import orjson

from svm_service.dataset.dataset import dataset_in
from svm_service.dataset.loaded import LoadedTable
from svm_service.limits import Cancellation, TableLimits
from svm_service.model import inspection
from svm_service.model.export import write_onnx
from svm_service.model.inspection import weight_blocks, weight_fields
from svm_service.schemas.options import Extras, ReadOptions, ScoringOptions, SegmentOptions, TrainOptions
from svm_service.scoring import files, predictions
from svm_service.scoring.served import ServedModel
from svm_service.tables.formats import open_table
from svm_service.training.pipeline import train
from svm_service.training.reading import Upload
from tests.service import check_names_its_options


def as_file(table):
    if isinstance(table, io.IOBase):
        return table
    if hasattr(table, "to_csv"):
        table = table.to_csv(index=False).encode()
    return io.BytesIO(table if isinstance(table, bytes) else table.replace(" / ", "\n").encode())


def read(table, limits=None, **options):
    options, limits = TrainOptions(**options), TableLimits(**limits or {})
    return dataset_in(LoadedTable(open_table(as_file(table), options, limits)), options, limits)


def fit(table, limits=None, test_file=None, **options):
    test_file = None if test_file is None else as_file(test_file)
    return train(Upload(as_file(table), test_file), TrainOptions(**options), TableLimits(**limits or {})).model


def challenge(old, table, activate="if_better", **options):
    """Train against `old` as the active version."""
    options = TrainOptions(activate=activate, **options)
    return train(Upload(as_file(table)), options, TableLimits(), active=(1, old))


def predict(model, rows, **asked):
    """The reply to a JSON body; a list or a DataFrame is sent as `instances`."""
    if hasattr(rows, "to_json"):
        rows = orjson.loads(rows.to_json(orient="records", double_precision=15, date_format="iso"))
    body = rows if isinstance(rows, dict) else {"instances": rows.tolist() if hasattr(rows, "tolist") else rows}
    asked = predictions.JsonOptions(Extras(**asked)) if asked else predictions.JsonOptions()
    return orjson.loads(
        b"".join(predictions.predict(ServedModel("m", 1, model), body, asked, 10**6, Cancellation())[0])
    )


def answers(model, rows, field, **asked):
    return [row[field] for row in predict(model, rows, **asked)["predictions"]]


def scored_bytes(model, table, asked=None, **options):
    served = ServedModel("m", 1, model)
    scoring = files.score(
        served, as_file(table), ScoringOptions(**options), asked or Extras(), TableLimits(), Cancellation()
    )
    return b"".join(scoring.blocks), scoring.file


def scored(model, table, asked=None, **options):
    """The scored CSV's rows, and the warnings about the file."""
    content, file = scored_bytes(model, table, asked, **options)
    text = io.StringIO(content.decode("utf-8-sig"), newline="")
    return list(csv.DictReader(text, delimiter=file.writer.delimiter)), file.notices


def accuracy(model, table, **options):
    return files.evaluate(
        ServedModel("m", 1, model), as_file(table), SegmentOptions(**options), TableLimits(), Cancellation()
    )


def picks(model, table, limit):
    """The rows of the table to label next."""
    return files.rows_to_label(
        ServedModel("m", 1, model), as_file(table), ReadOptions(), limit, TableLimits(), Cancellation()
    )


def plane(model):
    """W and b side by side, in the file's own units."""
    return np.column_stack([np.concatenate(list(weight_blocks(model))), weight_fields(model)["b"]])


def messages(notices, code):
    notices = [notice if isinstance(notice, dict) else notice.model_dump() for notice in notices]
    for notice in notices:
        check_names_its_options(notice["message"], notice.get("options", {}))
    return " ".join(notice["message"] for notice in notices if notice["code"] == code)


def to_onnx(model, *names, **options):
    write_onnx(model, file := io.BytesIO(), *names, **options)
    return file.getvalue()


def effects_of(model, column):
    return inspection.effects_of(model, column, Cancellation())
