"""The executor's task queue, and the isolation of tasks that raise, crash or hang."""

import logging
import math
import threading
import time
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
from faulty import Faulty, read_fit_log, wait_until
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe

import autostack
from autostack.training.execution.deadline import Deadline
from autostack.training.execution.executor import start_executor
from autostack.training.execution.worker import TaskFailure

FRAME = make_mixed_frame()
EXPECTED_NOTES = {
    "raise": "failed: RuntimeError: injected fault",
    "exit": "failed: SystemExit: 3",
    "nan": "failed: FloatingPointError: validation predictions contain NaN or infinity",
    "kill": "failed: the worker process was killed, crashed or ran out of memory",
}


@pytest.fixture(scope="module")
def expected_probabilities():
    return fit_tiny(FRAME).predict_proba(FRAME)


def make_task(run):
    return SimpleNamespace(budget_seconds=math.inf, run=run)


def get_leaderboard(predictor):
    return predictor.leaderboard().set_index("model")


def has_exited(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_task_exception_gives_failure_and_logs_traceback_at_debug(n_jobs, caplog):
    def divide_by_zero(data):
        return data.value / 0

    caplog.set_level(logging.DEBUG, "autostack")
    with start_executor(n_jobs, math.inf, frozenset({"json"})) as executor:
        executor.share_data(SimpleNamespace(key="data", value=1))
        executor.submit_task("failing", lambda: make_task(divide_by_zero))
        key, failure = executor.wait_for_result(Deadline(math.inf))
        executor.submit_task("healthy", lambda: make_task(lambda data: str(data.value)))
        assert executor.wait_for_result(Deadline(math.inf)) == ("healthy", "1")
    assert key == "failing"
    assert isinstance(failure, TaskFailure)
    assert failure.message == "ZeroDivisionError: division by zero"
    assert failure.elapsed_seconds > 0
    assert "in divide_by_zero" in failure.traceback
    [record] = caplog.records
    assert record.levelno == logging.DEBUG
    assert failure.traceback in record.getMessage()


def test_deadline_cancels_running_and_queued_tasks_without_a_message():
    deadline = Deadline(math.inf)
    release = threading.Event()

    def expire_deadline_and_block(_):
        deadline.interruption.set()
        release.wait()

    with start_executor(1, math.inf, frozenset()) as executor:
        executor.submit_task("running", lambda: make_task(expire_deadline_and_block))
        executor.submit_task("queued", lambda: pytest.fail("no worker is free for this task"))
        assert executor.idle_count == -1
        failures = dict(executor.wait_for_result(deadline) for _ in range(2))
        release.set()
        assert executor.idle_count == 1
    assert failures["queued"] == TaskFailure()
    assert failures["running"].message == ""
    assert failures["running"].elapsed_seconds > 0


def test_missing_autostack_module_fails_the_task():
    with start_executor(1, math.inf, frozenset({"autostack.missing_module"})) as executor:
        executor.submit_task("key", lambda: make_task(lambda _: "result"))
        _, failure = executor.wait_for_result(Deadline(time.monotonic() + 60))
    assert failure.message == "ModuleNotFoundError: No module named 'autostack.missing_module'"


def test_missing_third_party_module_does_not_fail_an_unrelated_task():
    with start_executor(1, math.inf, frozenset({"missing_library"})) as executor:
        executor.submit_task("key", lambda: make_task(lambda _: "result"))
        assert executor.wait_for_result(Deadline(time.monotonic() + 60)) == ("key", "result")


@pytest.mark.parametrize("fault", EXPECTED_NOTES)
def test_fault_drops_only_the_faulty_model(fault, expected_probabilities, caplog):
    predictor = fit_tiny(FRAME, recipe=make_tiny_recipe().with_estimator(Faulty(fault)), n_jobs=2)
    assert get_leaderboard(predictor)["note"]["faulty_L1"] == EXPECTED_NOTES[fault]
    assert "faulty_L1 failed" in caplog.text
    pd.testing.assert_frame_equal(predictor.predict_proba(FRAME), expected_probabilities)


def test_fault_in_second_repeat_keeps_the_first_repeat(tmp_path):
    estimator = Faulty("kill", tmp_path / "log", healthy_fit_count=3)
    recipe = make_tiny_recipe(repeats=2).with_estimator(estimator)
    row = get_leaderboard(fit_tiny(FRAME, recipe=recipe, n_jobs=2)).loc["faulty_L1"]
    assert (row["repeats"], row["note"]) == (1, EXPECTED_NOTES["kill"])
    assert row["score"] < 0.4


@pytest.mark.parametrize(("fault", "n_jobs"), [("hold the GIL", 2), ("hang", 1)])
def test_hung_task_times_out_and_other_tasks_continue(fault, n_jobs, tmp_path, monkeypatch):
    # The timeout is then the grace period alone, long before the fit's time limit.
    monkeypatch.setattr("autostack.training.execution.executor._TIMEOUT_FACTOR", 1e-9)
    log_path = tmp_path / "log"
    recipe = make_tiny_recipe().with_estimator(Faulty(fault, log_path))
    leaderboard = get_leaderboard(fit_tiny(FRAME, recipe=recipe, time_limit=600, n_jobs=n_jobs))
    assert leaderboard["note"]["faulty_L1"].startswith("failed: the task timed out after")
    assert leaderboard["weight"]["linear_L1"] == 1
    if n_jobs > 1:
        wait_until(lambda: all(has_exited(pid) for pid, *_ in read_fit_log(log_path)))


def test_baseline_has_no_task_timeout(monkeypatch, caplog):
    # Any task with a timeout is canceled at the first poll, as on a slow machine.
    monkeypatch.setattr("autostack.training.execution.executor._GRACE_SECONDS", -math.inf)
    monkeypatch.setattr("autostack.training.execution.executor._POLL_SECONDS", 1e-4)
    monkeypatch.setattr("autostack.training.search.LayerSearch.run", lambda *_: [])
    predictor = fit_tiny(FRAME, time_limit=600)
    assert "one small baseline LightGBM" in caplog.text
    assert predictor.evaluate(make_mixed_frame(seed=1))["roc_auc"] > 0.8


def test_fit_raises_at_the_deadline_if_its_only_estimator_hangs():
    recipe = make_tiny_recipe(families=["estimator"]).with_estimator(Faulty("hold the GIL"))
    with pytest.raises(autostack.InputError, match="No model could be fitted"):
        fit_tiny(FRAME, recipe=recipe, time_limit=4, n_jobs=2)
