"""POST /train and /preview, and the jobs that training makes."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from svm_service.schemas import UNFINISHED, Job, JobStatus, Page, Preview
from svm_service.schemas.options import NAME_PATTERN, PreviewOptions, TrainOptions
from svm_service.scoring.served import copying_seconds, reading_seconds
from svm_service.server.api import openapi, problems
from svm_service.server.api.admission import DEAR, LOOKUP, AdmittedRoute, lookup
from svm_service.server.api.bodies import uploaded_table, validated
from svm_service.server.api.context import CallerDep, ContextDep
from svm_service.server.api.inputs import NoteField, Paging, Seconds, TrainRequest
from svm_service.server.services.jobs import with_inherited
from svm_service.server.storage.source import steps_of
from svm_service.tasks.registry import check_task_options

router = APIRouter(route_class=AdmittedRoute, tags=["Training"])
_IdempotencyKey = Annotated[
    str | None, Header(pattern=r"^[ -~]{0,255}$", description="A repeat of this request returns the same job.")
]


class JobFilter(Paging):
    model: Annotated[str, Query(pattern=NAME_PATTERN)] | None = None
    status: JobStatus | None = None


@router.post(
    "/train",
    status_code=202,
    response_model=Job,
    responses={200: {"model": Job, "description": "The job ended within `wait`."}},
    openapi_extra=openapi.table_body(TrainRequest, ["wait"], ["file", "test_file"]),
)
async def train(
    request: Request, context: ContextDep, caller: CallerDep, idempotency_key: _IdempotencyKey = None
) -> Response:
    """Store a table and fit a model in the background. With `wait`, a failed job answers with its error."""
    if not idempotency_key:
        await context.threads.run(context.jobs.ledger.check_queue_capacity, LOOKUP)  # before a long upload
    async with uploaded_table(request, TrainRequest, context.settings, takes_test_file=True) as upload:
        train_request = upload.options
        options = sent = TrainOptions(**train_request.model_dump(exclude={"wait"}, exclude_unset=True))
        caller.check_sees(sent.model)
        inherited = None
        if sent.path:
            caller.check_reaches(steps_of(sent.path))
        if sent.like:
            inherit = partial(with_inherited, sent, upload.file, context.settings, context.models)
            fields, inherited = await context.threads.run(inherit, reading_seconds(upload.file))
            options = validated(TrainOptions, fields)
        check_task_options(options.task, options)
        submit = partial(
            context.jobs.submit,
            upload.file,
            options,
            caller,
            idempotency_key,
            upload.test_file,
            upload.name,
            sent,
            inherited,
        )
        job = await context.threads.run(submit, DEAR if options.path else copying_seconds(upload.file))
    headers = {"Location": f"{request.scope.get('root_path', '')}/jobs/{job.id}"}
    status = 202
    if train_request.wait:
        job = await context.jobs.wait_after_submitting(job, train_request.wait, caller)
        if job.status == "failed":
            error = await context.threads.run(partial(context.jobs.ledger.error_of, job.id), LOOKUP)
            return problems.respond(error, request.scope, headers)
        status = 202 if job.status in UNFINISHED else 200
    return Response(job.model_dump_json(), status, headers, "application/json")


@router.post("/preview", openapi_extra=openapi.table_body(PreviewOptions))
async def preview(request: Request, context: ContextDep) -> Preview:
    """How /train would read a table: its columns, their types, the label, and what is left out."""
    from svm_service.dataset.preview import preview_of  # on first use, because it loads pyarrow

    async with uploaded_table(request, PreviewOptions, context.settings) as (file, options, *_):
        work = partial(preview_of, file, options, context.settings.request_limits)
        return await context.threads.run_cancellable(work, reading_seconds(file), request.receive)


@router.get("/jobs")
@lookup
def list_jobs(context: ContextDep, caller: CallerDep, query: Annotated[JobFilter, Query()]) -> Page[Job]:
    """Newest first."""
    return context.jobs.ledger.list(caller, query.model, query.status, query.limit, query.offset)


@router.get("/jobs/{id}")
async def get_job(context: ContextDep, caller: CallerDep, id: str, wait: Seconds = 0) -> Job:
    return await context.jobs.wait(id, wait, caller)


@router.post("/jobs/{id}/cancel")
@lookup
def cancel_job(context: ContextDep, caller: CallerDep, id: str, note: NoteField = None) -> Job:
    return context.jobs.cancel(id, caller, note)
