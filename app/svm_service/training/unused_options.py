"""Which of a job's options turned out to have no effect."""

from svm_service.errors.warnings import unused_notice, unused_notices
from svm_service.features.encoder import Encoder
from svm_service.features.kinds import KINDS
from svm_service.schemas import Notice
from svm_service.schemas.options import TrainOptions
from svm_service.svm.kernels import KERNELS
from svm_service.training.fitting import Candidate


def unused_option_notices(
    options: TrainOptions, chosen: Candidate, encoder: Encoder, was_tuned: bool, has_test_file: bool
) -> list[Notice]:
    kernel = KERNELS["linear" if chosen.kernel == "auto" else chosen.kernel]
    parameters = [name for name in ("gamma", "degree", "coef0") if name not in kernel.parameters]
    subject = f"the {chosen.kernel} kernel" + " won the race, and" * (options.kernel == "auto")
    subject = "a blend" if chosen.kernel == "auto" else subject
    notices = unused_notices(options, parameters, f"{subject} has no such parameter", ["kernel"])
    if "C" in options.given and chosen.C != options.C:
        advice = {"tune": "false"} | ({"kernel": chosen.kernel} if options.kernel == "auto" else {})
        remedy = " and ".join(f"{name}={value}" for name, value in advice.items())
        notices.append(unused_notice(["C"], f"tuning chose {chosen.C:g}. To keep {options.C:g}, give {remedy}", advice))
    if options.gamma == "auto" and "gamma" in kernel.parameters and (was_tuned or kernel.fit_space):
        finder = f"the {chosen.kernel} kernel" if kernel.fit_space else "tuning"
        notices.append(unused_notice(["gamma"], f"{finder} finds its own, unless it is given a number"))
    if options.loss == "squared":
        notices += unused_notices(options, ["epsilon"], "squared loss has no tube", ["loss"])
    if options.quantile:
        notices += unused_notices(options, ["epsilon"], "the pinball loss has no tube", ["quantile"])
    if options.solver == "step-search":
        names = ["C", "class_weight", "weight", "tolerance"]
        notices += unused_notices(options, names, "step search only separates the classes", {"solver": "auto"})
    if has_test_file:
        notices += unused_notices(options, ["test_size"], "the held-out rows are those of `test_file`", ["test_file"])
    used = {name for feature in encoder.features for name in feature.fitting_options}
    for name in sorted({name for kind in KINDS.values() for name in kind.fitting_options} - used):
        if not (name == "date_order" and options.time):
            notices += unused_notices(options, [name], "the model has no column that it applies to")
    return notices
