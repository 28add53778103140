"""The DBOS queue that hands each job to one worker."""

from functools import cached_property

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer

from app.settings import Settings
from app.storage.database import Database
from app.storage.signal import Signal

# Stored with every waiting job: a change to any of these would strand them at an upgrade.
APPLICATION, APPLICATION_VERSION, QUEUE, WORKFLOW = "svm-service", "1", "training", "train"


class Queue:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        # Spares a worker on this machine the wait for its next poll.
        self.arrivals = Signal(settings.run_dir / "jobs.signal")

    def migrate(self) -> None:
        """The service's own tables first, because they show whether a newer release wrote the data."""
        self._database.migrate()
        DBOS.migrate(self._database.url.render_as_string(hide_password=False))

    @cached_property
    def _client(self) -> DBOSClient:
        return DBOSClient(
            system_database_engine=self._database.engine,
            serializer=DBOSPortableJSONSerializer(),  # the default is pickle
            application_name=APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )

    def enqueue(self, connection: sa.Connection, job_id: str) -> None:
        self._client.enqueue_in_transaction(
            connection,
            {"workflow_name": WORKFLOW, "queue_name": QUEUE, "workflow_id": job_id, "app_version": APPLICATION_VERSION},
            job_id,
        )
