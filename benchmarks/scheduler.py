"""Measure how well the fold scheduler uses many workers, by simulating them on a virtual clock.

python benchmarks/scheduler.py TABLE.parquet --workers 64 --seconds 60 300 --recipe default

The label is the last column. Each model config is fitted on three folds while the virtual clock is
paused. Every simulated fold of that config, or of a tuning trial that varies it, then takes the
time of one measured fold, and returns the measured out-of-fold (OOF) predictions with some noise.
The parent process's work is not simulated, and advances the virtual clock in real time.
"""

import argparse
import time
from concurrent.futures import Future
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd

import autostack
from autostack.learners.base import ValidationResult
from autostack.training.bagging import Candidate, CrossValidationPlan
from autostack.training.execution import deadline, executor
from autostack.training.execution.backends import Worker
from autostack.training.execution.worker import run_task
from autostack.training.fold import fit_fold
from autostack.training.splits import create_splits

IMPORT_SECONDS = 1.0  # For each of a worker's two import calls.
MEASURED_FOLD_COUNT = 3
NOISE_FRACTION = 0.1  # Of the standard deviation of the raw (log-odds or standardized) predictions.
TASK_BYTES = 8e9


class Simulation:
    """A virtual clock and the simulated calls that complete on it.

    It replaces the executor's `time` module and `concurrent.futures.wait`.

    Attributes:
        clock_offset_seconds: Virtual time minus real time.
        pending_calls: The virtual end time and the result of each unfinished future.
        measurements: The fold results and raw OOF predictions of each measured model config.
        rng: Draws the measured fold and the noise.
    """

    def __init__(self):
        self.clock_offset_seconds = 0.0
        self.pending_calls = {}
        self.measurements = {}
        self.rng = np.random.default_rng(0)

    def monotonic(self):
        """Return the virtual time in seconds, in place of `time.monotonic`."""
        return time.monotonic() + self.clock_offset_seconds

    def wait(self, _futures, timeout, _return_when=None):
        """Advance the clock to the next call's end, by at most `timeout`, and resolve due calls."""
        next_end_time = min((end for end, _ in self.pending_calls.values()), default=np.inf)
        self.clock_offset_seconds += np.clip(next_end_time - self.monotonic(), 0, timeout)
        for future, (end_time, result) in list(self.pending_calls.items()):
            if end_time <= self.monotonic():
                del self.pending_calls[future]
                future.set_result(result)

    def submit_call(self, function, dataset=None):
        """Return the future of a simulated task or import, in place of `Worker.submit_call`."""
        start_time = time.monotonic()
        is_task = getattr(function, "func", None) is run_task
        result = self._simulate_fold(dataset, *function.args) if is_task else None
        self.clock_offset_seconds -= time.monotonic() - start_time
        duration_seconds = result.elapsed_seconds if is_task else IMPORT_SECONDS
        future = Future()
        self.pending_calls[future] = self.monotonic() + duration_seconds, result
        return future

    def _simulate_fold(self, dataset, task):
        """Return a measured `FoldResult`, with noisy predictions for the task's validation rows."""
        config = task.config
        is_first_layer = dataset.probe is None
        key = (config.family, config.features, config.keep, config.start, config.log_label)
        if (is_first_layer, key) not in self.measurements:
            self.measurements[is_first_layer, key] = measure_folds(dataset, task)
        fold_results, oof_raw = self.measurements[is_first_layer, key]
        result = fold_results[self.rng.integers(MEASURED_FOLD_COUNT)]
        rows = task.split.validation
        noise = self.rng.normal(0, NOISE_FRACTION * oof_raw.std(), oof_raw[rows].shape)
        predictions = dataset.target.problem.inverse_link(oof_raw[rows] + noise.astype(np.float32))
        loss = dataset.target[rows].compute_loss(predictions)
        history = [ValidationResult(result.history[0].step_count, predictions, loss)]
        elapsed_seconds = min(result.elapsed_seconds, task.budget_seconds)
        return replace(result, history=history, elapsed_seconds=elapsed_seconds)


def measure_folds(dataset, task):
    """Cross-validate a task's model config.

    Args:
        dataset: The `LayerDataset` to fit on.
        task: The `FoldTask` that gives the model config and the time budget of each fold.

    Returns:
        The `FoldResult` of each fold, and the raw OOF predictions, shape (rows, outputs).
    """
    recipe = autostack.Recipe.load(folds=MEASURED_FOLD_COUNT, repeats=1)
    cv_plan = CrossValidationPlan(dataset, create_splits(recipe, dataset.target, 1, seed=0))
    candidate = Candidate("measured", task.config, cv_plan, task.budget_seconds)
    tasks = [candidate.create_task(fold_index) for fold_index in range(MEASURED_FOLD_COUNT)]
    results = [replace(fit_fold(dataset, fold_task), probe_responses={}) for fold_task in tasks]
    candidate.add_results(0, results)
    return candidate.fold_results, candidate.compute_oof_raw()


def simulate_fit(simulation, table, *, worker_count, time_limit, recipe):
    """Run one fit on simulated workers.

    Args:
        simulation: The `Simulation`, which keeps its measurements between fits.
        table: The training dataframe, whose last column is the label.
        worker_count: The number of simulated workers.
        time_limit: The fit's time limit, in virtual seconds.
        recipe: The name or path of the recipe.

    Returns:
        A line with the duration, the number of completed models and the workers' utilization.
    """
    simulation.clock_offset_seconds = 0.0
    workers = [Worker(remote_task_bytes=TASK_BYTES) for _ in range(worker_count)]
    with (
        patch.object(Worker, "submit_call", simulation.submit_call),
        patch.object(executor, "create_workers", return_value=workers),
        patch.object(executor, "wait", simulation.wait),
        patch.object(executor, "time", simulation),
        patch.object(deadline, "time", simulation),
    ):
        start_time = simulation.monotonic()
        options = {"recipe": recipe, "time_limit": time_limit, "verbose": False}
        leaderboard = autostack.fit(table, table.columns[-1], **options).leaderboard()
    elapsed_seconds = simulation.monotonic() - start_time
    completed = leaderboard[leaderboard["repeats"] > 0]
    utilization = leaderboard["fit_seconds"].sum() / worker_count / elapsed_seconds
    completed_utilization = completed["fit_seconds"].sum() / worker_count / elapsed_seconds
    return (
        f"{recipe}, {worker_count} workers, {time_limit:g} s: ended after {elapsed_seconds:.0f} s "
        f"with {len(completed)} completed models; utilization {utilization:.0%}, "
        f"or {completed_utilization:.0%} counting only completed models"
    )


def main():
    """Print one line for each combination of recipe, worker count and time limit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--workers", type=int, nargs="+", default=[64])
    parser.add_argument("--seconds", type=float, nargs="+", default=[60])
    parser.add_argument("--recipe", nargs="+", default=["default"])
    args = parser.parse_args()
    simulation = Simulation()
    table = pd.read_parquet(args.table)
    for recipe in args.recipe:
        for worker_count in args.workers:
            for time_limit in args.seconds:
                options = {"worker_count": worker_count, "time_limit": time_limit, "recipe": recipe}
                print(simulate_fit(simulation, table, **options), flush=True)


if __name__ == "__main__":
    main()
