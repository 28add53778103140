"""A Python client for a running service."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, RootModel, ValidationError

from svm_service import schemas
from svm_service.errors import Columns, Options, ServiceError
from svm_service.errors.codes import LocalErrors
from svm_service.library.inputs import as_form_fields, file_name, opened_table, plain
from svm_service.library.predictor import Cell as Cell
from svm_service.library.predictor import Predictor
from svm_service.library.predictor import ReadingGuessed as ReadingGuessed
from svm_service.library.predictor import RowsFailed as RowsFailed
from svm_service.library.predictor import Scored as Scored
from svm_service.library.predictor import unguarded as unguarded
from svm_service.schemas import Description, Job, Notice, Page, Preview
from svm_service.schemas.options import DEFAULT_MODEL, DEFAULT_URL

if TYPE_CHECKING:
    from narwhals.stable.v2.typing import IntoFrame

    from svm_service.library.model import EmbeddedModel

    Part = str | os.PathLike[str] | IntoFrame | IO[bytes]
    Table = Part | Sequence[Part]

Reply = TypeVar("Reply", bound=BaseModel)
_JSON = {"Content-Type": "application/json"}
_PAGE = 1000
_OUTAGE_SECONDS = 60


class ApiError(ServiceError):
    """The service refused. `code`, `detail`, `columns` and `options` are those of its problem JSON."""

    def __init__(self, status: int, code: str, detail: str, columns: Columns = (), options: Options = ()) -> None:
        super().__init__(code, detail, columns, options)
        self.status = status


class JobFailed(ServiceError):
    """A job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        error = job.error or schemas.JobError(code=LocalErrors.cancelled.name, detail=f"Job {job.id} was cancelled.")
        super().__init__(error.code, error.detail, error.columns, error.options)
        self.job = job


class Unreachable(ServiceError):
    """No service answered."""


