"""Memory limits, and the estimates by which a model is subsampled or skipped before it starts."""

import math
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from faulty import Faulty
from helpers import ROOT, fit_tiny, make_mixed_frame, make_tiny_recipe, run_python

import autostack
from autostack.core import FeatureMatrix, Problem, Target
from autostack.recipe import ModelConfig
from autostack.training.bagging import CrossValidationPlan
from autostack.training.cost_model import compute_subsample_limits, estimate_fold_memory
from autostack.training.execution.executor import start_executor
from autostack.training.execution.memory import get_resident_bytes, read_cgroup_limits
from autostack.training.execution.worker import clear_cache
from autostack.training.fold import FoldTask, LayerDataset, fit_fold
from autostack.training.splits import Split

PORTFOLIO = autostack.Recipe.load().get_layer_config(1).portfolio


def make_holdout_plan(row_count, class_count=2):
    """Return a plan over random data, with one split that validates on a quarter of the rows."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, 12)).astype(np.float32)
    values[:, ::2] = rng.integers(40, size=values[:, ::2].shape)
    is_categorical = np.arange(12) % 4 == 0
    problem = Problem("multiclass", class_count) if class_count > 2 else Problem("binary")
    target = Target.from_values(problem, rng.integers(class_count, size=row_count))
    split = Split(np.arange(row_count // 4, row_count), np.arange(row_count // 4))
    dataset = LayerDataset(FeatureMatrix(values, is_categorical), target)
    return CrossValidationPlan(dataset, [[split]])


def fit_first_fold(cv_plan, config):
    fit_fold(cv_plan.dataset, FoldTask(split=cv_plan.splits[0], seed=0, config=config))


@pytest.mark.parametrize(
    ("cgroups", "limit_files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, []),
        ("0::/jobs/7", {"jobs/memory.max": "900", "jobs/7/memory.max": "max"}, [900]),
        ("4:memory:/docker/ab\n3:cpu:/", {"memory/memory.limit_in_bytes": "700"}, [700]),
    ],
)
def test_read_cgroup_limits_supports_v1_and_v2(cgroups, limit_files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limit_files.items()}
    for name, text in (files | {"proc/self/cgroup": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(read_cgroup_limits(tmp_path)) == expected


@pytest.mark.parametrize("class_count", [2, 20])
@pytest.mark.parametrize("config_name", list(PORTFOLIO)[:9])
def test_memory_estimate_is_close_to_the_measured_peak(config_name, class_count):
    config = PORTFOLIO[config_name].model_copy(update={"steps": 2})
    fit_first_fold(make_holdout_plan(200, class_count), config)  # Keeps imports out of the peak.
    cv_plan = make_holdout_plan(20_000, class_count)
    clear_cache()
    tracemalloc.start()
    fit_first_fold(cv_plan, config)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    def is_subsampled(memory_bytes):
        limits = compute_subsample_limits(config, cv_plan, math.inf, memory_bytes)
        return limits.max_rows is not None

    assert not is_subsampled(1e9)
    assert is_subsampled(0.9 * peak_bytes)
    assert not is_subsampled(5 * peak_bytes)


@pytest.mark.parametrize("seed", range(10))
def test_subsample_limits_respect_memory_and_time(seed):
    rng = np.random.default_rng(seed)
    config = rng.choice(list(PORTFOLIO.values()))
    memory_bytes = 10 ** rng.uniform(7, 8.5)
    cv_plan = make_holdout_plan(100_000)
    training_count, validation_count = map(len, cv_plan.splits[0])

    limits = compute_subsample_limits(config, cv_plan, 99, memory_bytes)
    if limits.max_rows != 0:
        estimate = estimate_fold_memory(config, cv_plan.dataset)
        training_bytes = estimate.compute_training_bytes(limits.max_rows or training_count)
        assert training_bytes + estimate.validation_bytes * validation_count <= memory_bytes

    limits = compute_subsample_limits(ModelConfig(family="lightgbm"), cv_plan, 0.05, math.inf)
    assert 0 < limits.max_rows < training_count
    assert limits.limited_by == "time"


def test_leaderboard_notes_models_that_a_low_memory_limit_subsamples_or_skips():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60_000, 20)))
    frame["y"] = frame[0] + frame[1] > 0
    overrides = {"layer.1.portfolio.linear.settings.bins": 4}
    recipe = make_tiny_recipe(families=["kernel", "linear"], **overrides)
    predictor = fit_tiny(frame, recipe=recipe, memory_limit=get_resident_bytes())
    notes = predictor.leaderboard().set_index("model")["note"]
    assert notes["kernel_L1"] == "skipped: not enough memory"
    assert notes["linear_L1"].endswith("rows to save memory")
    assert predictor.evaluate(frame[:999])["accuracy"] > 0.97


def test_worker_that_exceeds_its_memory_limit_is_terminated():
    recipe = make_tiny_recipe().with_estimator(Faulty("leak memory"))
    memory_limit = get_resident_bytes() + 1.2e9
    predictor = fit_tiny(make_mixed_frame(), recipe=recipe, n_jobs=2, memory_limit=memory_limit)
    leaderboard = predictor.leaderboard().set_index("model")
    assert "ran out of memory" in leaderboard["note"]["faulty_L1"]
    assert leaderboard["weight"]["linear_L1"] == 1


def test_shared_data_is_not_counted_where_psutil_does_not_report_mapped_files(monkeypatch):
    get_memory_info = psutil.Process.memory_info
    monkeypatch.setattr(
        psutil.Process, "memory_info", lambda self: SimpleNamespace(rss=get_memory_info(self).rss)
    )
    values = np.ones(100_000_000, np.uint8)
    with start_executor(2, math.inf, frozenset({"json"})) as executor:
        initial_bytes = get_resident_bytes()
        mapped_values = executor.share_data(values)
        assert mapped_values.max() == 1
        assert get_resident_bytes() - initial_bytes == pytest.approx(0, abs=40_000_000)


def test_memory_limit_caps_the_worker_count_and_workers_map_one_file():
    script = """
import joblib, psutil
joblib.cpu_count = lambda: 16
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe
def print_mapping_counts(bag):
    paths = [region.path for child in psutil.Process().children() for region in child.memory_maps()]
    data_paths = [path for path in paths if "autostack-" in path and path.endswith("data.joblib")]
    print(len(data_paths), len(set(data_paths)))
options = {"n_jobs": 16, "memory_limit": "1.3GB", "callback": print_mapping_counts}
fit_tiny(make_mixed_frame(), recipe=make_tiny_recipe(folds=30), **options)
"""
    process = run_python("-c", script, cwd=ROOT / "tests")
    assert process.stdout in ("2 1\n", "1 1\n"), process.stderr


@pytest.mark.parametrize("memory_limit", [4, "4", "lots", -1e9, True, math.nan])
def test_invalid_or_implausibly_small_memory_limit_is_rejected(memory_limit):
    with pytest.raises(autostack.InputError, match="such as '4GB'"):
        fit_tiny(make_mixed_frame(), memory_limit=memory_limit)
