"""Reading an uploaded model file, which cannot be trusted: its sizes, values and shapes are checked, then it is run."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from svm_service.cells.batch import Cells, Style
from svm_service.errors import BadData, ServiceError, Unavailable
from svm_service.errors.codes import Errors
from svm_service.features.text import Text
from svm_service.limits import MB
from svm_service.model import file as model_format
from svm_service.model.baseline import FIRST_BIN, bin_names, drift_inputs
from svm_service.model.inspection import importance
from svm_service.model.model import Model
from svm_service.schemas.options import Extras, TrainOptions
from svm_service.svm.arrays import is_sparse
from svm_service.svm.blend import AdditiveMachine, Blend
from svm_service.svm.cells import CellMachine
from svm_service.svm.committee import Committee
from svm_service.svm.forest import MAX_LEAVES, MAX_THRESHOLDS, NO_SPLIT, Forest, LeafMachine
from svm_service.svm.machine import KernelMachine, LinearMachine, Machine
from svm_service.svm.warp import Warp
from svm_service.tasks.classification.task import are_two_class_scores

_MAX_MANIFEST_BYTES = 64 * MB
_MAX_MEMBERS = 10_000
_MAX_CLASSES = 2048


def check(model: Model) -> None:
    _check_values(model)
    _check_shapes(model)
    _try_out(model)


@contextmanager
def reading(file: IO[bytes], most_bytes: int) -> Iterator[None]:
    """Checks the file's sizes, and turns whatever goes wrong in reading it into the caller's fault."""
    try:
        _check_sizes(file, most_bytes)
        file.seek(0)
        yield
    except Unavailable as error:
        if error.code != Errors.newer_format.name:
            raise
        detail = "The model file was written by a newer release. Upgrade to use it."
        raise BadData(Errors.newer_format.name, detail) from None  # the fault is the caller's, not the store's
    except ServiceError:
        raise
    except Exception as error:  # whatever a damaged file makes NumPy, zipfile or pydantic raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        detail = f"The file is damaged, or is not an exported model ({cause})."
        raise Errors.invalid_model_file(detail) from None


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _check_sizes(file: IO[bytes], most_bytes: int) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        manifest = archive.getinfo("manifest.npy")
    # zipfile would unpack any other method without a bound.
    require(all(m.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members), "it was packed anew")
    # Each bit of a mask becomes a number of 64.
    unpacked = sum(
        member.file_size * (64 if member.filename.startswith(model_format.MASK) else 1) for member in members
    )
    too_large = unpacked > most_bytes or len(members) > _MAX_MEMBERS
    if too_large or manifest.file_size > _MAX_MANIFEST_BYTES:
        raise Errors.model_too_large(f"Unpacked, the model file is over {most_bytes / MB:g} MB, or its list is.")


def _check_values(part: Any) -> None:
    """Require that all numbers are finite, and that the indices of sparse matrices are in bounds."""
    if isinstance(part, np.ndarray):
        require(part.dtype.kind in "fiub" and np.isfinite(part).all(), "an array holds other things than numbers")
    elif hasattr(part, "indptr"):
        part.check_format(full_check=True)
        _check_values(part.data)
    elif isinstance(part, Model):
        _check_values([*vars(part).values(), *part.encoder.features])
    elif isinstance(part, BaseModel) or is_dataclass(part):
        _check_values(list(vars(part).values()))
    elif isinstance(part, list):
        for item in part:
            _check_values(item)
    elif isinstance(part, float):
        require(np.isfinite(part), "a number is not finite")


def _check_shapes(model: Model) -> None:
    encoder = model.encoder
    machine = model.machine
    task = model.task
    width = encoder.width
    labels = task.labels
    require(len(set(labels)) == len(labels) <= _MAX_CLASSES, "the classes are repeated or too many")
    require(task.class_names == model.facts.classes, "two lists of classes differ")
    require(all(isinstance(name, str) for name in model.columns), "a column has no name")
    require(all(0 <= feature.position < len(model.columns) for feature in encoder.features), "a column is missing")
    require(not model.facts.target or model.facts.target in model.columns, "the target is missing")
    require((encoder.term_scaling[1] > 0).all(), "a column's spread is not above 0")
    outputs = model.task.output_count
    check_machine(machine, width, outputs)
    require(model.term_means.shape == model.term_deviations.shape == (width,), "the means do not fit the columns")
    require(model.sample.shape == (len(model.sample_targets), width), "the sample does not fit the columns")
    require(len(model.sample_targets), "the sample has no targets")
    no_cells = Cells([], np.empty(0, dtype=np.intp))
    target_shape = task.read_targets(no_cells, Style(), []).shape[1:]
    require(model.sample_targets.shape[1:] == target_shape, "the sample's targets do not fit the task")
    require(model.trained_on.ndim == 1, "the fingerprints are not a list")
    require(task.has_valid_shapes(outputs, width), "an array of the task has a wrong shape")
    require(task.suspects is None or _are_indices(task.suspects.rows, 2**62), "a suspect row has no number")
    require(are_two_class_scores(model.held_out_scores), "wrong scores")
    if (segments := getattr(task, "held_out_segments", None)) is not None and model.held_out_scores is not None:
        columns = {segment.column for segment in (model.held_out and model.held_out.segments) or ()}
        require(segments.shape == (len(model.held_out_scores), len(columns)), "the segments do not fit the scores")
    if baseline := model.baseline:
        require(baseline.counts.shape == (baseline.sizes.sum(),), "the drift counts do not fit their bins")
        names = bin_names(encoder, model.task.drift_parts)
        require(len(names) == len(baseline.sizes), "the drift bins do not fit the columns")
        for size, levels in zip(baseline.sizes, names, strict=True):
            require(
                size == FIRST_BIN + len(levels) if levels else size > FIRST_BIN,
                "the drift bins do not fit their names",
            )


def check_machine(machine: Machine, width: int, outputs: int) -> None:
    require(machine.bias.shape == (outputs,), "b does not fit the classes")
    match machine:
        case LinearMachine():
            require(machine.weights.shape == (outputs, width), "W does not fit the columns and the classes")
        case KernelMachine():
            _check_kernel(machine, width, outputs)
        case AdditiveMachine(pieces=pieces):
            shapes = {values.shape for values in vars(pieces).values()}
            require(shapes == {machine.weights.shape[1:]} and _are_indices(pieces.terms, width), "a piece is cut")
        case LeafMachine():
            _check_forest(machine.forest, width)
            require(machine.values.shape == (len(machine.forest.terms), outputs), "the leaves do not fit the classes")
        case CellMachine(terms=terms, router=router):
            require(_are_indices(terms, width), "the cells do not fit the columns")
            _check_warp(machine.warp, len(terms))
            _check_forest(router, len(terms))
            require(len(router.roots) == 1 and len(router.terms) == 2 * len(machine.cells) - 1, "a cell is missing")
            for cell in machine.cells:
                require(isinstance(cell, KernelMachine) and cell.kernel.name in ("laplace", "matern"), "a cell is odd")
                check_machine(cell, len(terms), outputs)
            require(len({(cell.kernel, *cell.counts) for cell in machine.cells}) == 1, "the cells differ")
        case Committee():
            require(isinstance(machine.pooled, KernelMachine), "a committee has no kernel")
            require(machine.scales.shape == (width,), "the scales do not fit the columns")
            _check_kernel(machine.pooled, width + machine.relations.shape[1], 1)
        case Blend():
            require(machine.projection.shape[0] == width, "the coordinates do not fit the columns")
            require(not any(isinstance(part, Blend) for part in machine.parts), "a blend holds a blend")
            check_machine(machine.linear, width, outputs)
            for part in machine.parts:
                check_machine(part, machine.projection.shape[1], outputs)


def _are_indices(values: Any, count: int) -> bool:
    return bool(values.dtype.kind == "i" and values.ndim == 1 and ((values >= 0) & (values < count)).all())


def _check_forest(forest: Forest, width: int) -> None:
    """Compiled loops check no index. So a tree must be whole, its nodes together, and each pair after its parent."""
    roots, first_children = forest.roots, forest.first_children
    nodes = len(forest.terms)
    require(forest.thresholds.shape == first_children.shape == forest.sizes.shape == (nodes,), "a tree is cut")
    require(_are_indices(forest.terms, min(width, 2**16)) and (forest.sizes > 0).all(), "a tree is cut")
    require(_are_indices(roots, nodes) and _are_indices(first_children, nodes) and roots[0] == 0, "a tree is cut")
    lengths = np.diff(roots, append=nodes)
    require(((lengths > 0) & (lengths < 2 * MAX_LEAVES) & (lengths % 2 == 1)).all(), "a tree has a wrong size")
    places = np.arange(nodes)
    is_inner = forest.thresholds < NO_SPLIT
    root_of = np.repeat(roots, lengths)
    firsts = first_children[is_inner]
    require(np.where(is_inner, first_children > places, first_children == places).all(), "a tree has a loop")
    is_whole = np.array_equal(np.sort(firsts), places[(places - root_of) % 2 == 1])
    require(is_whole and (root_of[firsts] == root_of[is_inner]).all(), "a tree is cut")
    # A complex number sorts as the pair of its parts.
    splits = np.unique(forest.terms[is_inner] + 1j * forest.thresholds[is_inner])
    require(np.bincount(splits.real.astype(int)).max(initial=0) <= MAX_THRESHOLDS, "a term has too many thresholds")


def _check_kernel(machine: KernelMachine, width: int, outputs: int) -> None:
    kernel = machine.kernel
    counts = machine.counts
    require(kernel.name != "linear" and kernel.gamma > 0 and kernel.degree in range(1, 11), "the kernel is unknown")
    require(counts.dtype.kind == "i" and counts.min() >= 0, "a count of support vectors is wrong")
    require(machine.vectors.shape == (counts.sum(), width), "the support vectors do not fit the columns")
    per_vector = len(counts) - 1 or outputs
    require(machine.coefficients.shape == (counts.sum(), per_vector), "the coefficients do not fit the support vectors")
    require(len(counts) == 1 or len(counts) * per_vector == 2 * outputs, "the support vectors do not fit the classes")
    if machine.warp:
        require(not is_sparse(machine.vectors), "sparse vectors have curves")
        _check_warp(machine.warp, width)


def _check_warp(warp: Warp, width: int) -> None:
    require(warp.scales.shape == (width,) and _are_indices(warp.bent, width), "the curves do not fit the columns")
    require(warp.bent.shape == warp.knots.shape[:1] and warp.knots.shape == warp.heights.shape, "a curve is cut")
    require(warp.knots.ndim == 2 and warp.knots.shape[1], "a curve has no knots")


def _try_out(model: Model) -> None:
    """Describe the model and predict with it once, so that a broken file fails now and not in a later request."""
    encoder = model.encoder
    options = model.facts.options
    require({"kernel", "C", "header", "decimal"} <= options.keys(), "an option is missing")
    TrainOptions(kernel=options["kernel"], C=options["C"])
    require(isinstance(model.retraining_options, dict | None), "the options are no object")
    model.row_schema("write")
    importance(model)
    if any(isinstance(feature, Text) and feature.encoder for feature in encoder.features):
        return  # its pretrained encoder may be installed later
    rows = encoder.typical_row()
    ((_, answers),) = model.predict(rows, replace(model.task.report_extras, confidence=True))
    require(np.isfinite(answers[model.task.score_field]).all(), "it gives no answer for a typical row")
    next(model.predict(rows, Extras(explain=True)))
    if model.baseline:
        model.baseline.count(np.column_stack([drift_inputs(encoder, rows), model.task.drift_values(answers)]), 0)
