"""Runs batches of cross-validation folds on the worker pool, and checkpoints their results.

A *candidate* is one model configuration that is being cross-validated. Its fold indices run through
all repeats: with 5 folds, indices 5 to 9 are the second repeat. A *batch* maps candidates to the
fold indices to fit, and each of its items is a *job*.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from autostack.errors import InputError
from autostack.metrics import Metric
from autostack.models.serialization import serialize
from autostack.training.bagging import Candidate, CandidateState, CrossValidationPlan
from autostack.training.execution.checkpoint import Checkpoint
from autostack.training.execution.deadline import Deadline
from autostack.training.execution.executor import Executor
from autostack.training.execution.worker import TaskFailure
from autostack.training.fold import FoldResult, FoldTask
from autostack.training.progress import Progress

type FoldBatch = dict[Candidate, range]  # the fold indices to fit for each candidate, in order
type Backfill = Callable[[int], FoldBatch] | None
_STORED_FIELDS = ("config_name", "config", "fold_budget_seconds", "trial_number", "limits")


@dataclass(eq=False)
class _Job:
    """One candidate's folds in a batch. The candidate receives the results when all have ended.

    Attributes:
        candidate: The candidate to fit.
        folds: Its fold indices.
        deadline: The job is cancelled if its first fold has not started by then.
        results: The results so far, by fold index.
        pending_count: Number of folds that are queued or running.
        is_cancelled: Whether its unstarted folds are skipped, after a failure or a deadline.
    """

    candidate: Candidate
    folds: range
    deadline: Deadline
    results: dict[int, FoldResult]
    pending_count: int = 0
    is_cancelled: bool = False


@dataclass(kw_only=True)
class FoldScheduler:
    """Submits one layer's folds to the executor, and adds the results to their candidates.

    Attributes:
        cv_plan: The layer's dataset and cross-validation splits.
        executor: The worker pool.
        checkpoint: Stores every fold result, so that a killed fit can resume.
        progress: Receives warnings about failed folds, and runs the user's callback.
        metric: The metric whose score is passed to that callback.
        start_deadline: No fold starts after this.
        stop_deadline: Folds that are still running are cancelled at this later time.
    """

    cv_plan: CrossValidationPlan
    executor: Executor
    checkpoint: Checkpoint
    progress: Progress
    metric: Metric
    start_deadline: Deadline
    stop_deadline: Deadline
    _jobs: dict[Candidate, _Job] = field(default_factory=dict)
    _restored: dict[tuple[str, float, range], dict[int, FoldResult]] = field(default_factory=dict)

    @property
    def running_candidates(self) -> list[Candidate]:
        """The candidates that have queued or running folds."""
        return list(self._jobs)

    @property
    def checkpoint_topic(self) -> str:
        """The checkpoint key of the layer's folds.

        A single holdout split has its own, so that it is never restored as fold 0 of a k-fold run.
        """
        prefix = "fold" if self.cv_plan.fold_count > 1 else "split"
        return f"{prefix}_L{self.cv_plan.layer_number}"

    def get_budget_seconds(self, deadline: Deadline) -> float:
        """Return the time that pending folds leave free.

        Args:
            deadline: The end of the period to count.

        Returns:
            Seconds, summed over all workers.
        """
        jobs = self._jobs.items()
        committed = sum(job.pending_count * c.fold_seconds for c, job in jobs if c.fold_results)
        return max(0.0, deadline.remaining_seconds * self.executor.worker_count - committed)

    def get_max_fold_seconds(self, deadline: Deadline, fold_count: int) -> float:
        """Return the longest duration per fold that still meets a deadline.

        Args:
            deadline: When the folds must have finished.
            fold_count: Number of folds, which wait for one round of running tasks.

        Returns:
            Seconds per fold.
        """
        return deadline.remaining_seconds / (1 + fold_count / self.executor.worker_count)

    def run_batch(self, batch: FoldBatch, deadline: Deadline, backfill: Backfill = None) -> None:
        """Fit the batch's folds in order, and wait until all have finished or been cancelled.

        Args:
            batch: The fold indices to fit for each candidate.
            deadline: No candidate starts after this, except the batch's first.
            backfill: Given the number of idle workers, returns extra folds for them. Those may
                still be running when this method returns.
        """
        for index, (candidate, folds) in enumerate(batch.items()):
            self._submit_job(candidate, folds, deadline if index else self.start_deadline)
        jobs = [self._jobs[candidate] for candidate in batch if candidate in self._jobs]
        while any(job.pending_count for job in jobs):
            while backfill and (extra := backfill(self.executor.idle_count)):
                self._submit_job(*extra.popitem(), self.start_deadline)
            self.collect_result()

    def collect_result(self) -> None:
        """Wait for one fold to end and, if it was its job's last, update the job's candidate.

        A fold without a result cancels its job. It marks the candidate as failed only if it has an
        error message, which a fold that was cancelled at a deadline does not.
        """
        (job, fold_index), result = self.executor.wait_for_result(self.stop_deadline)
        candidate: Candidate = job.candidate
        job.pending_count -= 1
        candidate.fit_seconds += result.elapsed_seconds
        if isinstance(result, FoldResult) and candidate.config.family == "estimator":
            is_first = not (fold_index or candidate.trial_number)
            result = _check_serializable(result) if is_first else result
        if isinstance(result, FoldResult):
            job.results[fold_index] = result
            fields = {name: getattr(candidate, name) for name in _STORED_FIELDS}
            record = (fields, job.folds, fold_index, result)
            self.checkpoint.write_record(self.checkpoint_topic, record)
        else:
            job.is_cancelled = True
            if result.message and candidate.is_active:
                candidate.state = CandidateState.FAILED
                candidate.failure = result.message
                self.progress.log_warning(f"{candidate.name} {candidate.stop_reason}")
        if not job.pending_count:
            self._finish_job(job)

    def load_checkpoint(self) -> list[tuple[Candidate, range]]:
        """Load the stored fold results, which `run_batch` then uses instead of fitting again.

        Returns:
            Each job that an earlier run started: a candidate without results, and its fold indices.
        """
        jobs = {}
        for fields, folds, index, result in self.checkpoint.read_records(self.checkpoint_topic):
            candidate = Candidate(cv_plan=self.cv_plan, **fields)
            key = (candidate.name, candidate.fold_budget_seconds, folds)
            self._restored.setdefault(key, {})[index] = result
            jobs[key] = (candidate, folds)
        return list(jobs.values())

    def _submit_job(self, candidate: Candidate, folds: range, deadline: Deadline) -> None:
        stored = self._restored.pop((candidate.name, candidate.fold_budget_seconds, folds), {})
        job = self._jobs[candidate] = _Job(candidate, folds, deadline, stored)
        candidate.fit_seconds += sum(result.elapsed_seconds for result in stored.values())
        for index in (index for index in folds if index not in stored):
            job.pending_count += 1
            self.executor.submit_task((job, index), partial(self._create_task, job, index))
        if not job.pending_count:
            self._finish_job(job)

    def _create_task(self, job: _Job, fold_index: int) -> FoldTask | None:
        """Return the fold's task once a worker is free for it, or None to cancel the fold.

        `max_seconds` is the longest that the fold may take if the job's remaining folds are to meet
        the deadline.
        """
        deadline = job.deadline if fold_index == job.folds.start else self.start_deadline
        job.is_cancelled |= not deadline.remaining_seconds
        if job.is_cancelled:
            return None
        task = job.candidate.create_task(fold_index)
        max_seconds = self.get_max_fold_seconds(self.start_deadline, job.folds.stop - fold_index)
        # Later repeats keep their full budget: undertrained models would degrade the average.
        if fold_index < self.cv_plan.fold_count:
            task = replace(task, budget_seconds=min(task.budget_seconds, max_seconds))
        return replace(task, max_seconds=max_seconds)

    def _finish_job(self, job: _Job) -> None:
        """Give the candidate the job's results, if they are complete or extend its first repeat.

        A partial first repeat is kept because it may be all that a short fit gets.
        """
        candidate = job.candidate
        del self._jobs[candidate]
        results = [job.results[index] for index in takewhile(job.results.__contains__, job.folds)]
        repeat_count = candidate.repeat_count
        has_more_folds = job.folds.start + len(results) > len(candidate.fold_results)
        extends_first_repeat = has_more_folds and not repeat_count and candidate.is_active
        if len(results) == len(job.folds) or extends_first_repeat:
            candidate.add_results(job.folds.start, results)
            if candidate.repeat_count > repeat_count:
                self.progress.run_callback(partial(candidate.build_summary, self.metric))


def _check_serializable(result: FoldResult) -> FoldResult | TaskFailure:
    """Return `result`, or a failure if its estimator has fitted attributes that cannot be saved.

    A worker cannot check this, because it cannot import the classes of the caller's `__main__`.
    """
    try:
        serialize(result.build_model(1))
    except InputError as error:
        return TaskFailure(str(error), result.elapsed_seconds)
    return result
