"""An additive machine: a curve for each number, and a weight for each other term. It is linear in the curves' pieces.

Each column has a penalty of its own, which the rows choose by MacKay's evidence: a curve bends only as far as they show
that it should. The constants were chosen on the everyday tables.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import block_diag, csc_array, csr_array, eye_array, hstack
from scipy.sparse.linalg import aslinearoperator

from svm_service.svm.arrays import Flags, Floats, Ints, Matrix, dense, moments
from svm_service.svm.blend import AdditiveMachine, Blend, Pieces
from svm_service.svm.certificate import Progress
from svm_service.svm.machine import LinearMachine
from svm_service.svm.solvers import least_squares
from svm_service.svm.solvers.least_squares import Hessian, Operator, Solved
from svm_service.svm.solvers.row_products import as_rows

_MOST_PIECES_OF_CURVE = 64
_MOST_PIECES = 800
_MOST_CURVES = 200
_MOST_HEAVY_TERMS = 400
_ROUNDS = 6
_ROUGH_TOLERANCE = 1e-3
_FIRST_VARIANCE = 0.01  # of a weight, in a score whose targets have a variance of about 1
_POOLING = 0.7  # the degrees of freedom with which a column is drawn towards the others of its kind
_NOISE_IN_MARGIN = 0.6
_BENDS, _LINES, _INDICATORS, _OTHERS = range(4)  # the kinds of groups of weights


class Terms(NamedTuple):
    """What a table says of its terms. Each array has an entry for each."""

    may_bend: Flags
    columns: Ints
    is_indicator: Flags
    centres: Floats  # with the spreads they lead to the file's units, in which knots are round numbers
    spreads: Floats


@dataclass(frozen=True)
class Curves:
    """The space of an additive machine. Its weights are those of each curve, and then those of the straight terms."""

    bent: Ints
    straight: Ints
    knots: list[Floats]
    rises: list[Floats]  # of each curve: pieces x weights
    groups: Ints  # for each weight
    kinds: Ints  # for each group

    @classmethod
    def of(cls, X: Matrix, targets: Floats, terms: Terms) -> Self:
        candidates = np.flatnonzero(terms.may_bend)
        if len(candidates) > _MOST_CURVES:
            strengths = np.abs(X.T @ (targets - targets.mean(axis=0))).max(axis=1) / np.sqrt(
                moments(X, None)[1] + 1e-12
            )
            candidates = np.sort(candidates[np.argsort(-strengths[candidates], kind="stable")[:_MOST_CURVES]])
        ordered = np.sort(dense(X[:, candidates]).T, axis=1)
        counts = np.count_nonzero(np.diff(ordered, axis=1), axis=1)
        bent, ordered, counts = (values[counts > 1] for values in (candidates, ordered, counts))
        most = max(n for n in range(2, _MOST_PIECES_OF_CURVE + 1) if counts.clip(max=n).sum() <= _MOST_PIECES)
        knots = [_knots(own, most, terms.centres[k], terms.spreads[k]) for k, own in zip(bent, ordered, strict=True)]
        rises = list(map(_rises, knots, ordered))
        straight = np.setdiff1d(np.arange(X.shape[1]), bent)
        _, firsts, columns = np.unique(terms.columns[straight], return_index=True, return_inverse=True)
        groups = [2 * k + (np.arange(own.shape[1]) >= len(own)) for k, own in enumerate(rises)]
        kinds = [_BENDS, _LINES] * len(bent), np.where(terms.is_indicator[straight[firsts]], _INDICATORS, _OTHERS)
        all_groups = np.concatenate([*groups, 2 * len(bent) + columns])
        return cls(bent, straight, knots, rises, all_groups, np.concatenate(kinds).astype(np.intp))

    def hats(self, X: Matrix) -> Matrix:
        """Sparse rows: for each curve the shares of the two knots around a value, and then the straight terms.

        The first knot is left out, since each curve starts at 0.
        """
        count = X.shape[0]
        values = dense(X[:, self.bent]).T
        places, shares = np.empty((count, len(values), 2), np.int32), np.empty((count, len(values), 2))
        first = 0
        for k, (knots, own) in enumerate(zip(self.knots, values, strict=True)):
            position = np.interp(own, knots, np.arange(len(knots)))
            piece = position.astype(np.int32).clip(max=len(knots) - 2)
            places[:, k, 0], places[:, k, 1] = first + (piece - 1).clip(min=0), first + piece
            shares[:, k, 1] = position - piece
            shares[:, k, 0] = (1 - shares[:, k, 1]) * (piece > 0)
            first += len(knots) - 1
        starts = np.arange(count + 1) * 2 * len(values)
        hats = csr_array((shares.ravel(), places.ravel(), starts), shape=(count, first))
        hats.eliminate_zeros()
        return hstack([hats, csr_array(X[:, self.straight])], format="csr")

    @property
    def lift(self) -> Matrix:
        """From the weights to those of the `hats`."""
        return block_diag([*(own.cumsum(axis=0) for own in self.rises), eye_array(len(self.straight))], format="csr")

    def of_weights(self, by_term: Floats) -> Floats:
        """Each weight's entry, from that of its term."""
        return np.append(np.repeat(by_term[self.bent], [own.shape[1] for own in self.rises]), by_term[self.straight])

    def machine(self, weights: Floats, bias: Floats) -> Blend | LinearMachine:
        """`weights` have a column for each output."""
        width = len(self.bent) + len(self.straight)
        *of_curves, of_straight = np.split(weights, np.cumsum([own.shape[1] for own in self.rises], dtype=np.intp))
        linear = LinearMachine(np.zeros((len(bias), width)), bias)
        linear.weights[:, self.straight] = of_straight.T
        if not of_curves:
            return linear
        lows, highs = (np.concatenate([own[ends] for own in self.knots]) for ends in (slice(-1), slice(1, None)))
        curves = np.repeat(np.arange(len(self.bent)), list(map(len, self.rises)))
        rises = np.vstack(list(map(np.matmul, self.rises, of_curves))).T.copy()
        additive = AdditiveMachine(Pieces(curves, lows, highs, 1 / (highs - lows)), rises, 0 * bias)
        return Blend(linear, csr_array(eye_array(width, format="csc")[:, self.bent]), [additive])


