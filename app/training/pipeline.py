"""The whole of training: read, split, encode, tune, solve, calibrate and score."""

import hashlib
import math
import warnings
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from app.errors import BadData
from app.model import metrics
from app.model.machine import Floats, Ints, classify
from app.model.model import Model
from app.options import TrainOptions
from app.schemas import Certificate, Comparison, CrossValidation, Facts, Notice, RowCounts, Scores, Trial
from app.settings import TableLimits
from app.svm import SVM
from app.svm.estimator import ConvergenceWarning
from app.svm.problem import Progress
from app.tables.dataset import Dataset, load_dataset
from app.training import honesty
from app.training.calibration import calibrate
from app.training.encoding import EncodedTable
from app.training.honesty import Hashes
from app.training.splits import assign_folds, hold_out
from app.training.stages import Reporter, Stages, part_of
from app.training.tuning import tune

_SAMPLE_PER_CLASS, _SAMPLE_CELLS = 150, 200_000


@dataclass(frozen=True)
class Rival:
    """The active version, for activate=if_better."""

    version: int
    model: Model
    trained_on: Hashes


@dataclass(frozen=True)
class Trained:
    model: Model
    trained_on: Hashes  # sorted fingerprints of the training rows
    comparison: Comparison | None


def train(
    file: IO[bytes],
    options: TrainOptions,
    limits: TableLimits,
    report: Reporter = lambda stage, fraction: None,
    rival: Rival | None = None,
) -> Trained:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # reported in the model instead
        return _Training(file, options, limits, report).run(rival)


