"""The whole of training: read, plan, encode, fit, score, compare and refit."""

import time
from dataclasses import dataclass, replace
from itertools import compress

from svm_service.cells.names import label_rank
from svm_service.errors import figure, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings, unused_notice
from svm_service.limits import TableLimits
from svm_service.model.model import Model
from svm_service.model.threshold import never_sure_notices, with_held_out_confidences, with_held_out_segments
from svm_service.schemas import Comparison, Notice
from svm_service.schemas.options import TrainOptions
from svm_service.scoring.any_model import AnyModel, replacement_notices, signs_of_breakage
from svm_service.scoring.guard import held_back
from svm_service.svm.certificate import Progress
from svm_service.tasks.label_column import is_usable, likely_labels
from svm_service.tasks.metrics import Results
from svm_service.tasks.registry import check_task_options
from svm_service.training.assembly import baseline_of, model_of, served_task, with_report_of
from svm_service.training.blend.learner import BlendLearner
from svm_service.training.broken_table import signs_of_a_broken_table
from svm_service.training.budget import Budget, StageListener, Stages
from svm_service.training.comparison import ActiveVersion, compare, in_order_of, without_unsent_columns
from svm_service.training.fit_warnings import (
    convergence_notices,
    flat_fit_notices,
    opposed_direction_notices,
    sampling_cuts,
    unsaid_class_notices,
    unused_option_notices,
)
from svm_service.training.forecasts import series_notices, train_forecaster
from svm_service.training.held_out import HeldOut, cross_validate, score_on_known_groups
from svm_service.training.one_machine import OneMachine
from svm_service.training.plan import Plan, make_plan
from svm_service.training.reading import Reader, Upload
from svm_service.training.review import find_suspects
from svm_service.training.rows import Fitted, Learner, TrainingRows
from svm_service.training.streamed import SampledRows, StreamedRows

_LEARNERS: dict[str, type[Learner]] = {"single": OneMachine, "committee": OneMachine, "blend": BlendLearner}
_REFITTED = "Once it had been scored, it was fitted again with the held-out rows, to learn from them too."


@dataclass(frozen=True)
class Trained:
    model: AnyModel
    comparison: Comparison | None
    warnings: list[Notice]  # the model's own, and those about the version that it replaces


def train(
    upload: Upload,
    request: TrainOptions,
    limits: TableLimits,
    report: StageListener = lambda stage, fraction: None,
    active: tuple[int, AnyModel] | None = None,
) -> Trained:
    """`active` is the version that the new one may replace."""
    comparison = None
    model: AnyModel
    if request.horizon:
        model, comparison = train_forecaster(upload, request, limits, report, active)
    else:
        of_rows = ActiveVersion(active[0], active[1]) if active and isinstance(active[1], Model) else None
        model, comparison = _train_on_rows(upload, request, limits, report, of_rows)
    if active and comparison is None and request.is_compared:
        detail = f"Version {active[0]} has another task, so it was not compared, and stays active."
        comparison = Comparison(promoted=False, active_version=active[0], detail=detail)
    model.facts.warnings += map(Warnings.suspect_table, comparison.reasons if comparison else ())
    if active and comparison is None and request.activate != "never":
        return Trained(model, None, model.facts.warnings + replacement_notices(model, active[1], active[0]))
    return Trained(model, comparison, model.facts.warnings)


def _train_on_rows(
    upload: Upload, request: TrainOptions, limits: TableLimits, report: StageListener, active: ActiveVersion | None
) -> tuple[Model, Comparison | None]:
    started = time.monotonic()
    stages = Stages(report, {"reading": 1.0, "the rest": 4.0})
    plan = _plan(upload, request, limits, active, stages.begin("reading"))
    options = plan.options
    stages.go_on_with(plan.stage_weights, plan.data.loaded.tidy_up)
    # One pass over a large table could use up any budget, so that of such a table starts now.
    budget = Budget(options.budget, time.monotonic() if plan.large else started)
    learner = _LEARNERS[plan.machine](plan, budget, stages)

    stages.begin("encoding")
    rows = (StreamedRows if plan.is_streamed else SampledRows if plan.large else TrainingRows)(plan, budget)
    fitted = rows.fit(learner)
    plan.data.loaded.tidy_up()
    model = model_of(rows, fitted, served_task(plan, fitted))

    held_out = HeldOut(model, rows, upload.test_file)
    if options.folds:
        model.facts.cross_validation = cross_validate(rows, learner, fitted, stages.begin("cross-validating"))
    model = held_out.scored(stages.begin("scoring"))
    _check_guessed_target(model, plan)
    group = plan.split.found_group
    if group and group.may_recur and model.held_out:
        model.held_out.known_groups_value = score_on_known_groups(rows, learner, fitted)
    comparison = _compare(model, rows, held_out, active) if active else None

    if plan.will_refit and (refitted := rows.refit(learner, fitted)):
        rows, fitted = refitted
        model = with_report_of(model, model_of(rows, fitted, served_task(plan, fitted)), rows.table_rows)
    elif plan.will_refit:
        budget.cuts.append("it was not refitted with the held-out rows")

    plan.data.loaded.tidy_up()
    model = _for_monitoring(model, rows, fitted, held_out.predicted)
    _add_account(model, rows, learner, fitted)
    return model, comparison


