"""A classifier that injects faults and logs where it ran. Workers import this module by name."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info


class Faulty(ClassifierMixin, BaseEstimator):
    """A logistic regression that can fail in a chosen way.

    Args:
        fault: None, "nan" (predict NaN), or one of the cases of `_inject_fault`.
        log: A file to which each fit appends its process ID, its native thread count and a
            checksum of its training features.
        healthy_fit_count: How many fits must be in `log` before the fault occurs.
    """

    def __init__(self, fault=None, log=None, healthy_fit_count=0):
        self.fault = fault
        self.log = log
        self.healthy_fit_count = healthy_fit_count

    def fit(self, X, y):
        is_fault_due = not self.log or len(read_fit_log(self.log)) >= self.healthy_fit_count
        if self.log:
            thread_count = max(pool["num_threads"] for pool in threadpool_info())
            with Path(self.log).open("a") as log_file:
                print(os.getpid(), thread_count, X.to_numpy().sum(), file=log_file)
        if is_fault_due and self.fault:
            self._inject_fault()
        self.model_ = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X) * (np.nan if self.fault == "nan" else 1)

    def _inject_fault(self):
        match self.fault:
            case "raise":
                raise RuntimeError("injected fault")
            case "exit":
                raise SystemExit(3)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill once" if not Path(f"{self.log}.killed").exists():
                Path(f"{self.log}.killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(10_000)
            case "hang until released":
                while not Path(f"{self.log}.released").exists():
                    time.sleep(0.05)
            case "hold the GIL":
                sum(range(10**15))
            case "leak memory":
                arrays = []
                for _ in range(100):
                    arrays.append(np.ones(5_000_000))
                    time.sleep(0.05)


def read_fit_log(path):
    """Return the strings [process ID, thread count, checksum] of each fit that `Faulty` logged."""
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return [line.split() for line in lines]


def wait_until(condition, timeout_seconds=90):
    """Poll `condition` until it returns a true value, and fail the test on a timeout."""
    end_time = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < end_time, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.02)
