"""Class probabilities from pairwise decision values."""

import numpy as np

from app.model.machine import Floats, Ints, duels

_CERTAIN = 1e-7  # pairwise probabilities stay this far from 0 and 1
_LEAD = 1e-9


def probabilities(decisions: Floats, sigmoids: Floats, winners: Ints, n_classes: int) -> Floats:
    """`sigmoids` holds a slope and an offset for each pair. Each row's winner comes out on top."""
    later = (1 + np.tanh((decisions * sigmoids[:, 0] + sigmoids[:, 1]) / 2)) / 2
    later = later.clip(_CERTAIN, 1 - _CERTAIN)
    shares = np.column_stack([1 - later, later]) if n_classes == 2 else _couple(later, n_classes)
    return _lift_winners(shares, winners)


def _couple(later: Floats, n_classes: int) -> Floats:
    """The second method of Wu, Lin and Weng (JMLR 2004): one small linear system for each row."""
    pairs, signs = duels(n_classes)
    rivals = ~np.eye(n_classes, dtype=bool)
    beats = np.where(signs > 0, later[:, pairs], 1 - later[:, pairs])
    system = np.ones((len(later), n_classes + 1, n_classes + 1))
    system[:, -1, -1] = 0
    own, rival = np.nonzero(rivals)
    system[:, own, rival] = -(beats * (1 - beats)).reshape(len(later), -1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] = ((1 - beats) ** 2).sum(axis=2)
    shares = np.linalg.solve(system, np.eye(n_classes + 1)[-1])[:, :-1].clip(min=0)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _lift_winners(shares: Floats, winners: Ints) -> Floats:
    """The nearest distribution that the winner leads: it is averaged with the classes above it."""
    rows = np.arange(len(shares))
    own = shares[rows, winners]
    others = shares.copy()
    others[rows, winners] = -1.0
    ranked = -np.sort(-others, axis=1)[:, :-1]
    pooled = (own[:, None] + np.cumsum(ranked, axis=1)) / np.arange(2, shares.shape[1] + 1)
    level = np.maximum(own, pooled.max(axis=1))
    lifted = np.minimum(shares, level[:, None])
    lifted[rows, winners] = level + _LEAD
    return np.asarray(lifted / lifted.sum(axis=1, keepdims=True))
