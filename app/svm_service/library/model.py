"""A model that answers in the caller's own process."""

import html
import io
import os
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, TypeVar

import orjson
from pydantic import BaseModel, TypeAdapter

from svm_service.card import write_card
from svm_service.errors import figure
from svm_service.errors.codes import Errors
from svm_service.library.inputs import opened_table, validated
from svm_service.library.predictor import Predictor, Scored
from svm_service.limits import MB, Cancellation, TableLimits
from svm_service.model import file as model_format
from svm_service.model.inspection import describes_weights, weight_blocks, weight_fields
from svm_service.model.model import Model
from svm_service.schemas import AnyReport, Description, Effects, Notice, Review
from svm_service.schemas.options import DEFAULT_MODEL, ExportOptions, ForecastOptions, PredictOptions, SegmentOptions
from svm_service.scoring import any_model, files, predictions
from svm_service.scoring.exports import write_export
from svm_service.scoring.predictions import JsonOptions
from svm_service.scoring.served import ServedModel
from svm_service.scoring.served_forecast import ServedForecast

Reply = TypeVar("Reply", bound=BaseModel)
LIMITS = TableLimits(max_upload_mb=2**30)  # the caller's own files need no guard against their size
_REPORT: TypeAdapter[AnyReport] = TypeAdapter(AnyReport)


def load(path: str | os.PathLike[str], max_mb: float = 1024) -> "EmbeddedModel":
    """Load a file from `save` or from `export?format=model`. `max_mb` bounds the memory that it may claim."""
    with Path(path).expanduser().open("rb") as file:
        saved_at = datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime, UTC)
        return EmbeddedModel(any_model.read_untrusted(file, int(max_mb * MB)), saved_at)


class EmbeddedModel(Predictor):
    """Its methods take and return what the client's do, less the model's name. Threads may share one."""

    def __init__(self, model: any_model.AnyModel, created_at: datetime) -> None:
        origin = model.facts.source.exported_from
        self.model = origin.model if origin else model.facts.given.get("model", DEFAULT_MODEL)
        self.version = origin.version if origin else 1
        self.served = any_model.served(self.model, self.version, model)
        self._created_at = created_at

    @property
    def for_rows(self) -> ServedModel:
        return any_model.for_rows(self.served)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as its model file, because its caches hold functions that cannot be pickled."""
        model_format.write(self.served.model, file := io.BytesIO())
        return _unpickled, (file.getvalue(), self._created_at)

    def __repr__(self) -> str:
        model = self.served.model
        task, metric, value = model.outcome().values()
        score = "" if value is None else f", held-out {metric} {figure(value)}"
        target = f" of {model.facts.target!r}" * bool(model.facts.target)
        return f"<EmbeddedModel: {task}{target} from {model.facts.rows.train:,} rows{score}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the card's styles do not change the notebook's.
        card = html.escape(self.card())
        return f'<iframe sandbox title="Model card" style="width:100%;height:40em;border:0" srcdoc="{card}"></iframe>'

    def accuracy(self, table: Any = None, **options: Any) -> Any:
        """On the held-out rows, or on a labelled table: the report that suits the task."""
        if table is None:
            if given := [name for name, value in options.items() if value is not None]:
                raise Errors.invalid_option(f"`{given[0]}` needs a table to score.", options=given)
            return _REPORT.validate_python(self.served.held_out_report())
        with opened_table(table, options) as (file, options):
            checked = validated(SegmentOptions, options)
            if isinstance(self.served, ServedForecast):
                return _REPORT.validate_python(self.served.evaluate(file, checked, LIMITS, Cancellation()))
            return _REPORT.validate_python(files.evaluate(self.served, file, checked, LIMITS, Cancellation()))

    def forecast(self, table: Any = None, **options: Any) -> Any:
        """A frame with a row for each series and step. A table may hold later history, and the `known` columns."""
        return self._forecast_table(table, options)

    def _forecast(self, table: Any, options: dict[str, Any]) -> tuple[bytes, list[Notice]]:
        served = any_model.for_series(self.served)
        with nullcontext((None, options)) if table is None else opened_table(table, options) as (file, options):
            reply = served.forecast(file, validated(ForecastOptions, options), LIMITS, Cancellation())
        return b"".join(reply.blocks), reply.notices

    def describe(self, weights: bool = True) -> Description:
        """How it was read and trained, its certificate, and for a linear model W and b in the table's own units."""
        model = self.served.model
        fields = {}
        if weights and isinstance(model, Model) and describes_weights(model):
            fields = weight_fields(model) | {"W": [row for block in weight_blocks(model) for row in block.tolist()]}
        return self.served.description(active=False, created_at=self._created_at, **fields)

    def effects(self, column: str) -> Effects:
        """How the answer moves with one column, while the others stay as they are."""
        return self.for_rows.effects(column, Cancellation())

    def review(self, limit: int = 100, offset: int = 0) -> Review:
        """The training rows whose labels look wrong, worst first."""
        return self.for_rows.review(limit, offset)

    def card(self) -> str:
        """One HTML document about it."""
        return write_card(self.describe(weights=False), self.served, None, Cancellation())

    def export(self, format: str = "onnx", probabilities: bool = False, **options: Any) -> bytes:
        """As onnx, model, sql in a `dialect`, or a scorecard."""
        checked = validated(ExportOptions, options | {"format": format, "probabilities": probabilities})
        file = io.BytesIO()
        if checked.format == "model":
            any_model.export(self.served.model, self.served.model.facts, True, file)
        else:
            write_export(self.served, checked, file)
        return file.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `load` and a service's `import` take. An earlier one stays until this one is whole."""
        path = Path(path).expanduser()
        unfinished = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            unfinished.write_bytes(self.export("model"))
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def predict_csv(self, table: Any, output: IO[bytes], output_format: str | None = None, **options: Any) -> Scored:
        with opened_table(table, options | {"output": output_format}) as (file, options):
            checked = validated(PredictOptions, options)
            scoring = files.score(self.for_rows, file, checked, checked.extras, LIMITS, Cancellation())
            output.writelines(scoring.blocks)
        scored = scoring.file
        return Scored(self.model, self.version, scored.writer.delimiter, scored.notices, scored.failed)

    def _predict_rows(self, kind: type[Reply], body: str, options: dict[str, Any]) -> Reply:
        json_options = (
            JsonOptions.of(checked := validated(PredictOptions, options), checked.extras) if options else JsonOptions()
        )
        try:
            rows = orjson.loads(body)
        except orjson.JSONDecodeError:
            raise Errors.not_finite("The rows hold a value that is infinite, or text that is not valid.") from None
        parts, _ = predictions.predict(self.for_rows, rows, json_options, 2**31, Cancellation())
        return kind.model_validate_json(b"".join(parts))

    def _target(self, scored: Scored) -> str:
        return self.served.model.facts.target


def _unpickled(content: bytes, created_at: datetime) -> EmbeddedModel:
    return EmbeddedModel(any_model.read(io.BytesIO(content)), created_at)
