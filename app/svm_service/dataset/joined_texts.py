"""Whether several text columns are weighed as if they were one.

A title and a body gain from sharing their words. But a column that says nothing of the target would drown one that
does. A nearest-centroid classifier on a few rows tells the two cases apart, at a small part of a fit's cost.
"""

import numpy as np

from svm_service.dataset.dataset import Dataset
from svm_service.features.column import Column
from svm_service.features.text import WORD, Text, incidence_of, normalised
from svm_service.svm.arrays import Flags, Ints, dense

_MAX_TEXTS = 3  # each has a term for every word of them all
_ROWS = 2000
_CHARACTERS = 1000  # of a cell
_STANDARD_ERRORS = 2.0


def texts_to_join(data: Dataset, rows: Ints) -> list[Column]:
    """All the text columns, unless one alone predicts the training rows' targets clearly better."""
    texts = [column for column, kind in data.features.items() if kind is Text]
    if data.task.detects_novelty or not 2 <= len(texts) <= _MAX_TEXTS or len(rows) < 2:
        return []
    rows = np.random.default_rng(0).permutation(rows)[:_ROWS]
    y = data.y[rows]
    groups = data.task.strata(y) if data.task.labels else np.searchsorted(np.quantile(y, [0.25, 0.5, 0.75]), y)
    alone = [
        [WORD.findall(normalised(column.cells.values[code])[:_CHARACTERS]) for code in column.cells.codes[rows]]
        for column in texts
    ]
    together = _are_right([[word for own in row for word in own] for row in zip(*alone, strict=True)], groups)
    for words in alone:
        gains = _are_right(words, groups).astype(int) - together
        if gains.sum() > _STANDARD_ERRORS * np.sqrt(np.count_nonzero(gains)):  # McNemar's test
            return []
    return texts


def _are_right(words: list[list[str]], groups: Ints) -> Flags:
    """For each row, whether its TF-IDF vector is nearest to the other rows of its own group, by the cosine."""
    from scipy.sparse import csr_array

    X = incidence_of(words)[1]
    X.sum_duplicates()
    X = X.astype(float)
    X.data = np.log((1 + len(words)) / np.bincount(X.indices))[X.indices]
    X.data /= np.repeat(np.sqrt((X * X).sum(axis=1)), np.diff(X.indptr))
    own = np.arange(len(words)), np.unique(groups, return_inverse=True)[1]
    sums = csr_array((np.ones(len(words)), own[::-1])) @ X
    products = dense(X @ sums.T)
    squares = np.tile((sums * sums).sum(axis=1), (len(words), 1))
    # Take each row out of its own group's sum.
    has_words = np.diff(X.indptr) > 0
    squares[own] += has_words - 2 * products[own]
    products[own] -= has_words
    return np.asarray((products / np.sqrt(squares.clip(1e-6))).argmax(axis=1) == own[1])
