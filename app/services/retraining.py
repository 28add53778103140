"""`like`: starting from the options that the user gave for an earlier version, never from inferred ones."""

from typing import IO, Any

from app.cells.names import match_names
from app.errors import NotFound
from app.jobs.ledger import Ledger
from app.model.model import Model
from app.options import THRESHOLD_GOALS, TrainOptions, joined_list, split_list
from app.services import files
from app.services.models import ModelService
from app.settings import TableLimits

_NOT_INHERITED = {"model", "like", "unset", "note", "test_file"}
_INFERRED = {"delimiter", "decimal", "header", "encoding", "solver", "tolerance", "gamma"}


def with_inherited(
    options: TrainOptions, file: IO[bytes], limits: TableLimits, models: ModelService, ledger: Ledger
) -> dict[str, Any]:
    """The request's options, merged over those given for the version that `like` names."""
    found, served = models.find((options.model, None if options.like == "active" else int(options.like or 0)))
    earlier = served.model.facts.given
    if served.model.baseline is None:  # it is from model file format 1, which did not record them
        try:
            asked = ledger.options_of(found.job_id)
        except NotFound:
            asked = _options_not_inferred(served.model)
        earlier = earlier | {
            k: v for k, v in asked.items() if k in TrainOptions.model_fields and _differs_from_default(k, v)
        }
    replaced = _NOT_INHERITED | set(split_list(options.unset)) | (set(THRESHOLD_GOALS) if options.goals else set())
    replaced |= files.unsuitable_read_options(served.model, file, options, limits)
    if options.features:
        replaced.add("ignore")
    kept = {name: value for name, value in earlier.items() if name not in replaced}
    if kept.get("auto") and not (options.target or options.stated_task or "task" in replaced):
        kept["task"] = served.model.task.name  # auto=true might infer another from this file
    if options.ignore and "features" in kept:
        names = split_list(kept["features"])
        left_out = match_names(split_list(options.ignore), names)
        kept["features"] = joined_list(name for place, name in enumerate(names) if place not in left_out)
    return kept | options.given | {"like": str(found.version)}


def _options_not_inferred(model: Model) -> dict[str, Any]:
    """A format 1 model's options, less those that training may have inferred or tuned."""
    options = model.facts.options
    tuned = {"C"} if options.get("tune") else set()
    return {name: value for name, value in options.items() if name not in _INFERRED | tuned}


def _differs_from_default(name: str, value: Any) -> bool:
    return value is not None and bool(value != TrainOptions.model_fields[name].default)
