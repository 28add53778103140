"""Reading a model file that someone sent. It is checked part by part, and then made to do all that a model does."""

import zipfile
from dataclasses import is_dataclass
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from app.errors import BadData, ServiceError, TooLarge, Unavailable
from app.model import drift, weights
from app.model import file as model_format
from app.model.batch import ListBatch
from app.model.encoder import read_as_vectors
from app.model.machine import KernelMachine
from app.model.matrix import is_sparse
from app.model.model import Model
from app.model.tasks.task import Asked
from app.options import TrainOptions
from app.settings import MB

_MOST_MANIFEST_BYTES = 64 * MB
_MOST_MEMBERS = 10_000
_MOST_CLASSES = 2048
_KERNELS = ("rbf", "poly", "laplace", "matern")


def read(file: IO[bytes], most_bytes: int) -> Model:
    try:
        _check_sizes(file, most_bytes)
        file.seek(0)
        model = model_format.read(file)
        _check_values(model)
        _check_shapes(model)
        _try_out(model)
    except Unavailable:
        raise BadData("newer_format", "The model file was written by a newer release. Upgrade to use it.") from None
    except ServiceError:
        raise
    except Exception as error:  # whatever a damaged file makes NumPy, zipfile or pydantic raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        detail = f"The file is damaged, or is not an exported model ({cause})."
        raise BadData("invalid_model_file", detail) from None
    return model


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _check_sizes(file: IO[bytes], most_bytes: int) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        manifest = archive.getinfo("manifest.npy")
    too_large = sum(member.file_size for member in members) > most_bytes or len(members) > _MOST_MEMBERS
    if too_large or manifest.file_size > _MOST_MANIFEST_BYTES:
        raise TooLarge("model_too_large", f"Unpacked, the model file is over {most_bytes / MB:g} MB, or its list is.")


def _check_values(part: Any) -> None:
    """Every array holds finite numbers, and every sparse one points inside itself."""
    if isinstance(part, np.ndarray):
        _require(part.dtype.kind in "fiub" and np.isfinite(part).all(), "an array holds other things than numbers")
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
        _require(np.isfinite(part), "a number is not finite")


def _check_shapes(model: Model) -> None:
    encoder = model.encoder
    machine = model.machine
    task = model.task
    width = encoder.width
    labels = task.labels
    _require(len(set(labels)) == len(labels) <= _MOST_CLASSES, "the classes are repeated or too many")
    _require(not task.needs_target or labels == model.facts.classes, "two lists of classes differ")
    _require(all(isinstance(name, str) for name in model.columns), "a column has no name")
    _require(all(0 <= feature.position < len(model.columns) for feature in encoder.features), "a column is missing")
    _require(not model.facts.target or model.facts.target in model.columns, "the target is missing")
    _require((encoder.units[1] > 0).all(), "a column's spread is not above 0")
    outputs = len(task.output_names()) or 1
    _require(machine.bias.shape == (outputs,), "b does not fit the classes")
    _require(model.term_means.shape == model.term_deviations.shape == (width,), "the means do not fit the columns")
    _require(model.sample.shape == (len(model.sample_targets), width), "the sample does not fit the columns")
    _require(model.sample_targets.ndim == 1 and len(model.sample_targets), "the sample has no targets")
    _require(model.trained_on.ndim == 1, "the fingerprints are not a list")
    for name, shape in {"sigmoids": (outputs, 2), "lowest": (width,), "highest": (width,)}.items():
        _require((array := getattr(task, name, None)) is None or array.shape == shape, f"{name} has a wrong shape")
    for scores in (model.held_out_scores, getattr(task, "out_of_fold", None)):
        _require(scores is None or (scores.shape[1] == 3 and np.isin(scores[:, 1], (0, 1)).all()), "wrong scores")
    if baseline := model.baseline:
        _require(baseline.counts.shape == (baseline.sizes.sum(),), "the drift counts do not fit their bins")
    if isinstance(machine, KernelMachine):
        _check_kernel(machine, width, outputs)
    else:
        _require(machine.weights.shape == (outputs, width), "W does not fit the columns and the classes")


def _check_kernel(machine: KernelMachine, width: int, outputs: int) -> None:
    kernel = machine.kernel
    counts = machine.counts
    _require(kernel.name in _KERNELS and kernel.gamma > 0 and kernel.degree in range(1, 11), "the kernel is unknown")
    _require(counts.dtype.kind == "i" and counts.min() >= 0, "a count of support vectors is wrong")
    _require(machine.vectors.shape == (counts.sum(), width), "the support vectors do not fit the columns")
    each = len(counts) - 1 or outputs
    _require(machine.coefficients.shape == (counts.sum(), each), "the coefficients do not fit the support vectors")
    _require(len(counts) == 1 or len(counts) * each == 2 * outputs, "the support vectors do not fit the classes")
    if warp := machine.warp:
        _require(not is_sparse(machine.vectors) and warp.scales.shape == (width,), "the curves do not fit the columns")
        _require(warp.bent.shape == warp.knots.shape[:1] and warp.knots.shape == warp.heights.shape, "a curve is cut")


def _try_out(model: Model) -> None:
    encoder = model.encoder
    options = model.facts.options
    _require({"kernel", "C", "header", "decimal"} <= options.keys(), "an option is missing")
    TrainOptions(kernel=options["kernel"], C=options["C"])
    model.row_schema()
    weights.importance(model)
    if any(getattr(feature, "encoder", None) for feature in encoder.features):
        return  # its pretrained encoder may be installed later
    if encoder.takes_vectors:
        rows = read_as_vectors(ListBatch([1.0], 1, str), [0], np.ones((1, 1), int), np.zeros((1, 1), int), 1)
    else:
        typical = [feature.json_schema()[1] for feature in encoder.features]
        rows = encoder.read(ListBatch(typical, len(typical), str), range(len(typical)))
    answers = model.answer(rows, model.task.fullest)
    _require(np.isfinite(answers[model.task.outputs[-1]]).all(), "it gives no answer for a typical row")
    model.answer(rows, Asked(explain=True))
    if model.baseline:
        drift.compare(model, drift.count(model, rows, answers), 1)
