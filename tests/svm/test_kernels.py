"""Each kernel's formula, against an independent one and against its compiled and ONNX forms."""

import re
from typing import get_args

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy import sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import pairwise

from svm_service.model.export.graph import Graph
from svm_service.model.export.machines import kernel_values
from svm_service.schemas.options import TrainOptions
from svm_service.svm.kernels import KERNELS, Kernel
from svm_service.svm.machine import KernelMachine
from svm_service.svm.solvers import tiles
from svm_service.svm.solvers.sparse_kernel import SparsePoints
from tests.service import ROOT

ROWS = np.random.default_rng(0).normal(1, 1, (40, 5))
# With coef0 = 1, the learned kernel is Matern 3/2.
PEERS = {
    "linear": pairwise.linear_kernel(ROWS),
    "rbf": pairwise.rbf_kernel(ROWS, gamma=0.3),
    "poly": pairwise.polynomial_kernel(ROWS, gamma=0.3, degree=4, coef0=1),
    "laplace": Matern(1 / 0.3, nu=0.5)(ROWS),
    "learned": Matern(3**0.5 / 0.3, nu=1.5)(ROWS),
}


def in_numpy(kernel):
    machine = KernelMachine(kernel, ROWS, np.array([len(ROWS)]), np.eye(len(ROWS)), np.zeros(len(ROWS)))
    return machine.decide(ROWS)


def in_sparse_rows(kernel):
    every = np.arange(len(ROWS))
    return SparsePoints(sparse.csr_array(ROWS), kernel).between(every, every, sparse.csr_array(ROWS.T))


def compiled_values(kernel):
    block = np.empty((len(ROWS), 1, tiles.TILE))
    tiles.square_block(tiles.as_points(ROWS, kernel), np.arange(len(ROWS)), block)
    values = block[:, 0, : len(ROWS)]
    if kernel.name != "linear":
        return values
    shifts = (ROWS - tiles.centre_of(ROWS) / 2) @ tiles.centre_of(ROWS)  # the linear form moves the origin
    return values + shifts + shifts[:, None]


def in_onnx(kernel):
    graph = Graph({"X"})
    names = ("X", kernel_values(graph, "X", kernel, ROWS))
    given, result = (helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None, None]) for name in names)
    body = helper.make_graph(
        graph.nodes,
        "kernel",
        [given],
        [result],
        [numpy_helper.from_array(value, name) for name, value in graph.constants.items()],
    )
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": ROWS})[0]


@pytest.mark.parametrize("form", [in_numpy, in_sparse_rows, compiled_values, in_onnx])
@pytest.mark.parametrize("name", [name for name in KERNELS if name != "additive"])  # which is linear in its pieces
def test_every_form_of_a_kernel_gives_scikit_learns_values(name, form):
    assert form(Kernel(KERNELS[name].stored_name, 0.3, 4, 1.0)) == pytest.approx(PEERS[name], abs=1e-7)


def test_an_unknown_kernel_is_refused():
    with pytest.raises(ValueError, match="no kernel 'sigmoid'"):
        Kernel("sigmoid")


def test_the_option_and_the_page_know_every_kernel():
    assert get_args(TrainOptions.model_fields["kernel"].annotation) == (*KERNELS, "auto")
    on_the_page = re.search(
        r"KERNELS = \{(.*?)\}", (ROOT / "app/svm_service/server/web/words.js").read_text(), re.DOTALL
    )[1]
    assert re.findall(r"(\w+):", on_the_page) == [*KERNELS, "auto"]
