"""A model as an ONNX graph, in double precision: inputs, encoding, machine and answers."""

import json
from typing import IO

from onnx import ModelProto, TensorProto, helper, numpy_helper

from svm_service import __version__
from svm_service.model.export.columns import add_inputs
from svm_service.model.export.graph import Graph
from svm_service.model.export.machines import add_decisions
from svm_service.model.export.tasks import add_outputs
from svm_service.model.model import Model
from svm_service.schemas.options import Extras

_OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8
_TYPES = {"label": TensorProto.STRING, "labels": TensorProto.BOOL, "sure": TensorProto.BOOL}


def write_onnx(model: Model, file: IO[bytes], name: str, version: int = 1, probabilities: bool = False) -> None:
    extras = Extras(probabilities=probabilities)
    model.task.check_supports(extras)
    encoder = model.encoder
    graph = Graph({*model.task.fields} | ({"probabilities"} if probabilities else set()))
    inputs, X = add_inputs(graph, encoder)
    add_outputs(graph, model, X, add_decisions(graph, X, model.machine), extras)
    outputs = [
        helper.make_tensor_value_info(
            output,
            _TYPES.get(output, TensorProto.DOUBLE),
            ["rows", len(model.task.labels)] if output in ("labels", "probabilities") else ["rows"],
        )
        for output in (*model.task.fields, *["probabilities"] * probabilities)
    ]
    exported = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="svm-service",
        producer_version=__version__,
        model_version=version,
    )
    lists = {"features": json.dumps(encoder.inputs), "classes": json.dumps(model.facts.classes)}
    lists["inputs"] = json.dumps({given.name: given.doc_string for given in inputs})
    helper.set_model_props(exported, lists | {"model": name, "version": str(version)})
    file.write(exported.SerializeToString())
    # Protobuf merges messages that follow each other. One constant at a time spares several copies of them all.
    while graph.constants:
        tensor, value = graph.constants.popitem()
        piece = ModelProto()
        piece.graph.initializer.append(numpy_helper.from_array(value, tensor))
        file.write(piece.SerializeToString())