class Client(Predictor):
    """`url` and `api_key` default to SVM_URL and SVM_API_KEY. Keyword options are the routes' own fields."""

    def __init__(self, url: str | None = None, api_key: str | None = None, timeout: float = 600) -> None:
        url = url or os.environ.get("SVM_URL") or DEFAULT_URL
        self.url = url if "://" in url else f"http://{url}"
        key = api_key or os.environ.get("SVM_API_KEY") or os.environ.get("SVM_READ_API_KEY")
        headers = {"Authorization": f"Bearer {key.strip()}".encode()} if key else {}
        self._http = httpx.Client(
            base_url=self.url,
            headers=[(name.encode(), value) for name, value in headers.items()],
            timeout=httpx.Timeout(timeout, connect=min(timeout, 5)),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def train(
        self, table: "Table | None" = None, *, wait: bool = True, idempotency_key: str | None = None, **options: Any
    ) -> Job:
        """Upload a table, or give `path`. With `wait`, return the finished job or raise JobFailed."""
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        test_file = options.pop("test_file", None)
        with _upload(table, options) as form, ExitStack() as stack:
            if test_file is not None:
                form["files"]["test_file"] = stack.enter_context(_upload(test_file, {}))["files"]["file"]
            job = self._ask(Job, "POST", "/train", headers=headers, **form)
        return self.wait(job.id) if wait else job

    def wait(self, job_id: str, on_progress: Callable[[Job], None] | None = None) -> Job:
        while (job := self._poll(job_id, 0.2 if on_progress else 5)).status in schemas.UNFINISHED:
            if on_progress:
                on_progress(job)
        if job.status != "succeeded":
            raise JobFailed(job)
        return job

    def _poll(self, job_id: str, seconds: float) -> Job:
        """A job outlives a restart or an outage of the service, so waiting for it does too."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return self.job(job_id, seconds)
            except (ApiError, Unreachable) as error:
                if isinstance(error, ApiError) and error.status < 500:
                    raise
                if time.monotonic() > deadline:
                    raise Unreachable(
                        LocalErrors.unreachable.name, f"{error.detail} Job {job_id} is kept, and will go on."
                    ) from error
                time.sleep(1)

    def preview(self, table: "Table", **options: Any) -> Preview:
        with _upload(table, options) as form:
            return self._ask(Preview, "POST", "/preview", **form)

    def predict_csv(
        self, table: "Table", output: IO[bytes], output_format: str | None = None, **options: Any
    ) -> Scored:
        """Write the scored table to `output` as it arrives, as CSV unless `output_format` says otherwise."""
        options["output"] = output_format
        with _upload(table, options) as form, self._request("POST", "/predict", **form) as response:
            output.writelines(response.iter_bytes())
        headers = response.headers
        notices = [Notice(**notice) for notice in json.loads(headers["X-Warnings"])]
        failed = json.loads(headers.get("X-Rows", "{}")).get("failed")
        version = int(headers["X-Model-Version"])
        return Scored(headers["X-Model"], version, json.loads(headers["X-Delimiter"]), notices, failed)

    def forecast(self, model: str = DEFAULT_MODEL, table: "Table | None" = None, **options: Any) -> Any:
        """A frame with a row for each series and step. A table may hold later history, and the `known` columns."""
        return self._forecast_table(table, options | {"model": model})

    def _forecast(self, table: Any, options: dict[str, Any]) -> tuple[bytes, list[Notice]]:
        path = _path("models", options.pop("model"), "forecast")
        with _upload(table, options) as form, self._request("POST", path, **form) as response:
            return response.read(), [Notice(**notice) for notice in json.loads(response.headers["X-Warnings"])]

    def _predict_rows(self, kind: type[Reply], body: str, options: dict[str, Any]) -> Reply:
        return self._ask(kind, "POST", "/predict", options, content=body, headers=_JSON)

    def _target(self, scored: Scored) -> str:
        # From the schema, which even a key that may only predict can read.
        path = _path("models", scored.model, "schema")
        schema = self._ask(RootModel[dict[str, Any]], "GET", path, {"version": scored.version}).root
        return str(schema.get("target") or self.describe(scored.model, scored.version, weights=False).target)

    def drift(self, model: str = DEFAULT_MODEL, table: "Table | None" = None, **options: Any) -> schemas.Drift:
        """Recent predictions against training, or else a table's rows."""
        if table is None:
            return self._ask(schemas.Drift, "GET", _path("models", model, "drift"), options)
        with _upload(table, options) as form:
            return self._ask(schemas.Drift, "POST", _path("models", model, "drift"), **form)

    def review(self, model: str = DEFAULT_MODEL, table: "Table | None" = None, **options: Any) -> Any:
        """A Review of the training rows whose labels look wrong, or the Picks of a table's rows to label next."""
        if table is None:
            return self._ask(schemas.Review, "GET", _path("models", model, "review"), options)
        with _upload(table, options) as form:
            return self._ask(schemas.Picks, "POST", _path("models", model, "review"), **form)

    def feedback(self, model: str, labels: Any, **options: Any) -> schemas.FeedbackResult:
        """The true labels: a mapping or Series by id, a list of items with `id` and `label` or `value`, or a table."""
        path = _path("models", model, "feedback")
        if hasattr(labels, "dropna") and labels.ndim == 1:
            labels = labels.dropna().to_dict()
        if isinstance(labels, Mapping):
            labels = [{"id": key, "label": label} for key, label in labels.items()]
        if isinstance(labels, list | tuple):
            body = json.dumps({"items": plain(labels)})
            return self._ask(schemas.FeedbackResult, "POST", path, options, content=body, headers=_JSON)
        with _upload(labels, options) as form:
            return self._ask(schemas.FeedbackResult, "POST", path, **form)

    def feedback_counts(self, model: str = DEFAULT_MODEL, **options: Any) -> schemas.FeedbackCounts:
        """How many of each version's predictions have had feedback."""
        return self._ask(schemas.FeedbackCounts, "GET", _path("models", model, "feedback"), options)

    def accuracy(self, table: "Table | None" = None, **options: Any) -> Any:
        """On the held-out rows, or on a labelled table: the report that suits the task."""
        if table is None:
            return self._ask(RootModel[schemas.AnyReport], "GET", "/accuracy", options).root
        with _upload(table, options) as form:
            return self._ask(RootModel[schemas.AnyReport], "POST", "/accuracy", **form).root

    def models(self) -> list[schemas.ModelSummary]:
        return self._all(Page[schemas.ModelSummary], "/models")

    def versions(self, model: str = DEFAULT_MODEL) -> list[schemas.VersionSummary]:
        return self._all(Page[schemas.VersionSummary], _path("models", model, "versions"))

    def describe(self, model: str = DEFAULT_MODEL, version: int | str | None = None, **options: Any) -> Description:
        return self._ask(Description, "GET", _path("models", model), options | {"version": version})

    def promote(self, model: str, version: int | str, **options: Any) -> Description:
        return self._ask(Description, "PUT", _path("models", model, "active"), options, json={"version": version})

    def threshold(self, model: str = DEFAULT_MODEL, weights: bool | None = None, **goal: Any) -> Description:
        """A new version with another cut. Give `threshold`, `min_recall`, `min_precision` or `sure_precision`."""
        body = {name: value for name, value in goal.items() if value is not None}
        return self._ask(Description, "POST", _path("models", model, "threshold"), {"weights": weights}, json=body)

    def delete(self, model: str, version: int | None = None, note: str | None = None) -> None:
        """One version, or else the whole model."""
        path = _path("models", model) if version is None else _path("models", model, "versions", str(version))
        self._delete(path, note)

    def set_alias(self, model: str, alias: str, version: int | str, note: str | None = None) -> schemas.Alias:
        path = _path("models", model, "aliases", alias)
        return self._ask(schemas.Alias, "PUT", path, {"note": note}, json={"version": version})

    def remove_alias(self, model: str, alias: str, note: str | None = None) -> None:
        self._delete(_path("models", model, "aliases", alias), note)

    def shadow(self, model: str = DEFAULT_MODEL, **options: Any) -> schemas.Shadowing:
        """The version with the alias `shadow`, beside the active one."""
        return self._ask(schemas.Shadowing, "GET", _path("models", model, "shadow"), options)

    def effects(self, model: str, column: str, **options: Any) -> schemas.Effects:
        return self._ask(schemas.Effects, "GET", _path("models", model, "effects"), options | {"column": column})

    def card(self, model: str = DEFAULT_MODEL, version: int | str | None = None) -> str:
        """One HTML document about a version."""
        with self._request("GET", _path("models", model, "card"), {"version": version}) as response:
            return response.read().decode()

    def history(self, model: str | None = None, **filters: Any) -> Page[schemas.Change]:
        return self._ask(Page[schemas.Change], "GET", "/history", filters | {"model": model})

    def keys(self) -> list[schemas.Key]:
        return self._all(Page[schemas.Key], "/keys")

    def create_key(
        self,
        name: str,
        role: str,
        models: str | Sequence[str] = "*",
        note: str | None = None,
        paths: str | Sequence[str] = (),
    ) -> schemas.NewKey:
        """Only this reply holds the `key`."""
        body = {"name": name, "role": role, "models": plain(models), "paths": plain(paths), "note": note}
        return self._ask(schemas.NewKey, "POST", "/keys", json=body)

    def revoke_key(self, name: str, note: str | None = None) -> None:
        self._delete(_path("keys", name), note)

    def export(self, model: str = DEFAULT_MODEL, version: int | str | None = None, **options: Any) -> bytes:
        """As onnx, sql or a scorecard. format="model" gives a file for `import_model` and `svm_service.load`."""
        with self._request("GET", _path("models", model, "export"), options | {"version": version}) as response:
            return response.read()

    def import_model(
        self, model: str, file: "str | os.PathLike[str] | bytes | IO[bytes] | EmbeddedModel", **options: Any
    ) -> Description:
        """Add a version from an exported file, or from what `svm_service.train` or `load` gave."""
        if hasattr(file, "export"):
            file = file.export(format="model")
        with _upload(file, options) as form:
            return self._ask(Description, "POST", _path("models", model, "import"), **form)

    def jobs(self, **filters: Any) -> Page[Job]:
        return self._ask(Page[Job], "GET", "/jobs", filters)

    def job(self, job_id: str, wait: float = 0) -> Job:
        return self._ask(Job, "GET", _path("jobs", job_id), {"wait": wait})

    def cancel(self, job_id: str, note: str | None = None) -> Job:
        return self._ask(Job, "POST", _path("jobs", job_id, "cancel"), {"note": note})

    def _delete(self, path: str, note: str | None) -> None:
        with self._request("DELETE", path, {"note": note}):
            pass

    def _all(self, kind: type[Page[Reply]], path: str) -> list[Reply]:
        items: list[Reply] = []
        while True:
            page = self._ask(kind, "GET", path, {"limit": _PAGE, "offset": len(items)})
            items += page.items
            if len(page.items) < _PAGE:
                return items

    def _ask(self, kind: type[Reply], method: str, path: str, query: Any = None, **request: Any) -> Reply:
        with self._request(method, path, query, **request) as response:
            try:
                return kind.model_validate_json(response.read())
            except ValidationError:
                raise self._unexpected_reply(response) from None

    @contextmanager
    def _request(self, method: str, path: str, query: Any = None, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, params=as_form_fields(query or {}), **request) as response:
                if not response.is_success:
                    if "problem+json" not in response.headers.get("content-type", ""):
                        raise self._unexpected_reply(response)
                    problem = json.loads(response.read())
                    about = problem.get("columns", ()), problem.get("options", ())
                    raise ApiError(response.status_code, problem["code"], problem["detail"], *about)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(
                LocalErrors.unreachable.name,
                f"No service answered at {self.url} ({error}). Start one with `svm-service serve`.",
            ) from error

    def _unexpected_reply(self, response: httpx.Response) -> ApiError:
        detail = f"{self.url} answered {response.status_code}, but not as svm-service does. Check the URL."
        return ApiError(response.status_code, LocalErrors.unexpected_reply.name, detail)


def _path(*parts: str) -> str:
    # Dots too, or a name such as ".." would be resolved as part of the path.
    return "".join("/" + quote(part, safe="").replace(".", "%2E") for part in parts)


@contextmanager
def _upload(table: Any, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if table is None:
        yield {"files": {}, "data": as_form_fields(options)}
        return
    with opened_table(table, options) as (file, options):
        yield {"files": {"file": (file_name(file) or "table", file)}, "data": as_form_fields(options)}
