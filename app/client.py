"""A Python client for a running service."""

import csv
import io
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar, overload
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from app import schemas
from app.errors import ServiceError
from app.options import DEFAULT_MODEL, DEFAULT_URL
from app.schemas import Description, Job, Notice, Page, Prediction, Predictions, Preview, Report

if TYPE_CHECKING:
    from pandas import DataFrame

    Table = str | os.PathLike[str] | DataFrame | IO[bytes]

Reply = TypeVar("Reply", bound=BaseModel)
Cell = float | str | None
_PAGE, _OUTAGE_SECONDS = 1000, 60


class ApiError(ServiceError):
    """The service refused. `code` and `detail` are those of its problem JSON."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.status = status


class JobFailed(ServiceError):
    """A job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        error = job.error or schemas.JobError(code="cancelled", detail=f"Job {job.id} was cancelled.")
        super().__init__(error.code, error.detail)
        self.job = job


class Unreachable(ServiceError):
    """No service answered."""


@dataclass(frozen=True)
class Scored:
    """Which version scored a file, and what it guessed in reading it."""

    model: str
    version: int
    delimiter: str
    warnings: list[Notice]


class Client:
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

    def train(self, table: "Table", *, wait: bool = True, idempotency_key: str | None = None, **options: Any) -> Job:
        """Upload a table. With `wait`, return the finished job or raise JobFailed."""
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        with _upload(table, options) as form:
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
                    raise Unreachable("unreachable", f"{error.detail} Job {job_id} is kept, and will go on.") from error
                time.sleep(1)

    def preview(self, table: "Table", **options: Any) -> Preview:
        with _upload(table, options) as form:
            return self._ask(Preview, "POST", "/preview", **form)

    @overload
    def predict(self, rows: "str | os.PathLike[str] | DataFrame", **options: Any) -> "DataFrame": ...
    @overload
    def predict(self, rows: Mapping[str, Cell] | Sequence[Cell], **options: Any) -> Prediction: ...
    @overload
    def predict(self, rows: Sequence[Mapping[str, Cell] | Sequence[Cell]], **options: Any) -> Predictions: ...
    def predict(self, rows: Any, **options: Any) -> Any:
        """One row, a list of rows, or a table, which comes back as a DataFrame with the predictions added."""
        if isinstance(rows, str | os.PathLike | io.IOBase) or _is_frame(rows):
            return self._predict_table(rows, options)
        rows = rows.to_dict() if hasattr(rows, "to_dict") else rows
        kind: type[BaseModel] = Prediction
        if isinstance(rows, Mapping):
            body = dict(rows)
        elif len(rows) and (isinstance(rows[0], str) or not hasattr(rows[0], "__len__")):
            body = {"features": rows}
        else:
            body, kind = {"instances": rows}, Predictions
        content = json.dumps(_plain(body))
        return self._ask(
            kind, "POST", "/predict", options, content=content, headers={"Content-Type": "application/json"}
        )

    def predict_csv(self, table: "Table", output: IO[bytes], **options: Any) -> Scored:
        """Write the scored table to `output` as it arrives."""
        # A row of nothing but empty cells would be taken for a blank line.
        with _upload(table, options, gap="NA") as form, self._request("POST", "/predict", **form) as response:
            output.writelines(response.iter_bytes())
        headers = response.headers
        warnings = [Notice(**notice) for notice in json.loads(headers["X-Warnings"])]
        return Scored(headers["X-Model"], int(headers["X-Model-Version"]), json.loads(headers["X-Delimiter"]), warnings)

    def _predict_table(self, table: "Table", options: dict[str, Any]) -> "DataFrame":
        import pandas as pd

        output = io.BytesIO()
        delimiter = self.predict_csv(table, output, **options).delimiter
        output.seek(0)
        scored = pd.read_csv(output, sep=delimiter, dtype=str, keep_default_na=False)
        scored["predicted_label"] = scored["predicted_label"].map(unguarded)
        first = scored.columns.tolist().index("predicted_label")
        for name in scored.columns[first + 1 : -2]:
            scored[name] = scored[name].str.replace(",", ".").replace("", "nan").astype(float)
        if isinstance(table, pd.DataFrame):
            return table.assign(**{name: scored[name].to_numpy() for name in scored.columns[first:]})
        return scored

    def accuracy(self, table: "Table | None" = None, **options: Any) -> Report:
        """On the held-out rows, or on a labelled table."""
        if table is None:
            return self._ask(Report, "GET", "/accuracy", options)
        with _upload(table, options) as form:
            return self._ask(Report, "POST", "/accuracy", **form)

    def models(self) -> list[schemas.ModelSummary]:
        return self._all(Page[schemas.ModelSummary], "/models")

    def versions(self, model: str = DEFAULT_MODEL) -> list[schemas.VersionSummary]:
        return self._all(Page[schemas.VersionSummary], _path("models", model, "versions"))

    def describe(self, model: str = DEFAULT_MODEL, version: int | None = None) -> Description:
        return self._ask(Description, "GET", _path("models", model), {"version": version})

    def promote(self, model: str, version: int) -> Description:
        return self._ask(Description, "PUT", _path("models", model, "active"), json={"version": version})

    def delete(self, model: str, version: int | None = None) -> None:
        """One version, or else the whole model."""
        path = _path("models", model) if version is None else _path("models", model, "versions", str(version))
        with self._request("DELETE", path):
            pass

    def export(self, model: str = DEFAULT_MODEL, version: int | None = None) -> bytes:
        """The model as ONNX."""
        with self._request("GET", _path("models", model, "export"), {"version": version}) as response:
            return response.read()

    def jobs(self, **filters: Any) -> Page[Job]:
        return self._ask(Page[Job], "GET", "/jobs", filters)

    def job(self, job_id: str, wait: float = 0) -> Job:
        return self._ask(Job, "GET", _path("jobs", job_id), {"wait": wait})

    def cancel(self, job_id: str) -> Job:
        return self._ask(Job, "POST", _path("jobs", job_id, "cancel"))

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
                raise self._stranger(response) from None

    @contextmanager
    def _request(self, method: str, path: str, query: Any = None, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, params=_fields(query or {}), **request) as response:
                if not response.is_success:
                    if "problem+json" not in response.headers.get("content-type", ""):
                        raise self._stranger(response)
                    problem = json.loads(response.read())
                    raise ApiError(response.status_code, problem["code"], problem["detail"])
                yield response
        except httpx.TransportError as error:
            raise Unreachable(
                "unreachable", f"No service answered at {self.url} ({error}). Start one with `svm-service serve`."
            ) from error

    def _stranger(self, response: httpx.Response) -> ApiError:
        detail = f"{self.url} answered {response.status_code}, but not as svm-service does. Check the URL."
        return ApiError(response.status_code, "unexpected_reply", detail)


