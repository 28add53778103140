"""Building an ONNX graph a node at a time."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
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

    def cast(self, tensor: str) -> str:
        return self.add("Cast", tensor, to=TensorProto.DOUBLE)

    def _constant(self, value: Any) -> str:
        name = self.unused_name(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
