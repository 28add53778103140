"""Solving a machine's problems, on several threads, and putting their solutions together as one machine."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.limits import usable_cores
from svm_service.svm.arrays import Flags, Floats, Ints, Matrix, dense, is_sparse
from svm_service.svm.certificate import Primal, Progress, Solution, no_progress, part_of
from svm_service.svm.curves import AdditiveSpace
from svm_service.svm.kernels import Kernel
from svm_service.svm.machine import KernelMachine, LinearMachine, Machine
from svm_service.svm.one_vs_one import class_pairs
from svm_service.svm.problem import Problem, Problems
from svm_service.svm.solvers import coordinate, least_squares, newton, small_pairs, smo, step_search
from svm_service.svm.solvers.bounds import Attempt, within_bounds
from svm_service.svm.solvers.least_squares import Solved
from svm_service.svm.threads import one_blas_thread
from svm_service.svm.warp import Warp

_NEWTON_MOST_SIDE = 4000  # Newton factorises a square matrix on a dense table's shorter side
_NEWTON_MOST_SPARSE_WIDTH = 500
_DENSE_FOR_KERNELS = (3000, 2**28)  # sparse rows within this many terms and cells are faster as dense ones


@dataclass(frozen=True)
class SolverConfig:
    kernel: Kernel
    tolerance: float
    solver: str = "auto"
    warp: Warp | None = None
    threads: int | None = None
    cache_mb: int = 256
    lift: Matrix | None = None  # for the linear kernel: the machine is fitted to X @ lift, and then takes X itself
    signs: Floats | None = None  # for the linear kernel and one output: each term's bound, as in `solvers/bounds.py`
    additive: AdditiveSpace | None = None  # in which a linear kernel is fitted


@dataclass(frozen=True)
class Fit:
    """With several outputs, the objective is their sum, and the gap and the margin are the worst."""

    machine: Machine
    solver: str
    objective: float
    gap: float
    converged: bool
    iterations: int
    margin: float
    support: Ints
    seconds: float
    solutions: list[Solution]  # from which a later fit of the same rows can start
    lifted: "Fit | None" = None  # the same fit before `SolverConfig.lift` was undone
    support_count: int | None = None  # for a streamed fit, whose `support` is that of its sample


def fit_machine(
    X: Matrix, problems: Problems, config: SolverConfig, progress: Progress = no_progress, start: Fit | None = None
) -> Fit:
    started = time.perf_counter()
    if config.warp:
        X = config.warp.apply(X)
    if config.additive:
        return _fit_additive(X, problems, config, progress)
    if config.signs is not None and config.signs.any():
        return _fit_bounded(X, problems, config, progress, start)
    if config.lift is not None:
        return _fit_lifted(X, problems, config, progress, start)
    solver = _choose_solver(X, problems, config)
    is_narrow = X.shape[1] <= _DENSE_FOR_KERNELS[0] and math.prod(X.shape) <= _DENSE_FOR_KERNELS[1]
    if solver == "step-search" or (solver in ("smo", "cholesky") and is_narrow):
        X = dense(X)
    may_be_small_pairs = config.solver in ("auto", "smo") and not problems.is_squared
    if may_be_small_pairs and (fit := _fit_small_pairs(X, problems, config, progress, started)):
        return fit
    # The matrices are small or thin, so BLAS threads would only compete with ours.
    with one_blas_thread(), np.errstate(all="ignore"):
        solve_all = _solve_squared if problems.is_squared else _solve_all
        solutions, weights = solve_all(X, problems, replace(config, solver=solver), progress, start)
    objective = sum(solution.primal.objective for solution in solutions)
    if not np.isfinite(objective):
        raise Errors.overflow("The values are too large to compute with. Scale the columns.")
    bias = np.array([solution.primal.bias for solution in solutions])
    duals = [
        _dual_coefficients(problems.make(number), solution, X.shape[0]) for number, solution in enumerate(solutions)
    ]
    support = np.flatnonzero(np.bincount(np.concatenate([rows for rows, _ in duals])))
    machine: Machine
    if weights is None:
        machine = _kernel_machine(X, problems, config, duals, support, bias)
    else:
        machine = LinearMachine(weights, bias)
    gap = max(solution.gap for solution in solutions)
    norm = max(solution.primal.norm for solution in solutions)
    return Fit(
        machine=machine,
        solver=solver,
        objective=objective,
        gap=gap,
        converged=gap <= config.tolerance,
        iterations=sum(solution.iterations for solution in solutions),
        margin=2 / norm if norm > 0 else math.inf,
        support=support,
        seconds=time.perf_counter() - started,
        solutions=solutions,
    )


def _fit_lifted(X: Matrix, problems: Problems, config: SolverConfig, progress: Progress, start: Fit | None) -> Fit:
    assert config.lift is not None
    lifted = fit_machine(X @ config.lift, problems, replace(config, lift=None), progress, start and start.lifted)
    assert isinstance(lifted.machine, LinearMachine)
    machine = LinearMachine((config.lift @ lifted.machine.weights.T).T, lifted.machine.bias)
    return replace(lifted, machine=machine, lifted=lifted)


def _fit_bounded(X: Matrix, problems: Problems, config: SolverConfig, progress: Progress, start: Fit | None) -> Fit:
    assert config.signs is not None
    started = time.perf_counter()
    problem = problems.make(0)
    unbounded = replace(config, signs=None, tolerance=config.tolerance / 2)
    last = None

    def attempt(is_free: Flags) -> Attempt[Fit]:
        nonlocal last
        last = fit_machine((X * is_free).tocsr() if is_sparse(X) else X * is_free, problems, unbounded, progress, last)
        assert isinstance(last.machine, LinearMachine)
        machine = replace(last.machine, weights=last.machine.weights * is_free)
        multipliers = (last.solutions[0].alpha * problem.y).reshape(-1, X.shape[0]).sum(axis=0)
        return Attempt(replace(last, machine=machine), machine.weights[0], X.T @ multipliers, last.objective, last.gap)

    is_held = np.zeros(X.shape[1], bool)
    if start and isinstance(start.machine, LinearMachine):
        is_held = (start.machine.weights[0] == 0) & (config.signs != 0)
    fit, gap = within_bounds(attempt, config.signs, config.tolerance, is_held)
    return replace(fit, gap=gap, converged=gap <= config.tolerance, seconds=time.perf_counter() - started)


def _fit_additive(X: Matrix, problems: Problems, config: SolverConfig, progress: Progress) -> Fit:
    space = config.additive
    assert space is not None
    started = time.perf_counter()
    signs = np.zeros(X.shape[1]) if config.signs is None else config.signs
    if problems.is_squared:
        with one_blas_thread():
            machine, solved = space.solve(
                X, *problems.side_by_side(), problems.is_hinge, signs, config.tolerance, progress
            )
        fit = fit_of(
            machine, "newton" if problems.is_hinge else "conjugate-gradients", [solved], config.tolerance, started
        )
        return replace(fit, support=np.flatnonzero(solved.multipliers.any(axis=1)))
    # The solvers for the hinge loss need the pieces written out.
    pieces = space.curves.hats(X) @ (space.curves.lift * space.scales)
    config = replace(config, additive=None, signs=space.curves.of_weights(signs))
    fit = fit_machine(pieces.tocsr() if is_sparse(X) else dense(pieces), problems, config, progress)
    assert isinstance(fit.machine, LinearMachine)
    return replace(fit, machine=space.curves.machine((fit.machine.weights * space.scales).T, fit.machine.bias))


def fit_of(machine: Machine, solver: str, solutions: list[Solved], tolerance: float, started: float) -> Fit:
    """For the solvers of squared loss."""
    gap = max(float(solved.gaps.max()) for solved in solutions)
    return Fit(
        machine=machine,
        solver=solver,
        objective=sum(float(solved.objectives.sum()) for solved in solutions),
        gap=gap,
        converged=gap <= tolerance,
        iterations=sum(solved.steps for solved in solutions),
        margin=2 / math.sqrt(max(solved.squared_norms.max() for solved in solutions) + 1e-300),
        support=np.arange(0),
        seconds=time.perf_counter() - started,
        solutions=[],
    )


def _fit_small_pairs(
    X: Matrix, problems: Problems, config: SolverConfig, progress: Progress, started: float
) -> Fit | None:
    """Fit by the `small_pairs` solver. None if that does not suit the problems, or does not converge."""
    if not small_pairs.suits(X, problems, config.kernel):
        return None
    with np.errstate(all="ignore"):
        solved = small_pairs.solve(
            X, problems, config.kernel, config.tolerance, progress, config.threads or usable_cores()
        )
    if solved is None:
        return None
    machine, support, certificates = solved
    progress(1.0)
    return Fit(
        machine=replace(machine, warp=config.warp) if isinstance(machine, KernelMachine) else machine,
        solver="smo",
        objective=float(certificates.objective.sum()),
        gap=float(certificates.gap.max()),
        converged=True,
        iterations=int(certificates.steps.sum()),
        margin=2 / float(certificates.norm.max()) if certificates.norm.any() else math.inf,
        support=support,
        seconds=time.perf_counter() - started,
        solutions=[],
    )


def _choose_solver(X: Matrix, problems: Problems, config: SolverConfig) -> str:
    if problems.is_squared:
        return "conjugate-gradients" if config.kernel.name == "linear" else "cholesky"
    if config.solver == "step-search" and problems.count > 1:
        raise Errors.invalid_option(
            "step-search takes two classes, and there are more. Use solver=auto.", options={"solver": "auto"}
        )
    if config.kernel.name != "linear" or problems.make(0).total:
        return "smo"
    if config.solver != "auto":
        return config.solver
    if is_sparse(X):
        return "newton" if X.shape[1] <= _NEWTON_MOST_SPARSE_WIDTH else "coordinate"
    return "newton" if min(X.shape) <= _NEWTON_MOST_SIDE else "smo"


def _solve_all(
    X: Matrix, problems: Problems, config: SolverConfig, progress: Progress, start: Fit | None
) -> tuple[list[Solution], Floats | None]:
    """Each problem's solution, and with the linear kernel their weights as one matrix W."""
    count = problems.count
    threads = config.threads or usable_cores()
    # Newton's short steps hold the interpreter lock too often to gain from threads.
    is_short = config.solver == "newton" and X.shape[0] < 5000 * max(problems.n_classes, 2)
    at_once = 1 if is_short else min(threads, count)
    config_per_problem = replace(config, threads=threads, cache_mb=config.cache_mb // at_once)
    weights = None
    if config.kernel.name == "linear":
        weights = np.empty((count, X.shape[1]), order="F" if is_sparse(X) else "C")  # so that X @ W.T needs no copy
    done = np.zeros(count)
    total_done = 0.0

    def solve(number: int) -> Solution:
        def report(fraction: float) -> None:
            nonlocal total_done
            total_done += fraction - done[number]
            done[number] = fraction
            progress(min(total_done / count, 1.0))

        guess = start.solutions[number] if start and start.solutions else None
        if start and guess and isinstance(start.machine, LinearMachine):
            guess = replace(guess, weights=start.machine.weights[number])
        solution = _solve(X, problems.make(number), config_per_problem, report, guess)
        if weights is not None:
            weights[number] = solution.weights
        report(1.0)
        return replace(solution, weights=None)

    if at_once == 1:
        solutions = list(map(solve, range(count)))
    else:
        with ThreadPoolExecutor(at_once) as pool:
            solutions = list(pool.map(solve, range(count)))
    progress(1.0)
    return solutions, weights


def _solve_squared(
    X: Matrix, problems: Problems, config: SolverConfig, progress: Progress, start: Fit | None
) -> tuple[list[Solution], Floats | None]:
    """As `_solve_all`. Problems of the same rows and costs are solved together."""
    numbers = list(range(problems.count))
    groups = [numbers] if problems.classes is None and problems.share_costs else [[number] for number in numbers]
    solutions = []
    weights: list[Floats] = []
    for place, group in enumerate(groups):
        grouped = list(map(problems.make, group))
        rows = X if grouped[0].rows is None else X[grouped[0].rows]
        targets = np.column_stack([problem.y * problem.margins for problem in grouped])
        report = part_of(progress, place, len(groups))
        if config.kernel.name == "linear":
            guess = start.machine.weights[group].T if start and isinstance(start.machine, LinearMachine) else None
            precondition = least_squares.Hessian(rows, grouped[0].C).preconditioner()
            solved = least_squares.solve_linear(
                rows, targets, grouped[0].C, config.tolerance, report, guess, precondition
            )
        else:
            threads = config.threads or usable_cores()
            solved = least_squares.solve_kernel(
                rows, config.kernel, targets, grouped[0].C, config.tolerance, report, threads
            )
        weights += [] if solved.weights is None else [solved.weights]
        for k, problem in enumerate(grouped):
            primal = Primal(1.0, float(solved.bias[k]), float(solved.objectives[k]), math.sqrt(solved.squared_norms[k]))
            steps = 0 if k else solved.steps
            solutions.append(Solution(primal, solved.multipliers[:, k] * problem.y, None, float(solved.gaps[k]), steps))
    progress(1.0)
    return solutions, np.hstack(weights).T if weights else None


def _solve(X: Matrix, problem: Problem, config: SolverConfig, progress: Progress, start: Solution | None) -> Solution:
    is_positive = problem.y > 0
    if problem.total == 0 and not (problem.C @ is_positive > 0 and problem.C @ ~is_positive > 0):
        # A split can leave a class with no rows. The other side then always wins.
        bias = float(np.sign(problem.C @ problem.y))
        return Solution(Primal(1.0, bias, 0.0, 0.0), np.zeros(len(problem.y)), np.zeros(X.shape[1]), 0.0, 0)
    alpha = None if start is None else start.alpha
    if config.solver == "coordinate":
        return coordinate.solve(X, problem, config.tolerance, progress, alpha)
    if config.solver == "step-search":
        return step_search.solve(X, problem, progress)
    if config.solver == "smo":
        cache_bytes = config.cache_mb * 2**20
        return smo.solve(X, problem, config.kernel, config.tolerance, progress, alpha, config.threads or 1, cache_bytes)
    guess = None if start is None or start.weights is None else np.append(start.weights, start.primal.bias)
    return newton.solve(X, problem, config.tolerance, progress, guess)


def _dual_coefficients(problem: Problem, solution: Solution, count: int) -> tuple[Ints, Floats]:
    """The support vectors' rows in X, and their coefficients alpha * y. X has `count` rows."""
    coefficients = solution.alpha * problem.y * solution.primal.stretch
    if problem.is_doubled:
        coefficients = coefficients[:count] + coefficients[count:]
    used = np.flatnonzero(coefficients)
    return used if problem.rows is None else problem.rows[used], coefficients[used]


def _kernel_machine(
    X: Matrix, problems: Problems, config: SolverConfig, duals: list[tuple[Ints, Floats]], support: Ints, bias: Floats
) -> KernelMachine:
    classes = np.zeros(X.shape[0], dtype=np.intp) if problems.classes is None else problems.classes
    kept = support[np.argsort(classes[support], kind="stable")]
    place = np.empty(X.shape[0], dtype=np.intp)
    place[kept] = np.arange(len(kept))
    if problems.classes is None:
        coefficients = np.zeros((len(kept), problems.count))
        for output, (rows, values) in enumerate(duals):
            coefficients[place[rows], output] = values
    else:
        coefficients = np.zeros((len(kept), problems.n_classes - 1))
        for (earlier, later), (rows, values) in zip(class_pairs(problems.n_classes), duals, strict=True):
            coefficients[place[rows], np.where(classes[rows] == later, earlier, later - 1)] = values
    counts = np.bincount(classes[kept], minlength=problems.n_classes)
    return KernelMachine(config.kernel, X[kept], counts, coefficients, bias, config.warp)
