"""The kernels. Each is one record in `KERNELS`: its formula, its rule for gamma, and the grid that tuning tries.

Compiled code (`solvers/tiles.py`) and ONNX (`model/export/machines.py`) need the formula in forms of their own.
A test over `KERNELS` holds them equal.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svm_service.svm.arrays import Floats, Matrix, moments
from svm_service.svm.warp import KernelSpace

LOWEST_EXPONENT = -700.0


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters, as a model file stores it."""

    name: str = "linear"  # a `KernelType.stored_name`
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0  # for matern, the smoothness: from 0 as Laplace to 1 as Matern 3/2

    def __post_init__(self) -> None:
        if self.name not in _BY_STORED_NAME:
            raise ValueError(f"there is no kernel {self.name!r}; the kernels are {', '.join(_BY_STORED_NAME)}")

    @property
    def type(self) -> "KernelType":
        return _BY_STORED_NAME[self.name]

    def apply(self, arguments: Floats) -> Floats:
        """The kernel's values, from squared distances if it is radial and else from dot products. Overwrites them."""
        return self.type.formula(self, arguments)


# Takes the rows, a function that gives their standardised targets, a seed, and a heartbeat to call, which may raise.
SpaceFitter = Callable[[Matrix, Callable[[], Floats], int, Callable[[], None]], KernelSpace]


@dataclass(frozen=True)
class KernelType:
    stored_name: str
    formula: Callable[[Kernel, Floats], Floats]
    is_radial: bool  # a function of the squared distance between two rows, and not of their dot product
    parameters: tuple[str, ...]  # those of gamma, degree and coef0 that a user may set
    gamma_power: float  # the exponent on scikit-learn's gamma: 1/2 where gamma multiplies a plain distance, else 1
    C_grid: tuple[float, ...]
    gamma_grid: tuple[float, ...] = ()  # factors on gamma=scale
    tolerance: float = 1e-4  # the default relative duality gap
    fit_space: SpaceFitter | None = None  # for a kernel that warps the rows and finds its own gamma there

    def gamma_for(self, rule: str, X: Matrix, weights: Floats | None) -> float:
        """The value of gamma under scikit-learn's rule `scale` or `auto`, for rows that are not warped."""
        uses_variance = rule == "scale" and "gamma" in self.parameters
        return float((scale_gamma(X, weights) if uses_variance else 1 / X.shape[1]) ** self.gamma_power)


def scale_gamma(X: Matrix, weights: Floats | None = None) -> float:
    """scikit-learn's gamma='scale': 1 / (columns * variance of all cells)."""
    means, variances = moments(X, weights)
    variance = float(variances.mean() + means.var())
    return 1 / (X.shape[1] * variance) if 0 < variance < np.inf else 1.0


def _linear(kernel: Kernel, products: Floats) -> Floats:
    return products


def _polynomial(kernel: Kernel, products: Floats) -> Floats:
    products *= kernel.gamma
    products += kernel.coef0
    power = np.ones_like(products)
    for _ in range(kernel.degree):
        power *= products
    return power


def _rbf(kernel: Kernel, squared_distances: Floats) -> Floats:
    exponents = _exponents(kernel, squared_distances)
    return np.exp(exponents, out=exponents)


def _laplace(kernel: Kernel, squared_distances: Floats) -> Floats:
    exponents = _exponents(kernel, _roots(squared_distances))
    return np.exp(exponents, out=exponents)


def _matern(kernel: Kernel, squared_distances: Floats) -> Floats:
    exponents = _exponents(kernel, _roots(squared_distances))
    return np.exp(exponents) * (1 - kernel.coef0 * exponents)


def _roots(squares: Floats) -> Floats:
    return np.sqrt(np.maximum(squares, 0.0, out=squares), out=squares)


def _exponents(kernel: Kernel, distances: Floats) -> Floats:
    distances *= -kernel.gamma
    # exp is many times slower where its result underflows.
    return distances.clip(LOWEST_EXPONENT, 0.0, out=distances)


# These two import on first use, because predicting needs no SciPy.
def _rank_space(X: Matrix, targets: Callable[[], Floats], seed: int, heartbeat: Callable[[], None]) -> KernelSpace:
    from svm_service.svm.kernel_learning import laplace_space

    return laplace_space(X)


def _learned_space(X: Matrix, targets: Callable[[], Floats], seed: int, heartbeat: Callable[[], None]) -> KernelSpace:
    from svm_service.svm import kernel_learning

    return kernel_learning.learn(X, targets(), seed, heartbeat)


_C_GRID = (0.1, 1.0, 10.0, 100.0, 1000.0)
_GAMMA_GRID = (1.0, 0.1, 10.0, 0.01)

# By the name that the option `kernel` gives.
KERNELS = {
    "linear": KernelType(
        "linear", _linear, is_radial=False, parameters=(), gamma_power=1,
        C_grid=(0.01, 0.1, 1.0, 10.0, 100.0), tolerance=1e-6,
    ),
    # It is linear in the pieces of `curves.py`.
    "additive": KernelType("linear", _linear, is_radial=False, parameters=(), gamma_power=1, C_grid=(0.3, 1.0, 3.0)),
    "rbf": KernelType(
        "rbf", _rbf, is_radial=True, parameters=("gamma",), gamma_power=1,
        C_grid=_C_GRID, gamma_grid=_GAMMA_GRID,
    ),
    "poly": KernelType(
        "poly", _polynomial, is_radial=False, parameters=("gamma", "degree", "coef0"), gamma_power=1,
        C_grid=_C_GRID, gamma_grid=_GAMMA_GRID,
    ),
    "laplace": KernelType(
        "laplace", _laplace, is_radial=True, parameters=("gamma",), gamma_power=0.5,
        C_grid=(1.0, 4.0, 16.0, 64.0), fit_space=_rank_space,
    ),
    "learned": KernelType(
        "matern", _matern, is_radial=True, parameters=("gamma",), gamma_power=0.5,
        C_grid=(0.25, 1.0, 4.0, 16.0, 64.0), fit_space=_learned_space,
    ),
}  # fmt: skip
_BY_STORED_NAME = {kernel.stored_name: kernel for kernel in reversed(KERNELS.values())}
