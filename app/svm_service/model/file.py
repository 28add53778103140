"""A model as a file: a NumPy .npz archive of number arrays and one JSON manifest. Nothing is pickled."""

import math
from dataclasses import fields, is_dataclass, replace
from typing import IO, Any

import numpy as np
import orjson
from pydantic import BaseModel

from svm_service.errors.codes import Errors
from svm_service.features.encoder import Encoder
from svm_service.features.kinds import KINDS, encoder_for
from svm_service.model.baseline import Baseline
from svm_service.model.model import Model
from svm_service.model.upgrade import upgraded
from svm_service.schemas import Facts
from svm_service.schemas.models import Importance
from svm_service.svm.arrays import Floats
from svm_service.svm.blend import AdditiveMachine, Blend, Pieces
from svm_service.svm.cells import CellMachine
from svm_service.svm.committee import Committee
from svm_service.svm.forest import Forest, LeafMachine
from svm_service.svm.kernels import Kernel
from svm_service.svm.machine import KernelMachine, LinearMachine, Machine
from svm_service.svm.warp import Warp
from svm_service.tasks.registry import TASKS

_PACKED_FROM = 2**22  # cells
_MOST_EXACT = 2_500_000  # weights that are not zero, which is 20 MB
_BITS = 8  # of the largest weight of a usual class
FORMAT = 4
_WITHOUT_ARRAYS = ("facts", "retraining_options")  # users' text in them must not be taken for a reference to one
MASK = "mask"  # how the name of a packed array's bits starts


def rounded_if_large(machine: Machine) -> tuple[Machine, float | None]:
    """With the step that its weights were rounded to, if they were."""
    if not (isinstance(machine, LinearMachine) and is_worth_packing(machine.weights)):
        return machine, None
    if np.count_nonzero(machine.weights) <= _MOST_EXACT:
        return machine, None
    largest = np.median(np.maximum(machine.weights.max(axis=1), -machine.weights.min(axis=1)))
    step = 2.0 ** (math.floor(math.log2(largest)) - _BITS)
    rounded = machine.weights / step
    np.rint(rounded, out=rounded)
    rounded *= step
    return replace(machine, weights=rounded), step


def is_worth_packing(weights: Floats) -> bool:
    return weights.size >= _PACKED_FROM


def packed(weights: Floats) -> tuple[Any, Any, float]:
    """With no loss: a bit for each cell, the values where it is set, and the unit that they count."""
    by_term = weights.T.ravel()
    is_set = by_term != 0
    values = by_term[is_set]
    unit = float(np.abs(values).min(initial=1.0))
    with np.errstate(all="ignore"):
        short = (values / unit).astype(np.int16)
    is_exact = np.array_equal(short * unit, values)
    return np.packbits(is_set), short if is_exact else values, unit if is_exact else 1.0


def unpacked(mask: Any, values: Any, unit: float, shape: tuple[int, int]) -> Floats:
    if math.prod(shape) > 8 * len(mask):
        raise ValueError("a mask is too short")
    by_term = np.zeros(math.prod(shape))
    by_term[np.unpackbits(mask, count=len(by_term)).view(bool)] = unit * values
    return by_term.reshape(shape[::-1]).T


def write(model: Any, file: IO[bytes]) -> None:
    """A model or a forecaster."""
    arrays: dict[str, Any] = {}
    weights = model.machine.weights if isinstance(model, Model) and isinstance(model.machine, LinearMachine) else None
    is_packed = weights is not None and is_worth_packing(weights)

    def plain(value: Any) -> Any:
        """The value as JSON, with each array set aside under a name."""
        if is_packed and isinstance(value, np.ndarray) and value is weights:
            name = f"{MASK}{len(arrays)}"
            arrays[name], values, unit = packed(value)
            return {"$packed": [name, plain(values), unit, value.shape]}
        if isinstance(value, np.ndarray):
            name = f"array{len(arrays)}"
            arrays[name] = value
            return {"$array": name}
        if hasattr(value, "indptr"):
            return {"$sparse": [plain(value.data), plain(value.indices), plain(value.indptr), value.shape]}
        if isinstance(value, Encoder):
            return {"features": value.features, "missing": value.missing}
        if isinstance(value, BaseModel):
            return {name: getattr(value, name) for name in type(value).model_fields}
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        return value.item()  # a NumPy scalar

    text = orjson.dumps({"format": FORMAT, **plain(model)}, plain, orjson.OPT_PASSTHROUGH_DATACLASS)
    np.savez(file, allow_pickle=False, manifest=np.frombuffer(text, dtype=np.uint8), **arrays)