def _knots(ordered: Floats, pieces: int, centre: float, spread: float) -> Floats:
    """Mostly quantiles of the rows, and some of the distinct values, which follow a thin tail."""
    distinct = np.unique(ordered)
    if len(distinct) <= pieces + 1:
        return distinct
    of_rows, of_values = (
        values[np.linspace(0, len(values) - 1, count + 1).astype(int)]
        for values, count in ((ordered, pieces - pieces // 5), (distinct, max(pieces // 5, 2)))
    )
    knots = np.union1d(of_rows, of_values) * spread + centre
    gaps = np.diff(knots).clip(min=1e-9 * spread)
    units = 10.0 ** np.floor(np.log10(np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))) + 1e-6)
    return np.asarray((np.unique([float(f"{knot:.12g}") for knot in np.rint(knots / units) * units]) - centre) / spread)


def _rises(knots: Floats, ordered: Floats) -> Floats:
    """A weight for each piece, and two for the whole curve: one straight in the values, and one in their ranks."""
    ranks = (np.searchsorted(ordered, knots - 1e-9) + np.searchsorted(ordered, knots + 1e-9)) / 2 / len(ordered)
    shares, widths = np.diff(ranks), np.diff(knots)
    own = 2 * np.sqrt(shares / 2 + (1 / len(knots) + widths / widths.sum()) / 4)
    return np.column_stack([np.diag(own), 2 * shares, 0.6 * widths / ordered.std()])


class _CurveHessian(Hessian):
    """From the hats, which takes far less time than from the pieces."""

    def __init__(self, curves: Curves, hats: Matrix, C: Floats) -> None:
        means, variances = moments(hats, C)
        knots = hats.shape[1] - len(curves.straight)
        heavy = np.sort(np.argsort(-variances[knots:], kind="stable")[:_MOST_HEAVY_TERMS])
        kept = np.append(np.arange(knots), knots + heavy)
        rows = hats if len(kept) == hats.shape[1] else hats[:, kept]
        rows = csr_array(
            (rows.data * np.repeat(np.sqrt(2 * C), np.diff(rows.indptr)), rows.indices, rows.indptr), rows.shape
        )
        gram = np.tril(as_rows(rows).gram(np.flatnonzero(C))[:-1, :-1])
        block = gram + np.tril(gram, -1).T - 2 * C.sum() * np.outer(means[kept], means[kept])
        ends = np.cumsum(list(map(len, curves.rises)), dtype=np.intp)
        for _ in range(2):  # from both sides
            *of_curves, rest = np.split(block, ends)
            lifted = (own.cumsum(axis=0).T @ part for own, part in zip(curves.rises, of_curves, strict=True))
            block = np.vstack([*lifted, rest]).T
        bent = len(block) - len(heavy)
        self._block = np.ascontiguousarray(block)
        self._heavy = np.append(np.arange(bent), bent + heavy)
        self._diagonal = np.append(block.diagonal()[:bent], 2 * C.sum() * variances[knots:])


