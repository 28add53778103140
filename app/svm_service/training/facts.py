"""What a model's description says of its fit: the certificate, the options as resolved, and warnings about it."""

import math
from typing import Any

from svm_service.errors.warnings import Warnings
from svm_service.schemas import BlendPart, Certificate, Notice
from svm_service.schemas.options import TrainOptions
from svm_service.svm.fit import Fit
from svm_service.svm.kernels import KERNELS
from svm_service.svm.machine import KernelMachine
from svm_service.tasks.registry import trainer_of
from svm_service.training.blend.recipe import BlendFit
from svm_service.training.method import Fitted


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


def _tolerance(fitted: Fitted, options: TrainOptions) -> float:
    if isinstance(fitted.fit, BlendFit):
        return fitted.fit.recipe.fitter.tolerance
    return options.tolerance or KERNELS[fitted.candidate.kernel].tolerance


def resolved_options(fitted: Fitted, options: TrainOptions) -> dict[str, Any]:
    candidate = fitted.candidate
    machine = fitted.fit.machine
    return (
        trainer_of(candidate.task).resolved_options
        | {"kernel": candidate.kernel, "C": candidate.C, "tune": options.is_tuned, "solver": fitted.fit.solver}
        | {"tolerance": _tolerance(fitted, options)}
        | ({"gamma": machine.kernel.gamma} if isinstance(machine, KernelMachine) else {})
    )


def convergence_notices(fitted: Fitted, options: TrainOptions) -> list[Notice]:
    if fitted.fit.converged:
        return []
    gap = f"a duality gap of {fitted.fit.gap:.2g}, above the tolerance of {_tolerance(fitted, options):g}"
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
    if isinstance(fitted.fit, BlendFit) and fitted.fit.recipe.fitter.sizes.has_largest_kernel:
        return cuts * (used < rows)
    fewer = [part for part in parts_of(fitted.fit) or () if part.share and part.rows < used]
    return cuts * (used < rows) + [
        f"the {part.name} machine has {part.rows:,} of the {rows:,} training rows" for part in fewer
    ]
