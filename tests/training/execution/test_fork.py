"""A child process that is forked while another thread predicts or fits."""

import multiprocessing
import os
import signal
import threading
from contextlib import ExitStack

import pytest
from helpers import fit_tiny, make_mixed_frame, run_python
from threadpoolctl import threadpool_info, threadpool_limits

from autostack.core.threads import limit_blas_threads
from autostack.data import text_encoder
from autostack.models import state
from autostack.training import fold_inputs
from autostack.training.execution import worker
from autostack.training.execution.signals import interrupt_on_termination

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]


def run_in_fork(function):
    """Return the exit code of a forked child that calls `function`, or None if it hangs."""
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join(60)
    exit_code = process.exitcode
    process.kill()
    return exit_code


def get_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_child_inherits_neither_held_locks_nor_the_blas_limit():
    frame = make_mixed_frame(row_count=1_100)
    expected = fit_tiny(frame).predict(frame)
    barrier = threading.Barrier(2)

    def hold_locks():
        with ExitStack() as stack:
            stack.enter_context(state._PARALLEL_LOCK)
            stack.enter_context(text_encoder._SVD_LOCK)
            stack.enter_context(fold_inputs._get_or_compute.cache_condition)
            stack.enter_context(worker._ProcessState.lock)
            stack.enter_context(limit_blas_threads())
            barrier.wait()
            barrier.wait()

    def fit_and_predict():
        assert get_blas_thread_counts() == expected_thread_counts
        with limit_blas_threads():
            assert set(get_blas_thread_counts()) <= {1}
        assert fit_tiny(frame).predict(frame).equals(expected)

    with threadpool_limits(2, user_api="blas"):
        expected_thread_counts = get_blas_thread_counts()
        thread = threading.Thread(target=hold_locks, daemon=True)
        thread.start()
        barrier.wait()
        exit_code = run_in_fork(fit_and_predict)
        barrier.wait()
        thread.join()
    assert exit_code == 0


def test_fork_waits_for_the_lazy_import_of_kernels():
    script = """
import os, signal, sys, threading, time
from autostack.core import jit
threading.Thread(target=lambda: jit.trees).start()
while "numba" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(60)
    jit.trees.predict_by_row
    os._exit(0)
print(os.wait()[1])
"""
    assert run_python("-c", script).stdout == "0\n"


def test_sigterm_kills_a_child_that_was_forked_during_a_fit():
    with interrupt_on_termination():
        assert run_in_fork(lambda: signal.raise_signal(signal.SIGTERM)) == -signal.SIGTERM