def _plan(
    upload: Upload, request: TrainOptions, limits: TableLimits, active: ActiveVersion | None, progress: Progress
) -> Plan:
    check_task_options(request.task, request)
    read = Reader(upload, request, limits).read(progress)
    data = read.data
    if active and request.like and request.activate == "if_safe":
        data = without_unsent_columns(data, active)
    plan = make_plan(read.options, read.given, data, read.sha256, limits, upload.test_file is not None, read.large)
    return replace(plan, data=in_order_of(active, plan.data)) if active else plan


def _check_guessed_target(model: Model, plan: Plan) -> None:
    """A model of the wrong column would be served as if it were the user's."""
    data = plan.data
    is_guessed = any(notice.code == Warnings.target_guessed.name for notice in data.notices)
    if not (is_guessed and data.target and data.task.needs_target and model.held_out):
        return
    if label_rank(data.target.name) is not None or model.task.is_beyond_chance(model.held_out):
        return
    others = [column for column in data.loaded.possible_targets if column is not data.target]
    likely = likely_labels(others, plan.limits.max_classes) + [c for c in others if c.is_continuous and is_usable(c)]
    names = [column.name for column in likely]
    raise Errors.target_unclear(
        f"No `target` was given, so {data.target.name!r} was tried, and the model predicts it no better than chance. "
        f"Give `target`{f', perhaps {quoted(names)}' * bool(names)}. If it names that column, it trains all the same.",
        columns=names,
    )


def _compare(model: Model, rows: TrainingRows, held_out: HeldOut, active: ActiveVersion) -> Comparison | None:
    """None if nothing speaks against the new version, and it need not be better."""
    plan = rows.plan
    rule = plan.options.activate
    broken = signs_of_breakage(model, active.model, active.version) if rule not in ("always", "never") else []
    if not plan.options.is_compared:
        held = Comparison(promoted=False, active_version=active.version, detail=held_back(broken), reasons=broken)
        return held if broken else None
    # A goal moves the threshold, and accuracy with it. The task's metric does not depend on a threshold.
    metric = model.task.metric if plan.options.goals else plan.given.get("metric")
    reasons = signs_of_a_broken_table(model, active, plan.data, plan.split.usable, rows.table_rows) or broken
    waits = bool(broken or (reasons and rule == "if_safe"))
    return compare(held_out.binding, held_out.batch, held_out.groups, active, metric, rule, reasons, waits)


def _for_monitoring(model: Model, rows: TrainingRows, fitted: Fitted, predicted: Results) -> Model:
    """With its suspect rows, its baseline for drift, and what a later threshold needs of the held-out rows."""
    suspects = find_suspects(fitted, rows) if rows.plan.options.calibrate else None
    task = model.task.model_copy(update={"suspects": suspects})
    if predicted:
        task = with_held_out_segments(with_held_out_confidences(task, predicted), predicted)
    return replace(model, task=task, baseline=baseline_of(model, rows, predicted))


def _add_account(model: Model, rows: TrainingRows, learner: Learner, fitted: Fitted) -> None:
    """What was chosen, and what a user should know."""
    plan = rows.plan
    facts = model.facts
    choices = plan.reading_choices()
    if model.held_out and (known := model.held_out.known_groups_value) is not None:
        choices.append(f"If later rows are of the same groups, its {model.task.metric} is {figure(known)} instead.")
    choices += [*learner.choices(fitted), *_guarantees(model), *model.task.choices]
    facts.choices = choices + [_REFITTED] * bool(facts.scored_fit) or None
    facts.tuning = learner.trials or None
    facts.solver.passes = plan.large.passes if plan.large and plan.is_streamed else None
    facts.warnings[:0] = [
        *rows.notices(facts.rows.skipped),
        *learner.notices,
        *(notice for feature in model.encoder.features for notice in feature.training_notices()),
        *never_sure_notices(model.task),
        *convergence_notices(fitted, plan.options),
        *flat_fit_notices(
            fitted.fit.machine, fitted.task, fitted.sample, bool(plan.why_single) or plan.machine != "single"
        ),
    ]
    facts.warnings += (
        unsaid_class_notices(model) + opposed_direction_notices(model, fitted.sample) + series_notices(plan)
    )
    rows.budget.cuts += sampling_cuts(fitted, max(len(rows.sample.y), len(plan.split.train)))
    facts.warnings += rows.budget.notices() + unused_option_notices(plan, fitted.candidate, model.encoder)
    if plan.options.by and model.held_out is None:
        facts.warnings.append(unused_notice(["by"], "no row was held out", ["test_size"]))


def _guarantees(model: Model) -> list[str]:
    positive = model.task.operating_point["positive"]
    subject = f"the probability of {quoted([positive])}" if positive else "the value"
    directions = model.encoder.directions[model.encoder.starts]
    return [
        f"With all else the same, {subject} never {verb} as {quoted(names, 30)} rises, even beyond the training range."
        for direction, verb in ((1, "falls"), (-1, "rises"))
        if (names := list(compress(model.encoder.names, directions == direction)))
    ]
