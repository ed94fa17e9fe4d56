"""The examples run, and the installed package works outside the checkout."""

import os
import runpy
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, make_mixed_frame, run_python

from autostack import Recipe

PIP_ARGUMENTS = ["-m", "pip", "--quiet"]
OFFLINE_FLAGS = ["--no-deps", "--no-build-isolation", "--no-index"]
QUICKSTART_PATH = ROOT / "examples/quickstart.py"
OTHER_EXAMPLE_PATHS = sorted(set(ROOT.glob("examples/*.py")) - {QUICKSTART_PATH})
# These examples set no short time limit, so the test shortens them by using two folds.
SLOW_EXAMPLE_NAMES = {"bias_variance.py", "understand.py"}


def test_quickstart_runs_as_script(tmp_path):
    process = run_python(QUICKSTART_PATH, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "test " in process.stdout


@pytest.mark.parametrize("path", OTHER_EXAMPLE_PATHS, ids=lambda path: path.name)
def test_example_prints_test_result(path, tmp_path, monkeypatch, capsys):
    load_recipe = Recipe.load

    def load_two_fold_recipe(*arguments, **overrides):
        return load_recipe(*arguments, **overrides | {"folds": 2})

    if path.name in SLOW_EXAMPLE_NAMES:
        monkeypatch.setattr(Recipe, "load", staticmethod(load_two_fold_recipe))
    monkeypatch.setattr(sys, "argv", [str(path), "2"])  # The resample count of bias_variance.py.
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    assert "test " in capsys.readouterr().out


def build_wheel(directory):
    """Build a wheel of the working tree in `directory`, and return its path."""
    run_python(*PIP_ARGUMENTS, "wheel", *OFFLINE_FLAGS, "--wheel-dir", directory, ROOT, check=True)
    return next(directory.glob("*.whl"))


def get_git_url():
    """Return the URL from which pip installs the committed HEAD, or skip outside a git checkout."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_outside_checkout(source, tmp_path):
    requirement = build_wheel(tmp_path) if source == "wheel" else get_git_url()
    site_directory = tmp_path / "site"
    install_arguments = ["install", *OFFLINE_FLAGS, "--target", site_directory, requirement]
    run_python(*PIP_ARGUMENTS, *install_arguments, check=True)
    recipe_names = {path.stem for path in (site_directory / "autostack/recipes").iterdir()}
    assert recipe_names >= {"fast", "default", "compete", "bagging", "holdout"}
    assert (site_directory / "autostack/py.typed").exists()

    process_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site_directory)}}
    process = run_python("-c", "import autostack; print(autostack.__file__)", **process_options)
    assert str(site_directory) in process.stdout

    make_mixed_frame().to_csv(tmp_path / "train.csv", index=False)
    executable = shutil.which("autostack", path=site_directory / "bin")
    fit_arguments = ["fit", "train.csv", "--label", "y", "--recipe", "fast", "--time-limit", "3"]
    subprocess.run([executable, *fit_arguments], check=True, **process_options)
    subprocess.run([executable, "report", "model.autostack"], check=True, **process_options)
    assert (tmp_path / "report.html").exists()
