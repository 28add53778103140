"""A machine's decision values as ONNX nodes."""

import numpy as np

from svm_service.model.export.graph import Graph
from svm_service.svm.arrays import Matrix, is_sparse, squared_lengths
from svm_service.svm.blend import AdditiveMachine, Blend
from svm_service.svm.cells import CellMachine
from svm_service.svm.committee import Committee
from svm_service.svm.forest import Forest, LeafMachine
from svm_service.svm.kernels import LOWEST_EXPONENT, Kernel
from svm_service.svm.machine import KernelMachine, LinearMachine, Machine
from svm_service.svm.one_vs_one import class_pairs
from svm_service.svm.warp import Warp


def add_decisions(graph: Graph, X: str, machine: Machine) -> str:
    match machine:
        case Blend():
            coordinates = graph.products(X, machine.projection.T)
            parts = [add_decisions(graph, coordinates, part) for part in machine.parts]
            return graph.add("Sum", add_decisions(graph, X, machine.linear), *parts)
        case Committee():
            sums = _committee_values(graph, X, machine)
        case LinearMachine():
            sums = graph.add("MatMul", X, machine.weights.T)
        case KernelMachine():
            sums = _kernel_sums(graph, warped(graph, X, machine.warp) if machine.warp else X, machine)
        case AdditiveMachine(pieces=pieces):
            held = graph.add(
                "Min", graph.add("Max", graph.add("Gather", X, pieces.terms, axis=1), pieces.lows), pieces.highs
            )
            sums = graph.add("MatMul", graph.add("Sub", held, pieces.lows), (machine.weights * pieces.scales).T)
        case LeafMachine():
            sums = graph.add(
                "ReduceSum", graph.add("Gather", machine.values, _leaves(graph, X, machine.forest)), [1], keepdims=0
            )
        case CellMachine():
            sums = _cell_sums(
                graph, warped(graph, graph.add("Gather", X, machine.terms, axis=1), machine.warp), machine
            )
    return graph.add("Add", sums, machine.bias)


def _cell_sums(graph: Graph, X: str, machine: CellMachine) -> str:
    """Each cell answers its own rows, and the answers are put back in order."""
    leaves = graph.add("Reshape", _leaves(graph, X, machine.router), [-1])
    rows = [
        graph.add("Squeeze", graph.add("NonZero", graph.add("Equal", leaves, leaf)), [0]) for leaf in machine.leaves
    ]
    answers = [
        add_decisions(graph, graph.add("Gather", X, own), cell) for own, cell in zip(rows, machine.cells, strict=True)
    ]
    joined = graph.add("Concat", *answers, axis=0)
    return graph.add("ScatterND", joined, graph.add("Unsqueeze", graph.add("Concat", *rows, axis=0), [1]), joined)


def _committee_values(graph: Graph, X: str, committee: Committee) -> str:
    pooled = committee.pooled
    coordinates = graph.add("Mul", X, committee.scales)
    if committee.relations.size:
        coordinates = graph.add("Concat", coordinates, graph.add("MatMul", X, committee.relations), axis=1)
    squares = squared_distances(graph, coordinates, pooled.vectors)
    squares = graph.add("Reshape", squares, [-1, *committee.log_coefficients.shape])
    exponents = graph.add("Sub", committee.log_coefficients, graph.add("Mul", squares, pooled.kernel.gamma))
    log_sums = graph.add("ReduceLogSumExp", exponents, axes=[2], keepdims=0)
    return graph.add("Div", committee.height, graph.add("Sub", 1.0, graph.add("ReduceMean", log_sums, axes=[1])))


def _leaves(graph: Graph, X: str, forest: Forest) -> str:
    """Rows x trees of nodes."""
    shape = graph.add("Concat", graph.add("Shape", X, end=1), [len(forest.roots)], axis=0)
    nodes = graph.add("Expand", forest.roots, shape)
    terms, first_children = (
        graph.add("Identity", links.astype(np.int64)) for links in (forest.terms, forest.first_children)
    )
    thresholds = graph.add("Identity", forest.thresholds)
    for _ in range(forest.packed.depth):
        cells = graph.add("GatherElements", X, graph.add("Gather", terms, nodes), axis=1)
        is_above = graph.add("Greater", cells, graph.add("Gather", thresholds, nodes))
        nodes = graph.add("Add", graph.add("Gather", first_children, nodes), graph.add("Where", is_above, 1, 0))
    return nodes