class _Training:
    def __init__(self, file: IO[bytes], options: TrainOptions, limits: TableLimits, report: Reporter) -> None:
        self.options, self.limits = options, limits
        self.tuned = options.tune or options.kernel == "auto"
        fit = 1.0 if options.kernel == "linear" else 5.0
        weights = {
            "reading": 2.0, "encoding": 0.5, "tuning": 20 * fit * self.tuned, "fitting": fit,
            "calibrating": fit * options.calibrate, "cross-validating": fit * (options.folds or 0), "scoring": 0.5,
        }  # fmt: skip
        self.stages = Stages(report, weights)
        self.data: Dataset = load_dataset(file, options, limits, self.stages.begin("reading"))
        file.seek(0)
        self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        self.notices = list(self.data.notices)

    def run(self, rival: Rival | None) -> Trained:
        options, data = self.options, self.data
        self.stages.begin("encoding")
        labelled = np.flatnonzero(data.labels.codes >= 0)
        held = hold_out(data.labels.codes[labelled], options.test_size, options.seed)
        train, test = labelled[~held], labelled[held]
        codes, test_codes = data.labels.codes[train], data.labels.codes[test]
        encoded = EncodedTable(data.features, train, options.scale, self.limits)
        X = encoded.encode(train)
        self.notices += encoded.notices(labelled)

        svm, trials = self._choose(X, codes)
        svm.fit(X, codes, self.stages.begin("fitting"))
        self._note_convergence(svm)
        sigmoids = None
        if options.calibrate:
            sigmoids = calibrate(svm, X, codes, options.seed, self.stages.begin("calibrating"))
        folds = self._cross_validate(svm, train, self.stages.begin("cross-validating")) if options.folds else None

        self.stages.begin("scoring")
        commonest = int(np.bincount(codes).argmax())
        trained_on = np.sort(encoded.fingerprints(train))
        repeats = honesty.is_among(encoded.fingerprints(test), trained_on)
        doubts = honesty.split_notices(data.labels.classes, test_codes, repeats, options.test_size)
        doubts += honesty.leak_notices(encoded, train, codes)
        winners, values = classify(svm.machine_, encoded.encode(test), len(data.labels.classes))
        scores: Scores | None = None
        if len(test):
            scores = metrics.score(test_codes, winners, values, data.labels.classes, commonest)
            doubts = scores.warnings = scores.warnings + doubts
            scores.cross_validation = folds
        facts = Facts(
            target=data.target.name,
            classes=data.labels.classes,
            dropped=data.dropped,
            rows=RowCounts(train=len(train), test=len(test), skipped=len(data.labels.codes) - len(labelled)),
            options=self._resolved(svm),
            data_sha256=self.sha256,
            warnings=self.notices + doubts,
            solver=_certificate(svm),
            tuning=trials or None,
            cross_validation=folds,
        )
        shown = _sample(svm.support_, codes, X.shape[1])
        means, deviations = _moments(X)
        model = Model(
            facts, scores, encoded.encoder, svm.machine_, sigmoids, data.table.layout.names, commonest,
            means, deviations, X[shown], codes[shown],
        )  # fmt: skip
        comparison = None
        if rival is not None:
            right = (winners == test_codes)[~repeats]
            comparison = honesty.compare(data, test[~repeats], right, rival.model, rival.version, rival.trained_on)
        return Trained(model, trained_on, comparison)

    def _choose(self, X: Floats, codes: Ints) -> tuple[SVM, list[Trial]]:
        """The estimator to fit, with its settings as given or as tuned."""
        options = self.options
        svm = SVM(
            kernel="linear" if options.kernel == "auto" else options.kernel,
            cache_mb=self.limits.kernel_cache_mb,
            threads=self.limits.fit_threads,
            **options.model_dump(include={"C", "gamma", "degree", "coef0", "solver", "class_weight", "tolerance"}),
        )
        if not self.tuned:
            return svm, []
        trials = tune(svm, options, X, codes, self.stages.begin("tuning"))
        if best := next((trial for trial in trials if trial.chosen), None):
            return svm.set_params(kernel=best.kernel, C=best.C, gamma=best.gamma or options.gamma), trials
        self.notices.append(
            Notice(code="not_tuned", message="There are too few rows to tune on, so nothing was tuned.")
        )
        return svm, []

    def _note_convergence(self, svm: SVM) -> None:
        if not svm.converged_:
            remedy = "Try scale=standard or a smaller C." if self.options.solver == "auto" else "Try solver=auto."
            gap = f"a duality gap of {svm.gap_:.2g}, above the tolerance of {svm.tolerance_:g}"
            message = f"The solver stopped at {gap}. {remedy}"
            self.notices.append(Notice(code="not_converged", message=message))

    def _cross_validate(self, fitted: SVM, train: Ints, progress: Progress) -> CrossValidation:
        """Accuracy over folds of the training rows, with the encoder fitted anew for each."""
        codes, wanted = self.data.labels.codes, self.options.folds or 0
        folds = assign_folds(codes[train], wanted, self.options.seed)
        if len(folds) < wanted:
            raise BadData("too_many_folds", f"folds={wanted} is more than the {len(train)} training rows can fill.")
        scores = []
        for number, held in enumerate(folds):
            rest = train[~held]
            encoded = EncodedTable(self.data.features, rest, self.options.scale, self.limits)
            svm = SVM(**fitted.get_params())
            svm.fit(encoded.encode(rest), codes[rest], part_of(progress, number, len(folds)))
            scores.append(svm.score(encoded.encode(train[held]), codes[train[held]]))
        if self.tuned:
            message = "The settings were tuned on the rows of these folds, so trust the held-out score more."
            self.notices.append(Notice(code="folds_after_tuning", message=message))
        return CrossValidation(folds=wanted, accuracy=float(np.mean(scores)), std=float(np.std(scores)), scores=scores)

    def _resolved(self, svm: SVM) -> dict[str, Any]:
        settled = {"target": self.data.target.name, "kernel": svm.kernel, "C": svm.C, "tune": self.tuned}
        settled |= {"solver": svm.solver_, "tolerance": svm.tolerance_}
        if svm.kernel != "linear":
            settled["gamma"] = svm.kernel_.gamma
        return self.options.model_dump() | self.data.table.layout.resolved | settled


def _certificate(svm: SVM) -> Certificate:
    return Certificate(
        name=svm.solver_,
        objective=svm.objective_,
        gap=svm.gap_,
        converged=svm.converged_,
        iterations=svm.n_iter_,
        support_vectors=len(svm.support_),
        margin=svm.margin_ if math.isfinite(svm.margin_) else None,
        seconds=svm.seconds_,
    )


def _moments(X: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, with no copy of X."""
    means, step = X.mean(axis=0), max(1, 2**16 // X.shape[1])
    squares = sum(((X[at : at + step] - means) ** 2).sum(axis=0) for at in range(0, len(X), step))
    return means, np.sqrt(squares / len(X))


def _sample(support: Ints, codes: Ints, width: int) -> Ints:
    """Random rows of each class for plots, with a few support vectors sure to be among them."""
    n_classes = int(codes.max()) + 1
    each = max(2, min(_SAMPLE_PER_CLASS, _SAMPLE_CELLS // (width * n_classes)))
    rng, chosen = np.random.default_rng(0), []
    for code in range(n_classes):
        for rows, count in ((np.flatnonzero(codes == code), each), (support[codes[support] == code], each // 10)):
            chosen.append(rng.choice(rows, min(count, len(rows)), replace=False))
    return np.unique(np.concatenate(chosen))
