"""Fits on Dask and Ray, on multi-process clusters that these tests start on loopback."""

import os
from importlib.util import find_spec

import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from faulty import Faulty, read_fit_log, wait_until
from helpers import ROOT, fit_tiny, make_mixed_frame, make_tiny_recipe, run_python

import autostack

FRAME = make_mixed_frame()
RECIPE_OPTIONS = {
    "layers": 2,
    "repeats": 2,
    "trials": 1,
    "families": ["lightgbm", "linear"],
    "layer.1.portfolio.lightgbm.steps": 20,
    "layer.1.portfolio.lightgbm_arithmetic.steps": 20,
    "layer.1.portfolio.lightgbm_screened": False,
}
RECIPE = make_tiny_recipe(**RECIPE_OPTIONS)


def start_cluster(worker_count):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        # With None, the scheduler's HTTP server binds port 8787, which may be in use.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def expected_probabilities():
    return fit_tiny(FRAME, recipe=RECIPE).predict_proba(FRAME)


def count_executed_tasks(client):
    """Return the number of tasks that each Dask worker has run, by worker address."""
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_dask_fit_matches_local_fit_and_sends_data_once_per_layer(client, expected_probabilities):
    def record_added_plugins(dask_worker):
        add_plugin = dask_worker.handlers["plugin-add"]
        dask_worker.added_plugins = []

        async def record_and_add_plugin(plugin, name, **options):
            dask_worker.added_plugins.append(name)
            return await add_plugin(plugin=plugin, name=name, **options)

        dask_worker.handlers["plugin-add"] = record_and_add_plugin

    def is_data_removed(dask_worker):
        return set(dask_worker.added_plugins).isdisjoint(dask_worker.plugins)

    client.run(record_added_plugins)
    with joblib.parallel_config(backend="dask"):
        predictor = fit_tiny(FRAME, recipe=RECIPE, n_jobs=-1)
    pd.testing.assert_frame_equal(predictor.predict_proba(FRAME), expected_probabilities)
    added_plugins = client.run(lambda dask_worker: dask_worker.added_plugins)
    for address, task_count in count_executed_tasks(client).items():
        assert len(added_plugins[address]) == 2 < task_count / 3
    wait_until(lambda: all(client.run(is_data_removed).values()))


def test_cli_fits_on_the_scheduler_address(client, tmp_path):
    FRAME.to_csv(tmp_path / "train.csv", index=False)
    initial_task_count = sum(count_executed_tasks(client).values())
    command = ["-m", "autostack", "fit", "train.csv", "--label", "y", "--recipe", "fast"]
    command += ["--set", "families=[linear]", "--scheduler"]
    process = run_python(*command, client.scheduler.address, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert sum(count_executed_tasks(client).values()) >= initial_task_count + 5
    assert autostack.load(tmp_path / "model.autostack").evaluate(FRAME)["roc_auc"] > 0.9

    invalid_address = client.scheduler.address.replace("tcp://", "invalid://")
    process = run_python(*command, invalid_address, "-o", "other", cwd=tmp_path)
    assert process.stderr.startswith("Error: Cannot reach the Dask scheduler")


def test_killed_dask_worker_does_not_change_the_fit(client, tmp_path):
    recipe = make_tiny_recipe(repeats=2)
    estimator = Faulty("kill once", tmp_path / "log", healthy_fit_count=2)
    with joblib.parallel_config(backend="dask"):
        predictor = fit_tiny(FRAME, recipe=recipe.with_estimator(estimator), n_jobs=-1)
    assert (tmp_path / "log.killed").exists()
    assert str(os.getpid()) not in {pid for pid, *_ in read_fit_log(tmp_path / "log")}
    expected = fit_tiny(FRAME, recipe=recipe.with_estimator(Faulty())).predict_proba(FRAME)
    pd.testing.assert_frame_equal(predictor.predict_proba(FRAME), expected)


def test_dask_cluster_without_workers_is_rejected():
    with (
        start_cluster(0) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask", wait_for_workers_timeout=0.1),
        pytest.raises(autostack.InputError, match="has no workers"),
    ):
        fit_tiny(FRAME, n_jobs=-1)


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_ray_fit_matches_local_fit(expected_probabilities, tmp_path):
    script = f"""
import joblib, ray
from ray.util.joblib import register_ray
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe
ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
register_ray()
with joblib.parallel_config(backend="ray"):
    predictor = fit_tiny(make_mixed_frame(), recipe=make_tiny_recipe(**{RECIPE_OPTIONS}), n_jobs=-1)
predictor.save({str(tmp_path / "model")!r})
"""
    # Without this file in its home directory, Ray queries cloud metadata services, even when
    # usage statistics are disabled.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds to loopback, on Linux too.
    }
    process = run_python("-c", script, cwd=ROOT / "tests", env=environment)
    assert process.returncode == 0, process.stderr
    probabilities = autostack.load(tmp_path / "model").predict_proba(FRAME)
    pd.testing.assert_frame_equal(probabilities, expected_probabilities)