def unguarded(label: str) -> str:
    """A scored CSV's label, without the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[-=+@])", "", label)


def _plain(value: Any) -> Any:
    """NumPy's and pandas's values as JSON's. Their gaps become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str | int) or value is None:
        return value
    return None if str(value) in ("nan", "NaT", "<NA>") else value if isinstance(value, float) else str(value)


def _is_frame(value: Any) -> bool:
    return hasattr(value, "to_csv") and hasattr(value, "columns")


def _path(*parts: str) -> str:
    # Dots too, or a name such as ".." would be resolved as part of the path.
    return "".join("/" + quote(part, safe="").replace(".", "%2E") for part in parts)


def _fields(options: Mapping[str, Any]) -> dict[str, str]:
    def spell(value: Any) -> str:
        if not isinstance(value, list | tuple):
            return str(value)
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        return line.getvalue()

    return {name: spell(value) for name, value in options.items() if value is not None}


@contextmanager
def _upload(table: Any, options: dict[str, Any], gap: str = "") -> Iterator[dict[str, Any]]:
    if isinstance(table, str | os.PathLike):
        with Path(table).open("rb") as file:
            yield {"files": {"file": ("table", file)}, "data": _fields(options)}
        return
    if _is_frame(table):
        named = table.columns.tolist() != list(range(table.shape[1]))
        options = {"delimiter": ",", "decimal": ".", "encoding": "utf-8", "header": named} | options
        table = table.to_csv(index=False, header=named, na_rep=gap).encode()
    yield {"files": {"file": ("table", table)}, "data": _fields(options)}
