"""An exported model that predicts in the caller's own process, with the service's code and no server."""

import io
import os
from pathlib import Path
from typing import IO, Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from svm_service.client.predictor import Predictor, Scored, as_form_fields, opened_table
from svm_service.errors.codes import Errors
from svm_service.limits import MB, Cancellation, TableLimits
from svm_service.model import file as model_format
from svm_service.model import untrusted
from svm_service.model.model import Model
from svm_service.schemas.options import DEFAULT_MODEL, PredictOptions
from svm_service.scoring import files, predictions
from svm_service.scoring.predictions import JsonOptions
from svm_service.scoring.served import ServedModel

Reply = TypeVar("Reply", bound=BaseModel)


def load(path: str | os.PathLike[str], max_mb: float = 1024) -> "EmbeddedModel":
    """Load a file from `export?format=model`. `max_mb` bounds the memory that it may claim."""
    with Path(path).open("rb") as file:
        return EmbeddedModel(untrusted.read(file, int(max_mb * MB)))


class EmbeddedModel(Predictor):
    """`predict` takes and returns what the client's does. Threads may share one."""

    def __init__(self, model: Model) -> None:
        origin = model.facts.source.exported_from
        self.model = origin.model if origin else DEFAULT_MODEL
        self.version = origin.version if origin else 1
        self._served = ServedModel(self.model, self.version, model)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as its model file, because its caches hold functions that cannot be pickled."""
        model_format.write(self._served.model, file := io.BytesIO())
        return _unpickled, (file.getvalue(),)

    def predict_csv(self, table: Any, output: IO[bytes], output_format: str | None = None, **options: Any) -> Scored:
        with opened_table(table, options | {"output": output_format}) as (file, options):
            checked = _validated_options(options)
            scoring = files.score(self._served, file, checked, checked.extras, TableLimits(), Cancellation())
            output.writelines(scoring.blocks)
        scored = scoring.file
        return Scored(self.model, self.version, scored.writer.delimiter, scored.notices, scored.failed)

    def _predict_rows(self, kind: type[Reply], body: str, options: dict[str, Any]) -> Reply:
        json_options = (
            JsonOptions.of(checked := _validated_options(options), checked.extras) if options else JsonOptions()
        )
        try:
            rows = orjson.loads(body)
        except orjson.JSONDecodeError:
            raise Errors.not_finite("The rows hold a value that is infinite, or text that is not valid.") from None
        parts, _ = predictions.predict(self._served, rows, json_options, 2**31, Cancellation())
        return kind.model_validate_json(b"".join(parts))

    def _target(self, scored: Scored) -> str:
        return self._served.model.facts.target


def _unpickled(content: bytes) -> EmbeddedModel:
    return EmbeddedModel(model_format.read(io.BytesIO(content)))


def _validated_options(options: dict[str, Any]) -> PredictOptions:
    try:
        return PredictOptions.model_validate(as_form_fields(options))
    except ValidationError as error:
        fault = error.errors()[0]
        raise Errors.invalid_option(
            f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}.", options=map(str, fault["loc"][:1])
        ) from None
