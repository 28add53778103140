"""The Open Inference Protocol's tensors, as JSON or as little-endian bytes after the JSON."""

import math
import struct
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.api.inputs import Tensor
from app.cells.batch import NUMBER_TYPES
from app.codes.errors import Errors
from app.errors import ServiceError, quoted
from app.services.large_json import LongList, pieces_of

_NUMBER_TYPES = {"BOOL": "?"} | {
    f"{name}{8 * size}": f"<{letter}{size}"
    for name, letter, sizes in (("FP", "f", (2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("UINT", "u", (1, 2, 4, 8)))
    for size in sizes
}


def decode(tensors: list[Tensor], binary: bytes) -> list[NDArray[Any] | list[Any]]:
    """Each tensor's values, flattened. Binary tensors take their bytes from `binary`, in order."""
    decoded = []
    at = 0
    for tensor in tensors:
        if tensor.datatype != "BYTES" and tensor.datatype not in _NUMBER_TYPES:
            raise _bad(tensor, f"has the unknown datatype {quoted([tensor.datatype])}")
        size = (tensor.parameters or {}).get("binary_data_size")
        values: NDArray[Any] | list[Any]
        if size is None:
            values = _from_json(tensor)
        elif type(size) is int and 0 <= size <= len(binary) - at:
            values = _from_bytes(tensor, binary[at : at + size])
            at = at + size
        else:
            raise _bad(tensor, f"has a binary_data_size that does not fit the {len(binary) - at} bytes left")
        if len(values) != math.prod(tensor.shape):
            raise _bad(tensor, f"has {len(values)} values, which do not fill the shape {tensor.shape}")
        decoded.append(values)
    if at != len(binary):
        raise Errors.invalid_tensor(f"The body ends with {len(binary) - at} bytes that belong to no input.")
    return decoded


def _from_json(tensor: Tensor) -> NDArray[Any] | list[Any]:
    data = tensor.data
    if isinstance(data, np.ndarray):
        return data
    if not isinstance(data, list | LongList | None):
        raise _bad(tensor, "needs a list as its data")
    parts = []
    for piece in pieces_of(data or []):
        if (
            piece
            and type(piece[0]) is list
            and all(type(row) is list and len(row) == tensor.shape[-1] for row in piece)
        ):
            piece = [value for row in piece for value in row]
        if not isinstance(data, LongList):
            return piece
        parts.append(_compact(piece))
    return np.concatenate(parts)


def compacted(tensor: Any) -> Any:
    """The tensor with its flat list of data as an array, so that a body of many tensors takes less memory."""
    if type(tensor) is dict and type(data := tensor.get("data")) is list and not {list, dict} & {*map(type, data)}:
        tensor["data"] = _compact(data)
    return tensor


def _compact(values: list[Any]) -> NDArray[Any]:
    """A float array if all values are numbers, and else an object array with its strings interned."""
    if NUMBER_TYPES.issuperset(map(type, values)):
        return np.array(values, dtype=float)
    return np.fromiter((sys.intern(value) if type(value) is str else value for value in values), object, len(values))


def _from_bytes(tensor: Tensor, data: bytes) -> NDArray[Any] | list[str]:
    try:
        if tensor.datatype != "BYTES":
            return np.frombuffer(data, _NUMBER_TYPES[tensor.datatype])
        texts: list[str] = []
        at = 0
        while at < len(data) and len(texts) <= math.prod(tensor.shape):
            (length,) = struct.unpack_from("<I", data, at)
            texts.append(sys.intern(struct.unpack_from(f"{length}s", data, at + 4)[0].decode()))
            at += 4 + length
    except (ValueError, struct.error):
        raise _bad(tensor, f"holds bytes that are not {tensor.datatype} values") from None
    return texts


def encode(name: str, values: Any, as_bytes: bool) -> tuple[dict[str, Any], bytes]:
    """An output tensor's JSON, and with `as_bytes` its binary data, which goes after the reply's JSON."""
    is_text = isinstance(values[0], str)
    datatype = "BYTES" if is_text else "BOOL" if isinstance(values[0], np.bool_) else "FP64"
    tensor = {"name": name, "datatype": datatype, "shape": [len(values)]}
    if not as_bytes:
        return tensor | {"data": values}, b""
    if is_text:
        packed = {text: struct.pack("<I", len(text.encode())) + text.encode() for text in set(values)}
        data = b"".join(map(packed.__getitem__, values))
    else:
        data = np.asarray(values, dtype=_NUMBER_TYPES[datatype]).tobytes()
    return tensor | {"parameters": {"binary_data_size": len(data)}}, data


def _bad(tensor: Tensor, fault: str) -> ServiceError:
    return Errors.invalid_tensor(f"The input {quoted([tensor.name])} {fault}.")
