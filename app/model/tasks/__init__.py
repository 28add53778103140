"""The tasks. Each is one file, and one entry below."""

from app.errors import BadData
from app.model.tasks.anomaly import Anomaly
from app.model.tasks.classification import Classification
from app.model.tasks.regression import Regression
from app.model.tasks.task import Task
from app.options import TrainOptions

TASKS: dict[str, type[Task]] = {"classification": Classification, "regression": Regression, "anomaly": Anomaly}


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise BadData("invalid_option", f"`task`: give one of {', '.join(TASKS)}.")
    return TASKS[name]


def check_options(name: str | None, options: TrainOptions) -> None:
    """Refuse what makes no sense for a task, or for any task if it is not known yet."""
    tasks = [task_named(name)] if name else list(TASKS.values())
    where = f" for task={name}" if name else ""
    allowed = {option for task in tasks for option in task.own_options}
    for option in (option for task in TASKS.values() for option in task.own_options):
        if options.changes(option) and option not in allowed:
            owners = " or ".join(other for other, task in TASKS.items() if option in task.own_options)
            raise BadData("invalid_option", f"`{option}` makes no sense{where}. It is for task={owners}.")
    for option, known in (("metric", "metrics"), ("kernel", "kernels")):
        choices = list(dict.fromkeys(choice for task in tasks for choice in getattr(task, known)))
        if options.given.get(option, choices[0]) not in choices:
            raise BadData("invalid_option", f"`{option}`{where}: give one of {', '.join(choices)}.")
    if options.solver == "step-search" and name and TASKS[name] is not Classification:
        raise BadData("invalid_option", f"solver=step-search makes no sense{where}. Use solver=auto.")
