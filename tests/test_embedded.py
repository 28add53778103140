import subprocess
import sys

from tests.service import FLOWER, ROOT


def test_an_embedded_model_needs_no_server_and_lives_beside_another_app(server, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("MINE = 1")
    (tmp_path / "iris.model").write_bytes(server.get("/models/default/export?format=model").content)
    program = f"""
import sys, app, svm_service
model = svm_service.load("iris.model")
assert model.predict({FLOWER}).label == "setosa"
assert model.predict({str(ROOT / "data/iris.csv")!r})["predicted_label"].nunique() == 2
assert not {{"numba", "sqlalchemy", "fastapi", "dbos", "app.model"}} & set(sys.modules)
assert svm_service.Client({server.url!r}).predict({FLOWER}).label == "setosa"
assert sys.modules["app"].MINE
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
