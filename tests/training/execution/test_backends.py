"""The processes and threads that run tasks, and the joblib internals on which they depend."""

import errno
import inspect
import math
import multiprocessing
import os
import tempfile
import threading
import warnings
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import pandas as pd
import psutil
import pytest
from faulty import Faulty, read_fit_log
from helpers import ROOT, fit_tiny, make_mixed_frame, make_tiny_recipe, run_python
from joblib.externals import loky
from joblib.externals.loky.backend.synchronize import SemLock
from joblib.parallel import LokyBackend, get_active_backend
from threadpoolctl import threadpool_info, threadpool_limits

import autostack
from autostack.training.execution import backends
from autostack.training.execution.deadline import Deadline
from autostack.training.execution.executor import start_executor

FRAME = make_mixed_frame()


@pytest.fixture(scope="module")
def serial_predictor():
    return fit_tiny(FRAME)


def test_non_public_joblib_names_are_unchanged():
    backend, n_jobs = get_active_backend()
    assert isinstance(backend, LokyBackend)
    assert n_jobs is None
    assert {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"} <= set(LokyBackend.MAX_NUM_THREADS_VARS)
    with joblib.parallel_config(backend="threading", n_jobs=3):
        backend, n_jobs = get_active_backend()
    assert backend.uses_threads
    assert n_jobs == 3


def test_non_public_loky_names_are_unchanged():
    pool_parameters = inspect.signature(loky.ProcessPoolExecutor).parameters
    assert {"max_workers", "timeout", "initializer", "env"} <= set(pool_parameters)
    assert "kill_workers" in inspect.signature(loky.ProcessPoolExecutor.shutdown).parameters
    assert issubclass(loky.BrokenProcessPool, BrokenExecutor)
    # Assigning the limit has an effect only if the worker's main loop reads it as a global.
    assert loky.process_executor._MAX_MEMORY_LEAK_SIZE > 0
    assert "_MAX_MEMORY_LEAK_SIZE" in loky.process_executor._process_worker.__code__.co_names


def test_only_backends_imports_non_public_joblib_modules():
    file_names = {
        path.name
        for path in (ROOT / "autostack").rglob("*.py")
        for module in ("joblib.externals", "joblib.parallel ", "joblib._")
        if module in path.read_text(encoding="utf-8")
    }
    assert file_names == {"backends.py"}


def test_worker_process_starts_without_heavy_imports():
    script = "import sys, autostack.training.execution.backends; print(*sys.modules)"
    modules = set(run_python("-c", script).stdout.split())
    assert "autostack.training.execution.worker" in modules
    assert not modules & {"autostack.core", "numba", "pandas", "pyarrow", "scipy", "sklearn"}


def test_workers_are_reused_single_threaded_and_leave_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    log_path = tmp_path / "log"
    recipe = make_tiny_recipe(repeats=3).with_estimator(Faulty(log=log_path))
    fit_tiny(FRAME, recipe=recipe, n_jobs=2)
    pids, thread_counts, _ = zip(*read_fit_log(log_path), strict=True)
    assert len(set(pids)) <= 2
    assert str(os.getpid()) not in pids
    assert set(thread_counts) == {"1"}
    assert list(tmp_path.iterdir()) == [log_path]


def test_worker_killed_between_fits_is_replaced(tmp_path):
    recipe = make_tiny_recipe().with_estimator(Faulty(log=tmp_path / "log"))
    expected = fit_tiny(FRAME, recipe=recipe, n_jobs=2).predict_proba(FRAME)
    for pid in {pid for pid, *_ in read_fit_log(tmp_path / "log")}:
        psutil.Process(int(pid)).kill()
    predictor = fit_tiny(FRAME, recipe=recipe, n_jobs=2)
    pd.testing.assert_frame_equal(predictor.predict_proba(FRAME), expected)


def test_workers_get_copies_if_the_data_file_cannot_be_written(
    serial_predictor, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    expected = serial_predictor.predict_proba(FRAME)
    pd.testing.assert_frame_equal(fit_tiny(FRAME, n_jobs=2).predict_proba(FRAME), expected)


def test_worker_processes_do_not_outnumber_the_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    with start_executor(16, math.inf, frozenset({"json"})) as executor:
        assert executor.worker_count == 2


@pytest.fixture
def fill_shared_memory(monkeypatch):
    """Return a function after whose call no semaphore can be created, as with a full /dev/shm."""

    def raise_no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    return lambda: monkeypatch.setattr(SemLock, "__init__", raise_no_space)


def test_fit_uses_threads_if_no_process_can_start(
    serial_predictor, fill_shared_memory, monkeypatch, caplog
):
    monkeypatch.setattr(backends, "_idle_pools", [])
    fill_shared_memory()
    expected = serial_predictor.predict_proba(FRAME)
    pd.testing.assert_frame_equal(fit_tiny(FRAME, n_jobs=2).predict_proba(FRAME), expected)
    assert "/dev/shm" in caplog.text


def test_worker_that_cannot_restart_continues_on_a_thread(fill_shared_memory, monkeypatch):
    def run_task(run):
        executor.submit_task("key", lambda: SimpleNamespace(budget_seconds=math.inf, run=run))
        return executor.wait_for_result(Deadline())[1]

    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    with start_executor(2, math.inf, frozenset({"json"})) as executor:
        executor.share_data([7])
        fill_shared_memory()
        assert "killed" in run_task(lambda _: os._exit(1)).message
        assert run_task(lambda data: (data, os.getpid())) == ([7], os.getpid())


def test_daemon_process_can_fit(serial_predictor, tmp_path):
    # The child cannot import this module, so it gets source code instead of a function.
    script = f"""
from helpers import fit_tiny, make_mixed_frame
fit_tiny(make_mixed_frame(), n_jobs=2).save({str(tmp_path / "model")!r})
"""
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=exec, args=(script, {}), daemon=True)
    process.start()
    process.join()
    assert autostack.load(tmp_path / "model").predict(FRAME).equals(serial_predictor.predict(FRAME))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize("quota", ["affinity", "LOKY_MAX_CPU_COUNT"])
def test_one_core_quota_limits_workers_and_threads(quota, tmp_path):
    script = f"""
import os
if {quota == "affinity"}:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from faulty import Faulty
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe
from autostack.core.threads import get_core_count
recipe = make_tiny_recipe(folds=8, families=["estimator"])
recipe = recipe.with_estimator(Faulty(log={str(tmp_path / "log")!r}))
fit_tiny(make_mixed_frame(), recipe=recipe, n_jobs=-1)
print(get_core_count())
"""
    process = run_python("-c", script, cwd=ROOT / "tests", env=os.environ | {quota: "1"})
    assert (process.stdout, process.stderr) == ("1\n", "")
    assert len({(pid, threads) for pid, threads, _ in read_fit_log(tmp_path / "log")}) == 1


def test_n_jobs_defaults_to_joblib_parallel_config(tmp_path):
    recipe = make_tiny_recipe(folds=8).with_estimator(Faulty(log=tmp_path / "log"))
    with joblib.parallel_config(n_jobs=1):
        fit_tiny(FRAME, recipe=recipe, n_jobs=-1)
    assert {pid for pid, *_ in read_fit_log(tmp_path / "log")} == {str(os.getpid())}


@pytest.mark.usefixtures("serial_predictor")  # Imports, which add warning filters, are then done.
def test_overlapping_fits_in_two_threads_restore_global_state():
    second_fit_started = threading.Event()
    first_fit_ended = threading.Event()
    futures = []

    def get_global_state():
        return list(warnings.filters), [pool["num_threads"] for pool in threadpool_info()]

    def wait_for_first_fit(_):
        second_fit_started.set()
        first_fit_ended.wait()

    def start_second_fit(_):
        futures.append(thread_pool.submit(fit_tiny, FRAME, n_jobs=2, callback=wait_for_first_fit))
        second_fit_started.wait()

    with threadpool_limits(2), ThreadPoolExecutor() as thread_pool:
        expected_state = get_global_state()
        fit_tiny(FRAME, n_jobs=2, callback=start_second_fit)
        first_fit_ended.set()
        futures[0].result()
        assert get_global_state() == expected_state


def test_single_row_predict_opens_no_file_and_starts_no_worker(serial_predictor, tmp_path):
    serial_predictor.save(tmp_path / "model")
    script = """
import sys, threading, autostack
predictor = autostack.load("model")
row = dict.fromkeys(predictor.schema.kinds) | {"size": 1.0}
predictor.predict(row)
events = set()
sys.addaudithook(lambda event, _: events.add(event))
for size in range(20):
    predictor.predict(row | {"size": size})
prefixes = ("open", "os.", "subprocess", "_thread")
print(sorted(event for event in events if event.startswith(prefixes)))
"""
    assert run_python("-c", script, cwd=tmp_path).stdout == "[]\n"


class FutureBackend(joblib.ParallelBackendBase):
    """A third-party backend whose `submit` returns a `concurrent.futures.Future`."""

    supports_retrieve_callback = True

    def effective_n_jobs(self, n_jobs):
        return n_jobs

    def submit(self, func, callback=None):
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(func)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out):
        return out.result()


def test_backend_that_returns_futures_matches_the_serial_fit(serial_predictor):
    with joblib.parallel_config(backend=FutureBackend()):
        probabilities = fit_tiny(FRAME, n_jobs=2).predict_proba(FRAME)
    pd.testing.assert_frame_equal(probabilities, serial_predictor.predict_proba(FRAME))
