"""The tasks: each is one class and one entry here."""

from svm_service.errors.codes import Errors
from svm_service.schemas.options import TrainOptions
from svm_service.tasks.anomaly import Anomaly
from svm_service.tasks.classification.task import Classification
from svm_service.tasks.multilabel.task import Multilabel
from svm_service.tasks.regression.task import Regression
from svm_service.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "anomaly": Anomaly,
    "multilabel": Multilabel,
}


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise Errors.invalid_option(f"`task`: give one of {', '.join(TASKS)}, forecast.", options=["task"])
    return TASKS[name]


def check_task_options(name: str | None, options: TrainOptions) -> None:
    """Refuse what makes no sense for a task, or for any task if it is not known yet."""
    if options.horizon or name == "forecast":  # the options check those themselves
        return
    tasks = [task_named(name)] if name else list(TASKS.values())
    for_task = f" for task={name}" if name else ""
    allowed = {option for task in tasks for option in task.accepted_options}
    for option in (option for task in TASKS.values() for option in task.accepted_options):
        if options.changes(option) and option not in allowed:
            owners = " or ".join(other for other, task in TASKS.items() if option in task.accepted_options)
            detail = f"`{option}` makes no sense{for_task}. It is for task={owners}."
            raise Errors.invalid_option(detail, options=[option, "task"])
    choices_by_option = {
        "metric": list(dict.fromkeys(metric for task in tasks for metric in task.metrics)),
        "kernel": list(dict.fromkeys(kernel for task in tasks for kernel in task.kernels)),
    }
    for option, choices in choices_by_option.items():
        if options.given.get(option, choices[0]) not in choices:
            detail = f"`{option}`{for_task}: give one of {', '.join(choices)}."
            raise Errors.invalid_option(detail, options=[option, "task"])
    if options.solver == "step-search" and name not in (None, "", "classification"):
        raise Errors.invalid_option(
            f"solver=step-search makes no sense{for_task}. Use solver=auto.", options={"solver": "auto"}
        )
