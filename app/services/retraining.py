"""`like`: starting from the options that the user gave for an earlier version, never from inferred ones."""

import re
from typing import IO, Any

from app.cells.names import match_names
from app.errors import NotFound
from app.jobs.ledger import Ledger
from app.model.model import Model
from app.options import COLUMN_LISTS, THRESHOLD_GOALS, TrainOptions, joined_list, split_list, version_ref
from app.services import files
from app.services.models import ModelService
from app.settings import TableLimits

_NOT_INHERITED = {"model", "like", "unset", "note", "test_file", "path"}
_INPUT_LISTS = ("features", "text", "dates", "tags")  # a column that one of these names cannot be ignored
_INFERRED = {"delimiter", "decimal", "header", "encoding", "solver", "tolerance", "gamma"}


def with_inherited(
    options: TrainOptions, file: IO[bytes], limits: TableLimits, models: ModelService, ledger: Ledger
) -> tuple[dict[str, Any], list[str]]:
    """The request's options, merged over those given for the version that `like` names.

    With them come the columns that only inherited options name, and that the version does not use.
    """
    found, served = models.find((options.model, version_ref(options.like or "")))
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
    if not options.path:
        replaced |= files.unsuitable_read_options(served.model, file, options, limits)
    if options.features:
        replaced.add("ignore")
    kept = {name: value for name, value in earlier.items() if name not in replaced}
    if kept.get("auto") and not (options.target or options.stated_task or "task" in replaced):
        kept["task"] = served.model.task.name  # auto=true might infer another from this file
    for option in _INPUT_LISTS if options.ignore else ():
        names = split_list(kept.get(option))
        left_out = match_names(split_list(options.ignore), names)
        if any(place is not None for place in left_out):
            kept[option] = joined_list(name for place, name in enumerate(names) if place not in left_out)
    inherited = {name for option in COLUMN_LISTS if option not in options.given for name in _items(kept, option)}
    inherited -= {name for option in COLUMN_LISTS for name in _items(options.given, option)}
    return kept | options.given | {"like": str(found.version)}, _unused_by(served.model, sorted(inherited))


def _items(options: dict[str, Any], option: str) -> set[str]:
    """With the whole text, which may be one name that holds a comma."""
    return {options[option], *split_list(options[option])} if options.get(option) else set()


def _unused_by(model: Model, names: list[str]) -> list[str]:
    """Positions, `auto` and whole lists are passed over, unless a column has just that name."""
    names = [name for name in names if name in model.columns or not re.search(r"^\d+$|^auto$|,", name, re.IGNORECASE)]
    return [name for name in names if match_names([name], model.encoder.names) == [None]]


def _options_not_inferred(model: Model) -> dict[str, Any]:
    """A format 1 model's options, less those that training may have inferred or tuned."""
    options = model.facts.options
    tuned = {"C"} if options.get("tune") else set()
    return {name: value for name, value in options.items() if name not in _INFERRED | tuned}


def _differs_from_default(name: str, value: Any) -> bool:
    return value is not None and bool(value != TrainOptions.model_fields[name].default)
