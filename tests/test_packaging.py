"""Installs from a wheel and from git, outside the checkout."""

import subprocess
import sys
import sysconfig
import tomllib
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

import svm_service
from tests.service import FLOWER, ROOT


def install(wanted, home):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    # It borrows the dependencies, but not this checkout, whose own .pth file is not read this way.
    next(home.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    command = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed", wanted]
    subprocess.run([home / "bin/python", *command], check=True, cwd=home)
    return home


def test_an_install_from_git_has_every_file(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    home = install(f"git+{ROOT.as_uri()}", tmp_path / "venv")
    (packages,) = home.glob("lib/*/site-packages")
    listing = ["git", "ls-tree", "-r", "--name-only", "HEAD:app", "svm_service"]
    files = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    assert files
    assert [name for name in files if not (packages / name).exists()] == []
    assert list(packages.rglob("iris.csv"))
    printed = subprocess.check_output([home / "bin/svm-service", "--version"], cwd=tmp_path, text=True)
    assert printed == f"svm-service {svm_service.__version__}\n"


def test_an_installed_wheel_trains_iris(start, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    home = install(wheel, tmp_path / "venv")
    (tmp_path / "app.py").write_text("raise SystemExit('a user file shadowed the package')")
    server = start("--demo", command=[home / "bin/svm-service"])
    assert server.predict(FLOWER).json()["label"] == "setosa"
    assert server.get("/accuracy").json()["correct"] == 20
    assert server.get("/static/vendor/chart.LICENSE.md").status_code == 200
    assert {name.split("/")[0].split("-")[0] for name in ZipFile(wheel).namelist()} == {"svm_service"}
    program = f"import svm_service; print(svm_service.Client({server.url!r}).predict({FLOWER}).label)"
    assert subprocess.check_output([home / "bin/python", "-c", program], cwd=tmp_path, text=True) == "setosa\n"
    assert list(
        home.glob("lib/*/site-packages/svm_service/svm/solvers/__pycache__/*.nbi")
    )  # the installed solver did the work


def test_the_pins_meet_the_declared_dependencies():
    pins, tested = (
        {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, path.read_text().splitlines())}
        for path in (ROOT / "requirements.txt", ROOT / "requirements-dev.txt")
    )
    assert pins.keys() <= tested.keys()
    assert pins["numpy"] == tested["numpy"]
    for declared in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert pins[declared.name] in declared.specifier
