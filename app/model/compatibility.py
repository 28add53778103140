"""Whether one version can take the place of another without breaking its callers."""

from app.cells.levels import level_key
from app.cells.names import match_names
from app.codes.warnings import Warnings
from app.errors import quoted
from app.model.model import Model
from app.schemas import Notice
from app.tasks.registry import target_of


def breaking_changes(new: Model, old: Model) -> list[str]:
    """What would break for callers of the old version."""
    if new.task.name != old.task.name:
        return [f"its task is {new.task.name}, not {old.task.name}, so its replies have other fields"]
    found = []
    targets = (new.facts.target, old.facts.target)
    both_named = new.facts.options["header"] and old.facts.options["header"]
    if target_of(new.task).is_required and both_named and match_names(targets[:1], targets[1:]) != [0]:
        found.append(f"it predicts {targets[0]!r}, not {targets[1]!r}")
    meanings = [_meaning(model) for model in (new, old)]
    if meanings[0] != meanings[1]:
        found.append(f"its value is {meanings[0]}, not {meanings[1]}")
    if {*map(level_key, new.task.labels)} != {*map(level_key, old.task.labels)}:
        found.append(f"its classes are {quoted(new.task.labels)}, not {quoted(old.task.labels)}")
    if type(new.encoder) is not type(old.encoder):
        return [*found, "only one of the two takes LIBSVM rows"]
    places = new.locate(old.encoder.names)
    if lacking := [feature.name for feature in new.encoder.features if places[feature.position] is None]:
        found.append(f"it needs {quoted(lacking)}, which the old one does not use, so callers may not send it")
    return found


def _meaning(model: Model) -> str:
    quantile = model.facts.options.get("quantile")
    return f"the quantile {quantile:g}" if quantile else "a central one"


def replacement_notices(new: Model, old: Model, old_version: int) -> list[Notice]:
    changes = breaking_changes(new, old)
    places = new.locate(old.encoder.names)
    order = [places[feature.position] for feature in new.encoder.features]
    if not changes and order != list(range(len(old.encoder.names))):
        changes = ["it takes fewer columns or another order, so rows sent as lists must change"]
    message = f"This version replaces version {old_version}, whose callers may break: {'; '.join(changes)}."
    return [Warnings.breaking_change(message)] if changes else []


def shadow_notices(shadow: Model, active: Model) -> list[Notice]:
    """A JSON row may hold only the columns of the active version's training file."""
    places = shadow.locate(active.columns)
    lacking = [feature.name for feature in shadow.encoder.features if places[feature.position] is None]
    message = (
        f"The shadow needs {quoted(lacking)}, which the active version refuses in JSON. So it can answer only tables, "
        "until a version is active whose training file had that column, if only under `ignore`."
    )
    return [Warnings.breaking_change(message, lacking)] if lacking else []
