"""A model for other programs: ONNX, SQL or a scorecard."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import IO

from svm_service.errors.codes import Errors
from svm_service.model.scorecard import Scorecard, scorecard_of
from svm_service.model.stand_ins import without_traces
from svm_service.schemas.options import ExportOptions
from svm_service.scoring.any_model import AnyServed
from svm_service.scoring.served import ServedModel


def write_export(served: AnyServed, options: ExportOptions, file: IO[bytes], may_see_rows: bool = True) -> None:
    """In any format but `model`."""
    if not isinstance(served, ServedModel):
        detail = f"A forecaster is exported only with format=model. To use it: POST /models/{served.name}/forecast."
        raise Errors.only_forecasts(detail)
    if options.format == "scorecard":
        file.writelines(_table(scorecard_of(served.model), options.output))
    elif options.format == "sql":
        from svm_service.model.sql import sql_of

        model = served.model if may_see_rows else without_traces(served.model)
        file.write(f"{sql_of(model, options.dialect, options.probabilities)}\n".encode())
    elif find_spec("onnx") is None:
        raise Errors.onnx_not_installed("The onnx package is missing. Install svm-service[onnx] beside the model.")
    else:
        from svm_service.model.export import write_onnx

        write_onnx(served.model, file, served.name, served.version, options.probabilities)


def _table(scorecard: Scorecard, output: str) -> Iterable[bytes]:
    import pyarrow as pa

    from svm_service.tables.made import write_table

    count = len(scorecard.outputs) or 1
    names, lows, highs, values, points = zip(*scorecard.lines, strict=True)
    if any(isinstance(end, str) for end in highs):  # dates
        lows, highs = (tuple(f"{it:.15g}" if isinstance(it, float) else it for it in ends) for ends in (lows, highs))
    columns = {"column": names, "from": lows, "to": highs, "value": values}
    table = {name: pa.array(cells * count) for name, cells in columns.items()}
    table["points"] = pa.array([own[output] for output in range(count) for own in points])
    if scorecard.outputs:
        table["score"] = pa.array([name for name in scorecard.outputs for _ in names])
    return write_table(table, {}, output)
