import shutil
import subprocess
import sys

from tests.service import ROOT

PROGRAM = """
import numpy as np
from svm_service.svm.kernels import Kernel
from svm_service.svm.solvers import small_pairs, tiles
points, row = tiles.as_points(np.array([[3.0]]), Kernel("poly", degree=2)), np.empty(1)
small_pairs._kernel_row(points, points.X, 0, 0, row)
print(row[0], len(small_pairs._kernel_row.stats.cache_hits))
"""


def test_a_change_to_one_file_of_the_solvers_reaches_the_code_that_another_has_cached(tmp_path):
    shutil.copytree(
        ROOT / "app/svm_service", tmp_path / "svm_service", ignore=shutil.ignore_patterns("__pycache__", "web")
    )

    def run():
        return subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True).split()

    assert [run(), run()] == [["81.0", "0"], ["81.0", "1"]]
    called = tmp_path / "svm_service/svm/solvers/tiles.py"
    called.write_text(called.read_text().replace("range(degree - 1)", "range(degree)"))
    assert run() == ["729.0", "0"]
