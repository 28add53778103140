"""From a fit to a model: the machine, and what its description says of it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from svm_service.dataset.encoding import read_rows
from svm_service.errors import counted
from svm_service.model.baseline import Baseline
from svm_service.model.file import rounded_if_large
from svm_service.model.model import Model
from svm_service.schemas import BlendPart, Certificate, Facts
from svm_service.schemas.models import RowCounts
from svm_service.schemas.options import Extras, TrainOptions
from svm_service.schemas.reports import ScoredFit
from svm_service.svm.arrays import Ints, is_sparse
from svm_service.svm.fit import Fit
from svm_service.svm.kernels import KERNELS
from svm_service.svm.machine import KernelMachine
from svm_service.tasks.classification.threshold import check_not_flat
from svm_service.tasks.metrics import Results, joined
from svm_service.tasks.task import Task
from svm_service.training.blend.recipe import BlendFit
from svm_service.training.plan import Plan
from svm_service.training.rows import Fitted, TrainingRows
from svm_service.training.sample import Sample

_SAMPLE_PER_CLASS = 150
_SAMPLE_CELLS = 200_000
_BASELINE_ROWS = 10_000
_BASELINE_CELLS = 1_000_000


def served_task(plan: Plan, fitted: Fitted) -> Task:
    """The calibrated task, with its threshold and its cut for sure answers."""
    options = plan.options
    sample = fitted.sample
    task = fitted.task.with_goal(options) if options.calibrate else fitted.task.without_extras()
    if options.goals:
        check_not_flat(fitted.fit.machine.decide(sample.X[:: 1 + len(sample.y) // 200])[:, 0])
    task = task.with_choices()
    task = task.model_copy(update={"choices": plan.metric_choices() + task.choices})
    return task.with_familiarity(sample.encoder, sample.X, sample.y).with_sure_cut(options.sure_precision)


def model_of(rows: TrainingRows, fitted: Fitted, task: Task) -> Model:
    """As yet with no score, baseline or warnings."""
    data = rows.plan.data
    sample = fitted.sample
    facts = _facts(rows, fitted)
    shown = _shown_rows(fitted.fit.support, sample)
    means, variances = rows.term_moments(task)
    machine = task.in_target_units(fitted.fit.machine)
    if all(kind.has_vocabulary for kind in data.features.values()):  # all its terms have one scale
        machine, facts.solver.rounded_to = rounded_if_large(machine)
    return Model(
        facts=facts,
        held_out=None,
        encoder=sample.encoder,
        machine=machine,
        task=task,
        columns=data.loaded.table.names,
        term_means=means,
        term_deviations=np.sqrt(variances),
        sample=sample.X[shown],
        sample_targets=sample.y[shown],
        trained_on=np.sort(rows.fingerprints),
    )


def _facts(rows: TrainingRows, fitted: Fitted) -> Facts:
    plan = rows.plan
    data = plan.data
    target = data.target.name if data.target else ""
    test = len(plan.split.test)
    resolved = data.loaded.table.resolved | _resolved_options(fitted, plan.options) | {"target": target or None}
    return Facts(
        target=target,
        classes=fitted.task.class_names,
        dropped=data.dropped,
        rows=RowCounts(train=fitted.rows, test=test, skipped=rows.table_rows - fitted.rows - test),
        options=plan.options.model_dump() | resolved,
        given=plan.given,
        split=plan.split.split,
        data_sha256=plan.data_sha256,
        warnings=[],
        solver=certificate_of(fitted.fit),
        parts=parts_of(fitted.fit),
    )


def baseline_of(model: Model, rows: TrainingRows, predicted: Results) -> Baseline:
    """Predictions are taken from held-out rows if there are enough: on its own rows a model is too often right."""
    data = rows.plan.data
    train = rows.sample.rows
    texts = data.loaded.cells // data.loaded.rows - len(data.loaded.columns)  # a long text counts as several cells
    affordable = max(500, _BASELINE_CELLS // (len(model.encoder.features) + 2 * max(texts, 0)))
    some = np.random.default_rng(0).choice(train, min(len(train), _BASELINE_ROWS, affordable), replace=False)
    if len(predicted.get("truth", ())) < 200:
        few = read_rows(data, model.encoder, np.sort(some[:1000]))
        predicted = joined([answers for _, answers in model.predict(few, Extras())])
    values = read_rows(data, model.encoder, np.sort(some))
    return Baseline.of(model.encoder, values, model.task.drift_values(predicted), model.task.drift_parts)


def certificate_of(fit: Fit) -> Certificate:
    return Certificate(
        name=fit.solver,
        objective=fit.objective,
        gap=fit.gap,
        converged=fit.converged,
        iterations=fit.iterations,
        support_vectors=len(fit.support) if fit.support_count is None else fit.support_count,
        margin=fit.margin if math.isfinite(fit.margin) else None,
        seconds=fit.seconds,
    )


def parts_of(fit: Fit) -> list[BlendPart] | None:
    if not isinstance(fit, BlendFit):
        return None
    on_top = [(name, (None, part)) for name, part in fit.quantile_parts.items()]
    return [
        BlendPart(name=name, share=share, C=part.C, rows=part.rows, solver=certificate_of(part.fit))
        for name, (share, part) in [*fit.parts.items(), *on_top]
    ]


def tolerance_of(fitted: Fitted, options: TrainOptions) -> float:
    if isinstance(fitted.fit, BlendFit):
        return fitted.fit.recipe.fitter.tolerance
    return options.tolerance or KERNELS[fitted.candidate.kernel].tolerance


def _resolved_options(fitted: Fitted, options: TrainOptions) -> dict[str, Any]:
    candidate = fitted.candidate
    machine = fitted.fit.machine
    return (
        candidate.task.resolved_options
        | {"kernel": candidate.kernel, "C": candidate.C, "solver": fitted.fit.solver}
        | {"tolerance": tolerance_of(fitted, options)}
        | ({"gamma": machine.kernel.gamma} if isinstance(machine, KernelMachine) else {})
    )


def _shown_rows(support: Ints, sample: Sample) -> Ints:
    """Random rows of each class for plots, with a few support vectors sure to be among them."""
    strata = sample.splitter.strata
    count = int(strata.max()) + 1
    width = 1 + sample.X.nnz // len(strata) if is_sparse(sample.X) else sample.X.shape[1]
    each = max(2, min(_SAMPLE_PER_CLASS, _SAMPLE_CELLS // (width * count)))
    rng = np.random.default_rng(0)
    chosen = []
    for code in range(count):
        for rows, most in ((np.flatnonzero(strata == code), each), (support[strata[support] == code], each // 10)):
            chosen.append(rng.choice(rows, min(most, len(rows)), replace=False))
    return np.unique(np.concatenate(chosen))


def with_report_of(scored: Model, refitted: Model, table_rows: int) -> Model:
    """The refitted model, with the held-out report of the earlier fit, and a note that says so."""
    earlier = scored.facts
    facts = refitted.facts
    detail = (
        f"The score is that of a fit of {counted(earlier.rows.train, 'row')}, on {earlier.rows.test:,} others. "
        f"The served model was then fitted again, on {facts.rows.train:,} rows that include those."
    )
    facts.scored_fit = ScoredFit(train_rows=earlier.rows.train, detail=detail)
    facts.rows = RowCounts(train=facts.rows.train, test=earlier.rows.test, skipped=table_rows - facts.rows.train)
    facts.cross_validation = earlier.cross_validation
    facts.warnings = earlier.warnings
    report = scored.held_out and scored.held_out.model_copy(update={"scored_fit": facts.scored_fit})
    return replace(refitted, held_out=report, held_out_scores=scored.held_out_scores)
