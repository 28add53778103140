"""Whether a job's version becomes active. It is decided last, because the active version may have changed."""

from typing import Any

import sqlalchemy as sa

from svm_service.schemas import Comparison
from svm_service.schemas.options import TrainOptions
from svm_service.server.storage import registry
from svm_service.server.storage.schema import jobs, versions


def decide_promotion(
    connection: sa.Connection, job: sa.Row[Any], options: TrainOptions, comparison: Comparison | None
) -> tuple[bool, Comparison | None]:
    """`comparison` is the fit's own, with the version that was active when it began."""
    active = registry.active_version(connection, job.model)
    if options.is_compared:
        comparison = _rechecked(comparison, active)
        return comparison.promoted, comparison
    if comparison and comparison.reasons:
        return False, comparison
    if options.activate != "never" and _is_from_later_job(connection, job, active):
        detail = f"Version {active} was asked for after this one and was ready first, so it stays active."
        return False, Comparison(promoted=False, active_version=active, detail=detail)
    return options.activate != "never", comparison


def _is_from_later_job(connection: sa.Connection, job: sa.Row[Any], version: int | None) -> bool:
    later = sa.select(versions.c.version).where(
        versions.c.model == job.model,
        versions.c.version == version,
        versions.c.job_id == jobs.c.id,
        jobs.c.created_at > job.created_at,
    )
    return connection.scalar(later) is not None


def _rechecked(comparison: Comparison | None, active: int | None) -> Comparison:
    if active is None:
        return Comparison(promoted=True, detail="No version was active, so there was nothing to compare with.")
    if comparison is None or comparison.active_version != active:
        detail = f"Version {active} became active during training, so it was not compared, and stays active."
        return Comparison(promoted=False, active_version=active, detail=detail)
    return comparison