def read(file: IO[bytes]) -> Model:
    return model_of(read_parts(file))


def read_parts(file: IO[bytes]) -> dict[str, Any]:
    with np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
        manifest = orjson.loads(arrays.pop("manifest").tobytes())
        if manifest["format"] > FORMAT:
            raise Errors.newer_format("The model was written by a newer release. Upgrade to serve it.")
        manifest = upgraded(manifest, arrays)
        parts = {name: part if name in _WITHOUT_ARRAYS else _restored(part, arrays) for name, part in manifest.items()}
    del parts["format"]
    return parts


def model_of(parts: dict[str, Any]) -> Model:
    task = TASKS[parts["task"]["name"]].model_validate(parts["task"])
    features = [KINDS[feature["type"]].model_validate(feature) for feature in parts["encoder"]["features"]]
    built: dict[str, Any] = {
        "facts": Facts.model_validate(parts["facts"]),
        "held_out": parts["held_out"] and task.report_type.model_validate(parts["held_out"]),
        "encoder": encoder_for(features, parts["encoder"]["missing"]),
        "machine": machine_of(parts["machine"]),
        "task": task,
        "importance": parts.get("importance") and list(map(Importance.model_validate, parts["importance"])),
        "baseline": Baseline(**parts["baseline"]) if parts.get("baseline") else None,
    }
    return Model(**parts | built)


def _restored(value: Any, arrays: Any) -> Any:
    """A part of the manifest, with its `$array`, `$packed` and `$sparse` references replaced by the arrays."""
    if isinstance(value, list):
        return [_restored(item, arrays) for item in value] if value and isinstance(value[0], dict) else value
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("$array"), str):
        return arrays.pop(value["$array"])  # popped, so that repeated references cannot multiply memory
    if isinstance(value.get("$packed"), list) and value["$packed"][0].startswith(MASK):
        mask, values, unit, shape = value["$packed"]
        return unpacked(arrays.pop(mask), _restored(values, arrays), unit, shape)
    if isinstance(value.get("$sparse"), list):
        from scipy.sparse import csr_array

        *parts, shape = _restored(value["$sparse"], arrays)
        return csr_array(tuple(parts), shape=tuple(shape))
    return {name: _restored(item, arrays) for name, item in value.items()}


def machine_of(parts: dict[str, Any]) -> Any:
    """Each kind of machine is known by a field that only it has."""
    if "projection" in parts:
        return Blend(LinearMachine(**parts["linear"]), parts["projection"], list(map(machine_of, parts["parts"])))
    if "pooled" in parts:
        return Committee(**parts | {"pooled": machine_of(parts["pooled"])})
    if "pieces" in parts:
        return AdditiveMachine(Pieces(**parts["pieces"]), parts["weights"], parts["bias"])
    if "forest" in parts:
        return LeafMachine(Forest(**parts["forest"]), parts["values"], parts["bias"])
    if "router" in parts:
        warp, router, cells = Warp(**parts["warp"]), Forest(**parts["router"]), list(map(machine_of, parts["cells"]))
        return CellMachine(parts["terms"], warp, router, cells, parts["bias"], parts["is_single"])
    if "weights" in parts:
        return LinearMachine(**parts)
    curves = parts.get("warp")
    built: dict[str, Any] = {"kernel": Kernel(**parts["kernel"]), "warp": curves and Warp(**curves)}
    return KernelMachine(**parts | built)
