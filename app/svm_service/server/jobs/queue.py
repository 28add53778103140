"""The DBOS queues that hand each job to one worker."""

import contextvars
from collections.abc import Callable
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from svm_service.errors.codes import Errors
from svm_service.server.jobs.messages import TASK_LANE, Failure
from svm_service.server.settings import Settings
from svm_service.server.storage import startup
from svm_service.server.storage.database import ChangeToken, Database

# Stored with every waiting job: a change to any of these would strand them at an upgrade.
APPLICATION = "svm-service"
APPLICATION_VERSION = "1"
WORKFLOW = "train"
TASK_WORKFLOW = "task"

_IDS_AT_ONCE = 500
_PREFIXES_AT_ONCE = 100  # each deepens an expression, of which SQLite takes 1,000 levels


class Queue:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        # Spares a worker on this machine the wait for its next poll.
        self.arrivals = ChangeToken(settings.run_dir / "jobs.signal")

    def migrate(self) -> None:
        """Migrate the service's tables and then DBOS's. Ours go first, as they show if a newer release wrote them."""
        startup.migrate(self._database)
        with startup.explaining_errors():
            DBOS.migrate(self._database.url.render_as_string(hide_password=False), schema=self.schema)

    @cached_property
    def schema(self) -> str:
        """The schema for DBOS's tables. DBOS ignores search_path, so services in two schemas would share "dbos"."""
        if self._database.is_sqlite:
            return "dbos"
        with self._database.connect() as connection:
            current: str = connection.exec_driver_sql("SELECT current_schema()").scalar_one()
        return "dbos" if current == "public" else current

    @cached_property
    def _client(self) -> DBOSClient:
        return DBOSClient(
            system_database_engine=self._database.engine,
            dbos_system_schema=self.schema,
            serializer=DBOSPortableJSONSerializer(),  # the default is pickle
            application_name=APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )

    def enqueue(self, connection: sa.Connection, job_id: str, lane: str, workflow: str) -> None:
        self._enqueue(connection, WORKFLOW, lane, workflow, job_id)

    def enqueue_tasks(self, prefix: str, job_id: str, digest: str, tasks: list[int]) -> None:
        with self._database.connect() as connection:
            for task in tasks:
                self._enqueue(connection, TASK_WORKFLOW, TASK_LANE, f"{prefix}{task}", job_id, digest, task)
        self.arrivals.renew()

    def ended_tasks(self, prefix: str, tasks: list[int]) -> list[Any]:
        """What each has returned. One that DBOS gave up on counts as failed."""
        ended = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
        found = []
        # By id: DBOS finds a prefix with LIKE, which reads its whole table.
        for at in range(0, len(tasks), _IDS_AT_ONCE):
            ids = [f"{prefix}{task}" for task in tasks[at : at + _IDS_AT_ONCE]]
            found += _outside_workflow(self._client.list_workflows, workflow_ids=ids, status=ended, load_input=False)
        lost = Failure.of(Errors.fit_crashed("A pass over the table was lost with its worker on every try."))
        return [task.output if task.status == "SUCCESS" else lost.model_dump() for task in found]

    def forget(self, job_ids: list[str]) -> None:
        """Delete the workflows of those jobs. One may have had more tasks than a statement takes values."""
        for at in range(0, len(job_ids), _PREFIXES_AT_ONCE):
            listing = {"workflow_id_prefix": job_ids[at : at + _PREFIXES_AT_ONCE], "limit": _IDS_AT_ONCE}
            while found := _outside_workflow(
                self._client.list_workflows, **listing, load_input=False, load_output=False
            ):
                _outside_workflow(self._client.delete_workflows, workflow_ids=[entry.workflow_id for entry in found])

    def _enqueue(self, connection: sa.Connection, name: str, lane: str, workflow: str, *arguments: Any) -> None:
        entry: EnqueueOptions = {
            "workflow_name": name,
            "queue_name": lane,
            "workflow_id": workflow,
            "app_version": APPLICATION_VERSION,
        }
        # DBOS refuses to enqueue inside a workflow, because a replay could do it twice. The ledger's conditional update
        # already prevents that, and a task may run twice, so an empty context hides the workflow from DBOS.
        contextvars.Context().run(self._client.enqueue_in_transaction, connection, entry, *arguments)


def _outside_workflow(call: Callable[..., Any], **arguments: Any) -> Any:
    """Inside one, DBOS would record the call as a step."""
    try:
        return contextvars.Context().run(call, **arguments)
    except sa.exc.SQLAlchemyError as error:
        raise Errors.storage_unavailable("The database cannot be used.") from error
