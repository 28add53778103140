"""The Open Inference Protocol's tensors, as JSON or as little-endian bytes after the JSON."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.api.inputs import Tensor
from app.errors import BadData, quoted

_NUMBER_TYPES = {"BOOL": "?"} | {
    f"{name}{8 * size}": f"<{letter}{size}"
    for name, letter, sizes in (("FP", "f", (2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("UINT", "u", (1, 2, 4, 8)))
    for size in sizes
}


def decode(tensors: list[Tensor], binary: bytes) -> list[NDArray[Any] | list[Any]]:
    """Each tensor's values, flat. Those sent as bytes take them in turn."""
    decoded, at = [], 0
    for tensor in tensors:
        if tensor.datatype != "BYTES" and tensor.datatype not in _NUMBER_TYPES:
            raise _bad(tensor, f"has the unknown datatype {quoted([tensor.datatype])}")
        size = (tensor.parameters or {}).get("binary_data_size")
        values: NDArray[Any] | list[Any]
        if size is None:
            values = tensor.data or []
            if values and all(type(row) is list and len(row) == tensor.shape[-1] for row in values):
                values = [value for row in values for value in row]
        elif type(size) is int and 0 <= size <= len(binary) - at:
            values, at = _from_bytes(tensor, binary[at : at + size]), at + size
        else:
            raise _bad(tensor, f"has a binary_data_size that does not fit the {len(binary) - at} bytes left")
        if len(values) != math.prod(tensor.shape):
            raise _bad(tensor, f"has {len(values)} values, which do not fill the shape {tensor.shape}")
        decoded.append(values)
    if at != len(binary):
        raise BadData("invalid_tensor", f"The body ends with {len(binary) - at} bytes that belong to no input.")
    return decoded


def _from_bytes(tensor: Tensor, data: bytes) -> NDArray[Any] | list[str]:
    try:
        if tensor.datatype != "BYTES":
            return np.frombuffer(data, _NUMBER_TYPES[tensor.datatype])
        texts: list[str] = []
        at = 0
        while at < len(data) and len(texts) <= math.prod(tensor.shape):
            (length,) = struct.unpack_from("<I", data, at)
            texts.append(struct.unpack_from(f"{length}s", data, at + 4)[0].decode())
            at += 4 + length
    except (ValueError, struct.error):
        raise _bad(tensor, f"holds bytes that are not {tensor.datatype} values") from None
    return texts


def encode(name: str, values: list[str] | NDArray[np.float64], as_bytes: bool) -> tuple[dict[str, Any], bytes]:
    """An output's JSON, and the bytes that follow the reply's."""
    is_text = isinstance(values, list)
    tensor = {"name": name, "datatype": "BYTES" if is_text else "FP64", "shape": [len(values)]}
    if not as_bytes:
        return tensor | {"data": values if isinstance(values, list) else values.tolist()}, b""
    if isinstance(values, list):
        packed = {text: struct.pack("<I", len(text.encode())) + text.encode() for text in set(values)}
        data = b"".join(map(packed.__getitem__, values))
    else:
        data = values.astype("<f8").tobytes()
    return tensor | {"parameters": {"binary_data_size": len(data)}}, data


def _bad(tensor: Tensor, fault: str) -> BadData:
    return BadData("invalid_tensor", f"The input {quoted([tensor.name])} {fault}.")
