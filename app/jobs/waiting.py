"""What a queued job waits for, in words."""

from typing import Any

import sqlalchemy as sa

from app.callers import Caller
from app.errors import counted
from app.storage.database import count_rows, is_seen_by
from app.storage.schema import jobs, workers

STORE_STAGE = "waiting for the store"


def waiting_for(connection: sa.Connection, job: sa.Row[Any], caller: Caller) -> str | None:
    """It tells only of jobs that the caller may see."""
    if job.status != "queued":
        return None
    if job.stage == STORE_STAGE:
        return "The file store, which is full or cannot be reached."
    if not count_rows(connection, sa.select(workers)):
        return "A worker: none is running. Start one with `svm-service worker`."
    in_lane = sa.select(jobs).filter_by(lane=job.lane).where(is_seen_by(caller, jobs.c.model))
    causes = [
        f"job {other.id} of {other.model!r} ({other.stage}, {other.fraction:.0%} done)"
        for other in connection.execute(in_lane.filter_by(status="running").limit(3))
    ]
    if ahead := count_rows(connection, in_lane.filter_by(status="queued").where(jobs.c.created_at < job.created_at)):
        causes.append(f"{counted(ahead, 'job')} queued before it")
    return f"The end of {' and of '.join(causes)}." if causes else "A worker to take it."
