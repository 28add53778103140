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
assert not {{"numba", "sqlalchemy", "fastapi", "dbos", "svm_service.server"}} & set(sys.modules)
assert svm_service.Client({server.url!r}).predict({FLOWER}).label == "setosa"
assert sys.modules["app"].MINE
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


def test_an_embedded_model_works_in_a_spawned_pool(server, tmp_path):
    (tmp_path / "iris.model").write_bytes(server.get("/models/default/export?format=model").content)
    (tmp_path / "job.py").write_text(f"""
import multiprocessing
if __name__ == "__main__":
    import svm_service
    model = svm_service.load("iris.model")
    expected = model.predict({FLOWER})
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(model.predict, [{FLOWER}]).get(60) == expected
        try:
            pool.apply_async(model.predict, [[1]]).get(60)
        except svm_service.ServiceError as error:
            print(error.code)
""")
    assert subprocess.check_output([sys.executable, "job.py"], cwd=tmp_path, text=True) == "wrong_feature_count\n"
