"""Warnings about a finished fit: it has not converged, is flat, never says a class, or had no use for an option."""

import numpy as np

from svm_service.errors import Options, quoted
from svm_service.errors.warnings import Warnings, unused_notices
from svm_service.features.encoder import Encoder
from svm_service.features.kinds import KINDS
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.schemas.options import Extras, TrainOptions
from svm_service.svm.arrays import dense
from svm_service.svm.kernels import KERNELS
from svm_service.svm.machine import Machine
from svm_service.tasks.answers import RowBlock
from svm_service.tasks.classification.task import Classification
from svm_service.tasks.metrics import joined
from svm_service.tasks.task import Task
from svm_service.training.assembly import parts_of, tolerance_of
from svm_service.training.blend.recipe import BlendFit
from svm_service.training.fitting import Candidate, signs_of
from svm_service.training.plan import Plan
from svm_service.training.rows import Fitted
from svm_service.training.sample import Sample

_MAX_ROWS = 1000
_BEYOND_CHANCE = 3.0  # standard errors of a correlation
_NO_EFFECT = 0.05  # of the scores' deviation
_MAX_VALUES = 2**20
_BLOCK_ROWS = 64
_SAME = 0.01  # in a score, whose margin or whose target's deviation is 1
_MOST = 0.8


def flat_share(machine: Machine, task: Task, sample: Sample) -> float:
    """The share of rows that get nearly one score, if that is most of them and wrong for them; or else 0.

    `machine` is the solvers' own, before it is put in the target's units.
    """
    if task.detects_novelty:
        return 0.0
    count = min(_MAX_ROWS, max(50, _MAX_VALUES // max(len(machine.bias), machine.comparisons)))
    some = sample.take(
        np.sort(np.random.default_rng(0).choice(len(sample.y), min(count, len(sample.y)), replace=False))
    )
    scores = machine.decide(some.X)
    is_same = (np.abs(scores - np.median(scores, axis=0)) < _SAME).all(axis=1)
    if is_same.mean() < _MOST:
        return 0.0
    # One score is right for rows that have one target.
    targets = task.standardised_targets(some.y)
    if targets[is_same].var(axis=0).sum() * is_same.mean() < 0.5 * targets.var(axis=0).sum():
        return 0.0
    return float(is_same.mean())


def flat_fit_notices(machine: Machine, task: Task, sample: Sample, is_most_accurate: bool) -> list[Notice]:
    if not (share := flat_share(machine, task, sample)):
        return []
    message = f"The fit is flat: {share:.0%} of the training rows get nearly one score, so it cannot rank them."
    if is_most_accurate:
        return [Warnings.flat_fit(f"{message} The columns seem to say little about the target.")]
    return [Warnings.flat_fit(f"{message} Give auto=true for a model that can.", options={"auto": "true"})]


def opposed_direction_notices(model: Model, sample: Sample) -> list[Notice]:
    """A direction that the rows contradict flattens its column. Often it was meant for the other class."""
    encoder, task = model.encoder, model.task
    opposed = []
    signs = signs_of(task, encoder)[encoder.starts]
    for name, term, sign in zip(encoder.names, encoder.starts, signs, strict=True):
        if not sign:
            continue
        values = dense(sample.X[:, [term]]).ravel()
        if not values.std() or sign * np.corrcoef(values, sample.y)[0, 1] * len(values) ** 0.5 > -_BEYOND_CHANCE:
            continue
        X = dense(sample.X[:_BLOCK_ROWS]).copy()
        scores = model.machine.decide(X)
        X[:, term] = np.random.default_rng(0).choice(values, len(X))
        if (model.machine.decide(X) - scores).std() <= _NO_EFFECT * scores.std():
            opposed.append(name)
    positive = task.operating_point["positive"]
    subject = f"the share of {quoted([positive])}" if positive else "the target"
    message = f"In the table, {subject} moves against the direction of {quoted(opposed)}, which so has no effect."
    message += " If the directions were meant for the other class, name it in `positive`." * bool(positive)
    return [Warnings.direction_opposed(message, opposed, ["positive"] * bool(positive))] if opposed else []


def unsaid_class_notices(model: Model) -> list[Notice]:
    """For when no held-out row has shown it: the classes that even their own training rows are not given."""
    labels = model.task.labels
    if not isinstance(model.task, Classification) or any(
        notice.code == Warnings.class_never_predicted.name for notice in model.facts.warnings
    ):
        return []
    blocks = (model.sample[at : at + _BLOCK_ROWS] for at in range(0, len(model.sample_targets), _BLOCK_ROWS))
    answers = (model.task.answer(RowBlock(np.empty(0), None, model.machine.decide(X)), Extras()) for X in blocks)
    said = set(joined(list(answers))["label"].tolist())
    never = [label for code, label in enumerate(labels) if code not in said]
    message = f"The model never predicts {quoted(never)}, even on training rows. class_weight=balanced may help."
    return [Warnings.class_never_predicted(message, options={"class_weight": "balanced"})] if never else []


def unused_option_notices(plan: Plan, chosen: Candidate, encoder: Encoder) -> list[Notice]:
    options = plan.options

    def unused(names: list[str], reason: str, advice: Options = ()) -> list[Notice]:
        return unused_notices(options, [name for name in names if name in plan.given], reason, advice)

    kernel = KERNELS["linear" if chosen.kernel == "auto" else chosen.kernel]
    parameters = [name for name in ("gamma", "degree", "coef0") if name not in kernel.parameters]
    subject = f"the {chosen.kernel} kernel" + " won the race, and" * (options.kernel == "auto")
    subject = "a blend" if chosen.kernel == "auto" else subject
    notices = unused(parameters, f"{subject} has no such parameter", ["kernel"])
    if options.gamma == "auto" and kernel.fit_space:
        notices += unused(["gamma"], f"the {chosen.kernel} kernel finds its own, unless it is given a number")
    if options.loss == "squared":
        notices += unused(["epsilon"], "squared loss has no tube", ["loss"])
    if options.quantile:
        notices += unused(["epsilon"], "the pinball loss has no tube", ["quantile"])
    if options.solver == "step-search":
        names = ["C", "class_weight", "weight", "tolerance"]
        notices += unused(names, "step search only separates the classes", {"solver": "auto"})
    if chosen.is_committee:
        notices += unused(["scale"], "a committee scales each column by its middle")
    if plan.has_test_file:
        notices += unused(["test_size"], "the held-out rows are those of `test_file`", ["test_file"])
    used = {name for feature in encoder.features for name in feature.fitting_options}
    for name in sorted({name for kind in KINDS.values() for name in kind.fitting_options} - used):
        if not (name == "date_order" and options.time):
            notices += unused([name], "the model has no column that it applies to")
    return notices


def convergence_notices(fitted: Fitted, options: TrainOptions) -> list[Notice]:
    if fitted.fit.converged:
        return []
    gap = f"a duality gap of {fitted.fit.gap:.2g}, above the tolerance of {tolerance_of(fitted, options):g}"
    if fitted.streamed_rows:
        message = f"The solver stopped at {gap}. With more memory for the fit, or a smaller C, each pass gains more."
        return [Warnings.not_converged(message, options=["C"])]
    if options.solver != "auto":
        return [Warnings.not_converged(f"The solver stopped at {gap}. Try solver=auto.", options={"solver": "auto"})]
    message = f"The solver stopped at {gap}. Try scale=standard or a smaller C."
    return [Warnings.not_converged(message, options={"scale": "standard", "C": None})]


def sampling_cuts(fitted: Fitted, rows: int) -> list[str]:
    """Clauses for the budget's warning, if the fit or a part of it has fewer than these rows."""
    used = len(fitted.sample.y)
    cuts = [f"the fit and its certificate cover {used:,} of the {rows:,} training rows, drawn at random with `seed`"]
    if isinstance(fitted.fit, BlendFit) and fitted.fit.recipe.fitter.sizes.is_whole:
        return cuts * (used < rows)
    fewer = [part for part in parts_of(fitted.fit) or () if part.share and part.rows < used]
    return cuts * (used < rows) + [
        f"the {part.name} machine has {part.rows:,} of the {rows:,} training rows" for part in fewer
    ]
