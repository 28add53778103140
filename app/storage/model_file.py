"""A model as bytes: a NumPy .npz archive of number arrays and one JSON manifest. Nothing is pickled."""

import hashlib
import io
import json
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from app.errors import Unavailable
from app.model.encoder import Encoder, Feature
from app.model.machine import Kernel, KernelMachine, LinearMachine, Machine
from app.model.model import Model
from app.schemas import Facts, Scores
from app.storage.blobs import Blobs

FORMAT = 1
_COMMON_ARRAYS = ("term_means", "term_deviations", "sample", "sample_classes")


class ModelFile(BaseModel):
    """Where a version's file is, and how to know that it is whole."""

    model: str
    version: int
    key: str
    sha256: str


class _Manifest(BaseModel):
    format: Literal[1]
    facts: Facts
    held_out: Scores | None
    features: list[Feature]
    columns: list[str]
    commonest: int
    kernel: Kernel | None


def dump(model: Model, trained_on: NDArray[np.uint64]) -> bytes:
    machine = model.machine
    arrays: dict[str, Any] = {name: getattr(model, name) for name in _COMMON_ARRAYS}
    if isinstance(machine, LinearMachine):
        kernel, arrays["weights"] = None, machine.weights
    else:
        kernel = asdict(machine.kernel)
        arrays |= {"vectors": machine.vectors, "counts": machine.counts, "coefficients": machine.coefficients}
    if model.sigmoids is not None:
        arrays["sigmoids"] = model.sigmoids
    manifest = _Manifest.model_validate(
        vars(model) | {"format": FORMAT, "features": model.encoder.features, "kernel": kernel}
    )
    text = np.frombuffer(manifest.model_dump_json().encode(), dtype=np.uint8)
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, manifest=text, bias=machine.bias, trained_on=trained_on, **arrays)
    return archive.getvalue()


def load(blobs: Blobs, file: ModelFile) -> tuple[Model, NDArray[np.uint64]]:
    """The model, and the fingerprints of its training rows."""
    try:
        with blobs.open(file.key) as content:
            data = content.read()
    except FileNotFoundError:
        raise _damaged(file, "is missing") from None
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise _damaged(file, "fails its checksum")
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        fields = json.loads(arrays["manifest"].tobytes())
        if fields["format"] > FORMAT:
            raise Unavailable(
                "newer_format",
                f"Version {file.version} of {file.model!r} was written by a newer release. Upgrade to serve it.",
            )
        manifest = _Manifest.model_validate(fields)
        machine: Machine
        if manifest.kernel is None:
            machine = LinearMachine(arrays["weights"], arrays["bias"])
        else:
            machine = KernelMachine(
                manifest.kernel, *(arrays[n] for n in ("vectors", "counts", "coefficients", "bias"))
            )
        model = Model(
            facts=manifest.facts,
            held_out=manifest.held_out,
            encoder=Encoder(manifest.features),
            machine=machine,
            sigmoids=arrays.get("sigmoids"),
            columns=manifest.columns,
            commonest=manifest.commonest,
            **{name: arrays[name] for name in _COMMON_ARRAYS},
        )
        return model, arrays["trained_on"]


def _damaged(file: ModelFile, fault: str) -> Unavailable:
    return Unavailable(
        "model_damaged",
        f"The file of version {file.version} of {file.model!r} ({file.key}) {fault}. "
        "Restore it from a backup, promote another version, or train again.",
    )