@dataclass(frozen=True)
class AdditiveSpace:
    curves: Curves
    scales: Floats  # of each weight's term, at which C = 1 is best
    hessian: Hessian  # of the rows that it was learned from, which serves similar ones too
    total_cost: float  # of those rows
    weights: Floats  # that fitted them, as a start

    @classmethod
    def learn(cls, X: Matrix, targets: Floats, C: Floats, is_hinge: bool, terms: Terms, progress: Progress) -> Self:
        """`targets` and `C` are rows x outputs. With `is_hinge`, the loss is the squared hinge."""
        curves = Curves.of(X, targets, terms)
        groups, kinds = curves.groups, curves.kinds
        hats = curves.hats(X)
        lifted = aslinearoperator(hats) @ aslinearoperator(curves.lift)
        scales = np.full(len(groups), math.sqrt(_FIRST_VARIANCE / C.mean()))
        weights = np.zeros((len(groups), targets.shape[1]))
        costs = C
        for number in range(_ROUNDS):
            if number == 0 or (is_hinge and number % 2):
                hessian = _CurveHessian(curves, hats, costs.mean(axis=1))
            freedom, precondition = hessian.freedom(scales**2)
            rows, start = least_squares.scaled(lifted, scales), weights / scales[:, None]
            report = partial(lambda done, _: progress(done), number / _ROUNDS)
            solved = least_squares.solve_linear(
                rows, targets, costs + 1e-12, _ROUGH_TOLERANCE, report, start, precondition
            )
            assert solved.weights is not None
            weights = solved.weights * scales[:, None]
            errors = targets - lifted @ weights - solved.bias
            if is_hinge:
                costs, noise = C * (errors * targets > 0), _NOISE_IN_MARGIN * C.mean()
            else:
                noise = (C * errors**2).mean() / max(1 - freedom.sum() / len(C), 0.1) + 1e-8 * C.mean()
            degrees, squares = np.bincount(groups, freedom), np.bincount(groups, (weights**2).mean(axis=1))
            pooled = (np.bincount(kinds, squares) + 1e-4) / (np.bincount(kinds, degrees) + 0.1)
            scales = np.sqrt((squares + _POOLING * pooled[kinds]) / (degrees + _POOLING) / (2 * noise))[groups]
        return cls(curves, scales, hessian, float(C.sum()), weights)

    def solve(
        self, X: Matrix, targets: Floats, C: Floats, is_hinge: bool, signs: Floats, tolerance: float, progress: Progress
    ) -> tuple[Blend | LinearMachine, Solved]:
        """`signs` has a bound for each term: see `solvers/bounds.py`."""
        curves, scales = self.curves, self.scales
        rows = aslinearoperator(curves.hats(X)) @ aslinearoperator(csc_array(curves.lift * scales))
        signs = curves.of_weights(signs)
        start = np.where(signs[:, None] * self.weights < 0, 0.0, self.weights / scales[:, None])
        made: dict[bytes, Operator] = {}

        def preconditioner(is_free: Flags) -> Operator:
            if (key := is_free.tobytes()) not in made:
                made.clear()
                made[key] = self.hessian.preconditioner(C.sum() / self.total_cost * scales**2 * is_free)
            return made[key]

        solve = least_squares.solve_squared_hinge if is_hinge else least_squares.solve_bounded
        solved = solve(rows, targets, C, tolerance, progress, start, preconditioner, signs)
        assert solved.weights is not None
        return curves.machine(solved.weights * scales[:, None], solved.bias), solved
