"""What a worker and its fit process say to each other, as JSON."""

from typing import Any, Literal

from pydantic import BaseModel

from svm_service import errors
from svm_service.model.upgrade import NAMED_KINDS_ONLY
from svm_service.schemas import Comparison, JobError, JobProgress, Notice
from svm_service.schemas.options import TrainOptions
from svm_service.server.storage.file_store import ModelFile
from svm_service.server.storage.source import IS_LISTED

# Stored with every waiting job, so they must not change.
MAIN_LANE = "training"
QUICK_LANE = "quick"
TASK_LANE = "tasks"  # for the tasks of passes over large tables. It has a process for each core.


class FitRequest(BaseModel):
    job_id: str
    options: dict[str, Any]  # only those that were given, so that they can be told from defaults
    file: str | None = None
    active: ModelFile | None  # the version that the new one may replace
    is_last_try: bool
    overruns: int = 0  # how often this try has outgrown its memory
    task: tuple[str, int] | None = None  # in place of the whole fit: a pass's digest, and one of its tasks

    @property
    def training_options(self) -> TrainOptions:
        beside = ("test_file", "may_lack", IS_LISTED, NAMED_KINDS_ONLY)
        return TrainOptions.model_validate({name: value for name, value in self.options.items() if name not in beside})

    @property
    def may_lack(self) -> list[str]:
        """Columns that options inherited through `like` name, but that the table need not have."""
        return list(self.options.get("may_lack", ()))


class FitOutput(BaseModel):
    key: str
    sha256: str
    summary: dict[str, Any]
    warnings: list[Notice]
    comparison: Comparison | None
    choices: list[str] | None


class Failure(JobError):
    kind: str  # the name of a class in `errors`

    @classmethod
    def of(cls, error: errors.ServiceError) -> "Failure":
        return cls(
            kind=type(error).__name__,
            code=error.code,
            detail=error.detail,
            columns=error.columns,
            options=error.options,
        )

    def as_error(self) -> errors.ServiceError:
        kind: type[errors.ServiceError] = getattr(errors, self.kind, errors.ServiceError)
        return kind(self.code, self.detail, self.columns, self.options)


# Users never see this failure: the runner moves the job to the main lane instead.
NOT_QUICK = Failure(kind="ServiceError", code="not_quick", detail="The job belongs in the main lane.")


class FanOutRequest(BaseModel):
    """Some tasks of a pass whose request is in the file store."""

    digest: str
    tasks: list[int]


class FanOutState(BaseModel):
    """The worker's answer to that, whenever it changes."""

    done: int
    failure: Failure | None = None


class Update(BaseModel):
    """A message from the fit process to its worker. Exactly one field is set."""

    progress: JobProgress | None = None
    fan_out: FanOutRequest | None = None
    output: FitOutput | Literal["task done"] | None = None
    failure: Failure | None = None
