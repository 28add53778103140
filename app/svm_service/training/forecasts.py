"""Where forecasts meet the pipeline: training one as a job, and telling a regression that it could be one."""

import numpy as np

from svm_service.errors import figure, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.forecast import training
from svm_service.forecast.model import Forecaster
from svm_service.forecast.survey import joint_codes, separating_columns
from svm_service.limits import TableLimits
from svm_service.schemas import Comparison, Notice
from svm_service.schemas.options import TrainOptions, joined_list
from svm_service.scoring.any_model import AnyModel, signs_of_breakage
from svm_service.scoring.guard import held_back
from svm_service.svm.threads import one_blas_thread
from svm_service.training.budget import StageListener, Stages
from svm_service.training.plan import Plan
from svm_service.training.reading import Upload

_LEAST_TIMES = 12
_MAX_LOOKED_AT = 500_000  # rows


def train_forecaster(
    upload: Upload,
    request: TrainOptions,
    limits: TableLimits,
    report: StageListener,
    active: tuple[int, AnyModel] | None,
) -> tuple[Forecaster, Comparison | None]:
    if upload.test_file is not None:
        detail = "`test_file` does not apply to a forecast, which backtests score. Send later rows to /accuracy."
        raise Errors.invalid_option(detail, options=["test_file", "horizon"])
    begin = Stages(report, training.STAGES).begin
    sha256 = upload.sha256()
    with one_blas_thread():
        trained = training.train(upload.opened(request, limits), request, sha256, begin)
        if not (active and isinstance(old := active[1], Forecaster)) or request.activate in ("always", "never"):
            return trained.model, None
        version = active[0]
        if reasons := signs_of_breakage(trained.model, old, version):
            held = Comparison(promoted=False, active_version=version, detail=held_back(reasons), reasons=reasons)
            return trained.model, held
        return trained.model, _compare(trained, old, version) if request.is_compared else None


def _compare(trained: training.Training, old: Forecaster, version: int) -> Comparison:
    """The active version has seen the periods of the backtests, so its options are tried on them in its place."""
    new = trained.model
    ours = new.held_out.mase
    theirs = trained.mase_with(bool(old.facts.options["auto"]), bool(old.columns.known))
    is_newer = new.facts.data_sha256 != old.facts.data_sha256
    is_promoted = ours < theirs or (ours == theirs and is_newer)
    detail = (
        f"In the same backtests its MASE is {figure(ours)}, and {figure(theirs)} with the options of version {version}."
    )
    return Comparison(
        promoted=is_promoted,
        detail=detail + " It has the newer history." * (is_promoted and ours == theirs),
        active_version=version,
        rows=new.held_out.total,
        metric="mase",
        new_value=ours,
        active_value=theirs,
    )


def series_notices(plan: Plan) -> list[Notice]:
    """A row of a regression cannot see the past of its own series."""
    data = plan.data
    rows = data.loaded.rows
    time = next((column for column in data.loaded.columns if column.name == plan.split.split.time), None)
    if data.task.name != "regression" or time is None or rows > _MAX_LOOKED_AT:
        return []
    others = [column for column in data.loaded.columns if column not in (time, data.target)]
    series = separating_columns([time], others, rows)
    keys = joint_codes([column for column in others if column.name in series], rows)
    times = int(time.value_codes.max()) + 1
    if times < _LEAST_TIMES or not 0.99 * times * (keys.max() + 1) / 2 <= rows <= 1.01 * times * (keys.max() + 1):
        return []
    if not series and not _keeps_a_step(plan):
        return []
    each = f" for each {quoted(series)}" * bool(series)
    message = (
        f"The table has one row for each {time.name!r}{each}, as series do. To forecast them "
        f"from their own past, give `horizon`{f' and series={joined_list(series)}' if series else ', and no `series`'}."
    )
    advice = {"horizon": None, "series": joined_list(series) or None, "time": time.name}
    return [Warnings.looks_like_series(message, series, advice)]


def _keeps_a_step(plan: Plan) -> bool:
    times = plan.split.splitter.times
    gaps = np.diff(np.unique(times[np.isfinite(times)])) if times is not None else np.empty(0)
    return bool(len(gaps) and np.mean(np.abs(gaps / np.median(gaps) - 1) <= 0.11) >= 0.7)
