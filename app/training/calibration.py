"""Platt scaling: a sigmoid for each class pair, fitted to decisions on rows that the fit did not see."""

import numpy as np
from scipy.special import expit

from app.errors import BadData
from app.model.machine import Floats, Ints, class_pairs, duels, rows_per_block
from app.svm import SVM
from app.svm.problem import Progress
from app.training.splits import assign_folds
from app.training.stages import part_of

_FOLDS = 5
_ENOUGH_ROWS = 4000  # two numbers a pair need no more, so a long table runs fewer folds
_TOLERANCE = 1e-3
# The weight of squared error beside Platt's log loss, which alone lets a few far outliers flatten the sigmoid.
_SQUARED = 50.0
_PRIOR = 0.01  # a weak pull towards a plain sigmoid, for pairs with few or no rows


def calibrate(fitted: SVM, X: Floats, codes: Ints, seed: int, progress: Progress) -> Floats:
    n_classes = len(fitted.classes_)
    folds = assign_folds(codes, _FOLDS, seed)
    folds = folds[: int(np.ceil(max(_ENOUGH_ROWS, 200 * n_classes) * _FOLDS / len(codes)))]
    own_pairs, _ = duels(n_classes)
    # A row matters only to the pairs that include its own class.
    decisions = np.full((len(codes), n_classes - 1), np.nan)
    for number, held in enumerate(folds):
        svm = SVM(**fitted.get_params()).set_params(gamma=fitted.kernel_.gamma, tolerance=_TOLERANCE)
        try:
            svm.fit(X[~held], codes[~held], part_of(progress, number, len(folds)))
        except BadData:
            continue  # step-search may find nothing on a fold
        rows, step = np.flatnonzero(held), rows_per_block(svm.machine_)
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            decisions[some] = np.take_along_axis(svm.machine_.decide(X[some]), own_pairs[codes[some]], axis=1)
    by_class = [decisions[(codes == code) & ~np.isnan(decisions[:, 0])] for code in range(n_classes)]
    return np.array([fit_sigmoid(by_class[a][:, b - 1], by_class[b][:, a]) for a, b in class_pairs(n_classes)])


def fit_sigmoid(negatives: Floats, positives: Floats) -> tuple[float, float]:
    """The slope and offset that best give P(positive), with Platt's softened targets."""
    if not (len(negatives) and len(positives)):
        return 2.0, 0.0
    values = np.concatenate([negatives, positives])
    soft = [1 / (len(negatives) + 2), (len(positives) + 1) / (len(positives) + 2)]
    targets = np.repeat(soft, [len(negatives), len(positives)])
    middle, size = float(values.mean()), float(values.std()) or 1.0
    design = np.column_stack([(values - middle) / size, np.ones(len(values))])
    prior = np.array([1.0, 0.0])

    def loss(line: Floats) -> float:
        logits = design @ line
        errors = np.logaddexp(0, logits) - targets * logits + _SQUARED / 2 * (expit(logits) - targets) ** 2
        return float(errors.sum() + _PRIOR / 2 * ((line - prior) ** 2).sum())

    line = prior
    for _ in range(50):
        chances = expit(design @ line)
        variances = chances * (1 - chances)
        weighted = design.T * (1 + _SQUARED * variances)
        gradient = weighted @ (chances - targets) + _PRIOR * (line - prior)
        step = np.linalg.solve((weighted * variances) @ design + _PRIOR * np.eye(2), gradient)
        if gradient @ step < 1e-6:
            break
        before = loss(line)
        while loss(line - step) > before:
            step /= 2
        line = line - step
    # A higher score must never make its class less likely.
    slope = max(float(line[0]), 1e-3) / size
    return slope, float(line[1]) - slope * middle
