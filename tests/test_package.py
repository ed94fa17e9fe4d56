"""The attributes of the `autostack` package that are not in its list of public names."""

import tomllib

import pytest
from helpers import ROOT, run_python

import autostack

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def test_version_matches_project_and_is_read_lazily():
    assert autostack.__version__ == VERSION
    process = run_python("-c", "import sys, autostack; print('importlib.metadata' in sys.modules)")
    assert process.stdout == "False\n"


def test_version_flag_prints_version_without_importing_numpy():
    process = run_python("-X", "importtime", "-m", "autostack", "--version")
    assert (process.returncode, process.stdout) == (0, f"autostack {VERSION}\n")
    assert "numpy" not in process.stderr


def test_tabular_predictor_raises_error_that_names_fit():
    with pytest.raises(ImportError, match=r"autostack\.fit"):
        from autostack import TabularPredictor  # noqa: F401
    with pytest.raises(ImportError, match=r"autostack\.fit"):
        autostack.TabularPredictor(label="y")
    assert not hasattr(autostack, "unknown_name")


def test_mlflow_module_is_lazy_and_is_not_exported_by_star_import():
    code = (
        "import sys, autostack; print('autostack.mlflow' in sys.modules);"
        "autostack.mlflow.log_model; print({'mlflow', 'fastapi'} & set(sys.modules))"
    )
    assert run_python("-c", code).stdout == "False\nset()\n"
    assert "mlflow" not in autostack.__all__


@pytest.mark.parametrize(
    ("module", "statement", "extra"),
    [
        ("fastapi", "import autostack.serving", "serve"),
        ("mlflow", "autostack.mlflow.load_model('model')", "mlflow"),
    ],
)
def test_missing_extra_raises_error_with_install_command(module, statement, extra):
    process = run_python(
        "-c", f"import sys, autostack; sys.modules[{module!r}] = None; {statement}"
    )
    last_line = process.stderr.splitlines()[-1]
    assert last_line.startswith("autostack.errors.InputError")
    assert last_line.endswith(f'pip install ".[{extra}]"')
