"""Array types, and operations on a matrix that is dense or SciPy's CSR. SciPy is loaded only for a sparse model."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Matrix: TypeAlias = Any  # Floats, or scipy.sparse.csr_array

NO_BOUND = 1e300  # in place of infinity, as a model file holds only finite numbers
_BLOCK_CELLS = 2**16


class Entries(NamedTuple):
    """The cells of a matrix that are not zero."""

    rows: Ints
    columns: Ints
    values: Floats


def is_sparse(X: Matrix) -> bool:
    return not isinstance(X, np.ndarray)


def dense(X: Matrix) -> Floats:
    return np.asarray(X.toarray() if is_sparse(X) else X)


def compressed(entries: Entries, shape: tuple[int, int]) -> Matrix:
    """The entries as a CSR matrix."""
    from scipy.sparse import csr_array

    rows, columns, values = entries
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(shape[0] + 1))
    return csr_array((values[order], columns[order].astype(np.int32), starts.astype(np.int32)), shape=shape)


def entries_of(X: Matrix) -> Entries:
    if is_sparse(X):
        return Entries(np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), X.indices, X.data)
    rows, columns = np.nonzero(X)
    return Entries(rows, columns, X[rows, columns])


def stacked(blocks: list[Matrix]) -> Matrix:
    """The blocks' rows as one matrix, like `vstack`."""
    if len(blocks) == 1:
        return blocks[0]
    if not is_sparse(blocks[0]):
        return np.concatenate(blocks)
    from scipy.sparse import vstack

    return vstack(blocks, format="csr")


def squared(X: Matrix) -> Matrix:
    """Each entry of a sparse matrix, squared. Unlike `multiply`, it copies no indices."""
    X = X.tocsr()
    return type(X)((X.data**2, X.indices, X.indptr), shape=X.shape)


def squared_lengths(X: Matrix) -> Floats:
    """Each row's squared Euclidean norm."""
    return np.asarray(squared(X).sum(axis=1) if is_sparse(X) else np.einsum("ij,ij->i", X, X))


def squared_distances(first: Matrix, second: Matrix) -> Floats:
    """From each row of the first to each of the second."""
    squares = dense(first @ (-2 * second).T)
    squares += squared_lengths(second)
    squares += squared_lengths(first)[:, None]
    return np.maximum(squares, 0.0, out=squares)


def moments(X: Matrix, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's mean and variance, with no copy of a dense X."""
    count, width = X.shape
    shares = np.full(count, 1 / count) if weights is None else weights / weights.sum()
    means = shares @ X
    if is_sparse(X):
        return means, np.maximum(shares @ squared(X) - means**2, 0.0)
    step = max(1, _BLOCK_CELLS // width)
    variances = np.zeros(width)
    for at in range(0, count, step):
        variances += shares[at : at + step] @ (X[at : at + step] - means) ** 2
    return means, variances


def logistic(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.minimum(-logits, 700))))  # past that, exp would overflow


def occurrences(hashes: Hashes, sorted_hashes: Hashes) -> Ints:
    """How many times each of `hashes` occurs in `sorted_hashes`."""
    return np.searchsorted(sorted_hashes, hashes, "right") - np.searchsorted(sorted_hashes, hashes, "left")


def rows_with_nan(values: Floats) -> Flags:
    """Whether each row holds a NaN. `values` may have any number of dimensions."""
    return np.asarray(np.isnan(values).any(axis=tuple(range(1, values.ndim))))
