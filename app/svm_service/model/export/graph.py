"""Building an ONNX graph, a node at a time."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from svm_service.svm.arrays import Matrix, is_sparse

_CELLS_IN_A_CONSTANT = 2**19


class Graph:
    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.unseen: dict[str, str] = {}  # by column: whether a row has an unknown tag, or no known word
        self._taken = taken

    def unused_name(self, name: str) -> str:
        """Reserve the name, with underscores appended if a column or another tensor already has it."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def add(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        """An operand is a tensor's name, or else a constant. Returns the result's name."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        output = output or self.unused_name(f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, tensor: str, to: int = TensorProto.DOUBLE) -> str:
        return self.add("Cast", tensor, to=to)

    def look_up(self, tensor: str, codes: dict[str, int], default: int) -> str:
        keys, values = list(codes), list(codes.values())
        return self.add(
            "LabelEncoder", tensor, domain="ai.onnx.ml", keys_strings=keys, values_int64s=values, default_int64=default
        )

    def products(self, X: str, vectors: Matrix) -> str:
        """X times the transpose of `vectors`. ONNX has no sparse product, so each is a difference of running sums."""
        if not is_sparse(vectors):
            return self.add("MatMul", X, vectors.T)
        rows = vectors.tocsr()
        terms = self.add("Mul", self.add("Gather", X, rows.indices.astype(np.int64), axis=1), rows.data)
        sums = self.add("CumSum", self.add("Pad", terms, [0, 1, 0, 0]), 1)
        ends = rows.indptr.astype(np.int64)
        return self.add("Sub", self.add("Gather", sums, ends[1:], axis=1), self.add("Gather", sums, ends[:-1], axis=1))

    def _constant(self, value: Any) -> str:
        if isinstance(value, np.ndarray) and value.size > _CELLS_IN_A_CONSTANT and len(value) > 1:
            # Writing one takes several copies of it, and holds the interpreter lock.
            blocks = np.array_split(value, min(len(value), 1 + value.size // _CELLS_IN_A_CONSTANT))
            return self.add("Concat", *blocks, axis=0)
        name = self.unused_name(f"constant_{len(self.constants)}")
        self.constants[name] = np.asarray(value)
        return name
