"""A version is a model of rows or a forecaster. This is what takes either."""

from dataclasses import replace
from typing import IO

from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.forecast import guard as forecast_guard
from svm_service.forecast.model import Forecaster
from svm_service.model import compatibility, stand_ins, untrusted
from svm_service.model import file as model_format
from svm_service.model.model import Model
from svm_service.schemas import Facts, Notice
from svm_service.scoring import guard
from svm_service.scoring.served import ServedModel
from svm_service.scoring.served_forecast import ServedForecast

AnyModel = Model | Forecaster
AnyServed = ServedModel | ServedForecast


def read(file: IO[bytes]) -> AnyModel:
    parts = model_format.read_parts(file)
    return Forecaster.of_parts(parts) if "history" in parts else model_format.model_of(parts)


def read_untrusted(file: IO[bytes], most_bytes: int) -> AnyModel:
    with untrusted.reading(file, most_bytes):
        model = read(file)
        model.check() if isinstance(model, Forecaster) else untrusted.check(model)
        return model


def served(name: str, version: int, model: AnyModel) -> AnyServed:
    return ServedModel(name, version, model) if isinstance(model, Model) else ServedForecast(name, version, model)


def for_rows(served: AnyServed) -> ServedModel:
    if isinstance(served, ServedForecast):
        raise Errors.only_forecasts(
            f"Version {served.version} of {served.name!r} forecasts series, and this is for a model of single rows. "
            f"Ask for a forecast: POST /models/{served.name}/forecast."
        )
    return served


def for_series(served: AnyServed) -> ServedForecast:
    if isinstance(served, ServedModel):
        raise Errors.not_a_forecast(
            f"The task of version {served.version} of {served.name!r} is {served.model.task.name}. "
            "For a forecast, train with `time` and `horizon`."
        )
    return served


def holds_rows(model: AnyModel) -> bool:
    """Whether its export must hold training rows."""
    return isinstance(model, Forecaster) or stand_ins.answers_from_rows(model)


def export(model: AnyModel, facts: Facts, may_see_rows: bool, file: IO[bytes]) -> None:
    if isinstance(model, Model):
        model = stand_ins.for_export(model if may_see_rows else stand_ins.without_traces(model))
    model_format.write(replace(model, facts=facts), file)


def signs_of_breakage(new: AnyModel, old: AnyModel, old_version: int) -> list[str]:
    old_name = f"version {old_version}"
    if isinstance(new, Model) and isinstance(old, Model):
        return [] if old.facts.source.is_demo else guard.signs_of_breakage(new, old, old_name)
    if isinstance(new, Forecaster) and isinstance(old, Forecaster):
        return forecast_guard.signs_of_breakage(new, old, old_name)
    return []


def replacement_notices(new: AnyModel, old: AnyModel, old_version: int) -> list[Notice]:
    if isinstance(new, Model) and isinstance(old, Model):
        changes = compatibility.replacement_changes(new, old)
    elif isinstance(new, Forecaster) and isinstance(old, Forecaster):
        changes = forecast_guard.breaking_changes(new, old)
    else:
        changes = [f"its task is {new.outcome()['task']}, not {old.outcome()['task']}, so it has another route"]
    message = f"This version replaces version {old_version}, whose callers may break: {'; '.join(changes)}."
    return [Warnings.breaking_change(message)] if changes else []
