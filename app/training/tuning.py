"""Choosing the kernel, C and gamma by a race over cross-validation folds.

Each kernel and gamma climbs its values of C, each fit starting from the last. After every fold,
the settings that are clearly behind the leader on the same rows drop out.
"""

import math
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from app.model.machine import Floats, Ints
from app.options import TrainOptions
from app.schemas import Trial
from app.svm import SVM
from app.svm.estimator import scale_gamma
from app.svm.problem import Progress
from app.training.splits import assign_folds, hold_out
from app.training.stages import part_of

_FOLDS = 5
_LINEAR_CS = (0.01, 0.1, 1.0, 10.0, 100.0)
_KERNEL_CS = (0.1, 1.0, 10.0, 100.0, 1000.0)
_GAMMA_FACTORS = (1.0, 0.1, 10.0, 0.01)  # times gamma=scale
_TOLERANCE = 1e-2  # enough to rank settings; the winner is then solved exactly
_MAX_ROWS = {"linear": 200_000, "kernel": 20_000}
_AS_GOOD = 0.002  # a kernel must beat the linear model by more than this, and by more than one row


@dataclass
class _Setting:
    kernel: str
    gamma: float | None
    C: float
    credits: list[Floats] = field(default_factory=list)  # for each fold, what each row earned

    @property
    def accuracy(self) -> float:
        return float(np.concatenate(self.credits).mean())

    def trails(self, leader: "_Setting") -> bool:
        """Whether it is more than two standard errors behind, on the rows that both were tried on."""
        lead = np.concatenate([a - b for a, b in zip(leader.credits, self.credits, strict=False)])
        return bool(lead.mean() > _AS_GOOD / 2 + 2 * lead.std() / math.sqrt(len(lead)))


def tune(template: SVM, options: TrainOptions, X: Floats, codes: Ints, progress: Progress) -> list[Trial]:
    """Every setting that was tried, with one chosen; nothing if the table is too small for folds."""
    most = _MAX_ROWS["linear" if options.kernel == "linear" else "kernel"]
    if len(codes) > most:
        kept = ~hold_out(codes, 1 - most / len(codes), options.seed)
        X, codes = X[kept], codes[kept]
    folds = assign_folds(codes, _FOLDS, options.seed)
    if not folds:
        return []
    counts = np.bincount(codes)
    worth = len(codes) / (len(counts) * counts) if options.class_weight == "balanced" else np.ones(len(counts))
    settings = racing = _grid(options, X)
    for number, held in enumerate(folds):
        split = X[~held], codes[~held], X[held], codes[held]
        paths = [list(path) for _, path in groupby(racing, lambda setting: (setting.kernel, setting.gamma))]
        for place, path in enumerate(paths):
            _climb(template, path, split, worth, part_of(part_of(progress, number, len(folds)), place, len(paths)))
        racing = _survivors([s for s in racing if len(s.credits) > number], len(codes), number)
    winner = _winner(racing, len(codes))
    return [
        Trial(kernel=s.kernel, C=s.C, gamma=s.gamma, accuracy=s.accuracy, folds=len(s.credits), chosen=s is winner)
        for s in settings
        if s.credits
    ]


def _grid(options: TrainOptions, X: Floats) -> list[_Setting]:
    grid = []
    if options.kernel in ("linear", "auto"):
        grid += [_Setting("linear", None, C) for C in _LINEAR_CS]
    if options.kernel != "linear":
        usual = scale_gamma(X)
        gammas = [factor * usual for factor in _GAMMA_FACTORS] if isinstance(options.gamma, str) else [options.gamma]
        kernel = "rbf" if options.kernel == "auto" else options.kernel
        grid += [_Setting(kernel, gamma, C) for gamma in gammas for C in _KERNEL_CS]
    return grid


def _climb(
    template: SVM, path: list[_Setting], split: tuple[Floats, Ints, Floats, Ints], worth: Floats, progress: Progress
) -> None:
    X, codes, X_held, codes_held = split
    svm = SVM(**template.get_params()).set_params(tolerance=_TOLERANCE, warm_start=True)
    for place, setting in enumerate(path):
        svm.set_params(kernel=setting.kernel, gamma=setting.gamma or "scale", C=setting.C)
        svm.fit(X, codes, part_of(progress, place, len(path)))
        setting.credits.append((svm.predict(X_held) == codes_held) * worth[codes_held])
        # A larger C costs more, and does not undo overfitting or a fit that ran out of steps.
        if len(setting.credits) == 1 and (not svm.converged_ or any(map(setting.trails, path[:place]))):
            break


def _survivors(racing: list[_Setting], rows: int, fold: int) -> list[_Setting]:
    ranked = sorted(racing, key=_preference)
    # A small table's first folds say little, and its fits cost nothing.
    room = len(ranked) if rows < 1000 else max(3, 8 >> fold)
    kept = ranked[:room] + [s for s in ranked[room:] if s.kernel == "linear"][:1]
    return [s for s in racing if any(s is k for k in kept) and not s.trails(ranked[0])]


def _preference(setting: _Setting) -> tuple[float, float]:
    """Best first; among equals, the C nearest the default."""
    return -round(setting.accuracy, 12), abs(math.log(setting.C))


def _winner(racing: list[_Setting], rows: int) -> _Setting:
    ranked = sorted(racing, key=_preference)
    enough = ranked[0].accuracy - max(_AS_GOOD, 1 / rows) - 1e-12
    return next((s for s in ranked if s.kernel == "linear" and s.accuracy >= enough), ranked[0])