def warped(graph: Graph, X: str, warp: Warp) -> str:
    """`Warp.apply` as nodes. ONNX cannot interpolate, so each curve is a line plus a ReLU at each knot."""
    straight = graph.add("Mul", X, warp.scales)
    if not len(warp.bent):
        return straight
    outer_slopes = warp.scales[warp.bent, None]
    steps = np.diff(warp.knots)
    slopes = np.where(steps > 0, np.diff(warp.heights) / np.where(steps > 0, steps, 1), 0.0)
    slope_changes = np.diff(np.hstack([outer_slopes, slopes, outer_slopes]))
    values = graph.add("Unsqueeze", graph.add("Gather", X, warp.bent, axis=1), [2])
    past_knots = graph.add("Max", graph.add("Sub", values, warp.knots), 0.0)
    bends = graph.add("ReduceSum", graph.add("Mul", past_knots, slope_changes), [2], keepdims=0)
    bends = graph.add("Add", bends, warp.heights[:, 0] - outer_slopes[:, 0] * warp.knots[:, 0])
    sources = np.full(len(warp.scales), len(warp.bent))
    sources[warp.bent] = np.arange(len(warp.bent))
    return graph.add("Add", straight, graph.add("Gather", graph.add("Pad", bends, [0, 0, 0, 1]), sources, axis=1))


def kernel_values(graph: Graph, X: str, kernel: Kernel, vectors: Matrix) -> str:
    """The kernel matrix between the rows of X and the vectors."""

    def exponents(distances: str) -> str:
        return graph.add("Max", graph.add("Mul", distances, -kernel.gamma), LOWEST_EXPONENT)

    def distances() -> str:
        return graph.add("Sqrt", graph.add("Max", squared_distances(graph, X, vectors), 0.0))

    match kernel.name:
        case "linear":
            return graph.products(X, vectors)
        case "poly":
            products = graph.add("Add", graph.products(graph.add("Mul", X, kernel.gamma), vectors), kernel.coef0)
            return graph.add("Pow", products, float(kernel.degree))
        case "rbf":
            return graph.add("Exp", exponents(squared_distances(graph, X, vectors)))
        case "laplace":
            return graph.add("Exp", exponents(distances()))
        case "matern":
            powers = exponents(distances())
            decay = graph.add("Exp", powers)
            return graph.add("Mul", decay, graph.add("Sub", 1.0, graph.add("Mul", powers, kernel.coef0)))
    raise NotImplementedError(f"the kernel {kernel.name!r} has no ONNX form")


def squared_distances(graph: Graph, X: str, vectors: Matrix) -> str:
    """The runtime works out the constant steps once. Here they would each copy the vectors."""
    if is_sparse(vectors):
        lengths = graph.add("Add", graph.add("ReduceSumSquare", X, axes=[1]), squared_lengths(vectors))
        return graph.add("Sub", lengths, graph.add("Mul", graph.products(X, vectors), 2.0))
    centre = vectors.sum(axis=0) / max(vectors.shape[0], 1)  # distances lose fewer digits near the origin
    X, centred = graph.add("Sub", X, centre), graph.add("Sub", vectors, centre)
    lengths = graph.add("ReduceSumSquare", centred, axes=[1], keepdims=0)
    lengths = graph.add("Add", graph.add("ReduceSumSquare", X, axes=[1]), lengths)
    return graph.add("Sub", lengths, graph.add("MatMul", graph.add("Mul", X, 2.0), graph.add("Transpose", centred)))


def _kernel_sums(graph: Graph, X: str, machine: KernelMachine) -> str:
    K = kernel_values(graph, X, machine.kernel, machine.vectors)
    k = len(machine.counts)
    if k == 1:
        return graph.add("MatMul", K, machine.coefficients)
    ends = np.cumsum(machine.counts).tolist()
    by_class = [
        graph.add("MatMul", graph.add("Slice", K, [start], [end], [1]), machine.coefficients[start:end])
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    # Column c * (k - 1) + r holds what the vectors of class c add against the r-th other class.
    partial_sums = graph.add("Concat", *by_class, axis=1)
    earlier = graph.add("Gather", partial_sums, [a * (k - 1) + b - 1 for a, b in class_pairs(k)], axis=1)
    later = graph.add("Gather", partial_sums, [b * (k - 1) + a for a, b in class_pairs(k)], axis=1)
    return graph.add("Add", earlier, later)
