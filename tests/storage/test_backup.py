import shutil
import subprocess

from tests.service import COMMAND, FLOWER, IRIS, clean_environment, noise


def test_a_backup_of_a_busy_service_restores(start, tmp_path):
    server = start(folder="100% live? data")
    server.train(IRIS)
    before = server.predict(FLOWER).json()
    jobs = [server.submit(noise(3000), model="busy", kernel="rbf").json()["id"] for _ in range(12)]
    backup = [COMMAND, "backup", tmp_path / "copy", "--data-dir", server.folder]
    subprocess.run(backup, check=True, env=clean_environment())
    server.kill()
    assert subprocess.run(backup, env=clean_environment(), capture_output=True).returncode == 1  # never overwrites
    shutil.rmtree(server.folder)
    restored = start(folder="copy")
    assert restored.predict(FLOWER).json() == before
    assert sorted(restored.job(job, wait=120)["version"] for job in jobs) == list(range(1, 13))
    assert {restored.get("/models/busy", params={"version": k}).status_code for k in range(1, 13)} == {200}
