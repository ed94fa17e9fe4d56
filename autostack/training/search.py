"""The model search of one layer: the portfolio first, then Optuna trials, then more CV repeats.

The *portfolio* is the list of default model configurations in the *recipe*, which configures the
stack. A *candidate* is one configuration that is being cross-validated; it is *complete* when it
has all folds of the first repeat, whose models form its *bag*. Each candidate first runs a few
*initial folds*, and time then goes to the candidates with the most weight in the *blend*, the
weighted average of their out-of-fold predictions. These are not always the best single models. The
weights are learned, unless the recipe *pins* them in `config.weights`. A *budget* is time summed
over all workers. Without a time limit, every configuration, trial and repeat runs, so the result
does not depend on the number of workers.
"""

import math
from collections.abc import Sequence
from typing import Any

from autostack.recipe import LayerConfig
from autostack.training import cost_model, time_allocation
from autostack.training.bagging import Candidate, CandidateState, select_completed
from autostack.training.cost_model import compute_subsample_limits, estimate_finalization_bytes
from autostack.training.execution.deadline import Deadline
from autostack.training.portfolio_order import select_next_candidates
from autostack.training.provisional_blend import ProvisionalBlend
from autostack.training.scheduler import FoldBatch, FoldScheduler
from autostack.training.time_allocation import allocate_time_budget, estimate_bag_seconds
from autostack.training.tuning import LayerTuner, get_max_trial_count

# Heuristics that were set on the development tables of benchmarks/arena.py.
_INITIAL_VALIDATION_ROWS = 900  # the initial folds cover this many, using at most 1/3 of the folds
_PROMOTED_FRACTION = 0.6  # of the started candidates, expected to get their remaining folds
_FIRST_GROUP_SIZE = 8  # portfolio candidates that start in the recipe's order
_GROUP_SIZE = 4  # portfolio candidates that start between two updates of their order
_MAX_INITIAL_FRACTION = 0.45  # of the remaining time, for the portfolio's initial folds
_COMPLETION_RESERVE_FACTOR = 1.4  # times the time to complete the candidates that have weight
_BAG_TIME_FRACTION = 0.2  # of the layer's time, for all folds of one new candidate
_TIME_SERIES_BAG_FRACTION = 0.3  # instead, since such a bag is never restarted with more time
_PORTFOLIO_TIME_FRACTION = 0.8  # divided among the candidates if that gives each one more
_TUNING_TIME_FRACTION = 0.55  # of the time that the portfolio leaves; more if repeats are quick
_LATER_STAGE_GAIN = 0.0005  # expected relative loss reduction from tuning and repeats
_MIN_RELATIVE_GAIN = 3e-4  # a smaller relative loss reduction counts as no improvement
_EARLY_STOPPING_TRIALS = 12  # without improvement; or a quarter of all trials if that is more
_UNTIMED_TRIALS_PER_ROUND = 4
_MAX_TESTED_ROWS = 5_000  # with more, tuning hardly overfits the validation rows
_MIN_UNPRUNABLE_WEIGHT = 0.1  # a trial with this much blend weight is never pruned
_MIN_FIRST_COMPLETED_WEIGHT = 0.15  # fraction of the blend that the first completed bags must have


class LayerSearch:
    """Decides which folds of which candidates to fit, until the layer's time is used.

    Args:
        config: The layer's portfolio, search spaces, trial count and any pinned weights.
        scheduler: Runs the folds, and holds the layer's data, splits, metric and deadlines.
        budget_factor: Multiplies the time budget of a new candidate.

    Attributes:
        candidates: Every portfolio candidate and tuning trial so far.
        has_plateaued: Whether tuning stopped early because the loss no longer improved.
        studies: The Optuna studies, by name.
    """

    def __init__(
        self, config: LayerConfig, scheduler: FoldScheduler, budget_factor: float = 1.0
    ) -> None:
        self.config = config
        self.scheduler = scheduler
        self.candidates: list[Candidate] = []
        self.has_plateaued = False
        self.studies: dict[str, Any] = {}
        self._blend = ProvisionalBlend(scheduler, config.weights)
        self._cv_plan = scheduler.cv_plan
        self._deadline = scheduler.start_deadline
        self._budget_factor = budget_factor

    def run(self, restored: Sequence[Candidate] = ()) -> list[Candidate]:
        """Run all search stages, and return the candidates that were started or skipped.

        Args:
            restored: An earlier fit's candidates. Each replaces the portfolio's of the same name.
        """
        earlier_trial_count = max((candidate.trial_number for candidate in restored), default=0)
        max_trial_count = get_max_trial_count(
            self.config, self._cv_plan.layer_number, self._budget_seconds, earlier_trial_count
        )
        self._create_portfolio_candidates()
        self.candidates = list({c.name: c for c in (*self.candidates, *restored)}.values())
        self._restore_checkpoint()
        self._run_portfolio()
        if self._completed:
            self._run_tuning(max_trial_count)
            self._exclude_insignificant_trials()
            self._run_repeats()
            if not self.has_plateaued:
                self._complete_bags("bagging", self.candidates, self._deadline, alternative_gain=0)
        while self.scheduler.running_candidates:
            self.scheduler.collect_result()
        return [candidate for candidate in self.candidates if not candidate.is_unstarted]

    def _create_portfolio_candidates(self) -> None:
        """Create the candidates, all with the same training time per fold."""
        portfolio = self.config.portfolio
        min_fraction = _TIME_SERIES_BAG_FRACTION if self._is_time_series else _BAG_TIME_FRACTION
        fraction = max(min_fraction, _PORTFOLIO_TIME_FRACTION / max(1, len(portfolio)))
        seconds = self._budget_factor * self._budget_seconds * fraction / self._cv_plan.fold_count
        if self._cv_plan.fold_count > 1:  # the remaining folds run afterwards, even on many workers
            seconds = min(seconds, self._deadline.remaining_seconds / 3)
        for name, config in portfolio.items():
            self.candidates.append(Candidate(name, config, self._cv_plan, seconds))

    def _restore_checkpoint(self) -> None:
        """Rerun the checkpoint's jobs in order, which reuses their stored fold results.

        A job is one candidate and a range of its folds. `restored` is that candidate as the earlier
        run configured it, without results. It replaces the newly created candidate, because its
        subsample and learning rate, which depend on the time, must match the stored results. A job
        applies only if it starts at fold 0 or directly after the folds that the candidate has.

        An untimed search is deterministic and requests the same jobs again by itself.
        """
        jobs = self.scheduler.load_checkpoint()
        by_name = {candidate.name: candidate for candidate in self.candidates}
        for restored, folds in jobs if self._deadline.is_finite else ():
            candidate = by_name.get(restored.name)
            if not (candidate and candidate.fold_results):
                candidate = by_name[restored.name] = restored
            if folds.start in (0, len(candidate.fold_results)):
                candidate.fold_budget_seconds = restored.fold_budget_seconds
                self.scheduler.run_batch({candidate: folds}, self._deadline)
        self.candidates = list(by_name.values())
        self._blend.refit(self._started)

    def _run_portfolio(self) -> None:
        """Evaluate the portfolio; retry the unstarted candidates while budget remains.

        A pass can leave candidates unstarted, because it reserves time to complete the others. The
        passes end when all have started, when a pass starts none, or when the remaining budget is
        too small for a whole bag of the next one.
        """
        is_pinned = bool(self.config.weights)  # then all bags are needed before any later stage
        has_later_stages = self.config.trials or len(self._cv_plan.repeats) > 1
        later_gain = _LATER_STAGE_GAIN if has_later_stages and not is_pinned else 0
        stage = "fitting the recipe's models" if is_pinned else "evaluating the portfolio"
        pending = self.candidates
        while pending:
            self._start_portfolio_candidates(stage, [c for c in pending if not c.fold_results])
            self._complete_bags("bagging", pending, self._deadline, later_gain)
            self._blend.record_score(self._completed)
            unstarted = [candidate for candidate in pending if candidate.is_unstarted]
            if not unstarted or unstarted == pending:
                break
            bag_seconds = unstarted[0].fold_budget_seconds * self._cv_plan.fold_count
            pending = unstarted if self._budget_seconds > bag_seconds else []
        while self.scheduler.running_candidates and not self._completed:
            self.scheduler.collect_result()

    def _start_portfolio_candidates(self, stage: str, candidates: list[Candidate]) -> None:
        """Run the initial folds of one group of candidates at a time, highest priority first.

        Groups start until the deadline of `_create_initial_deadline`, and for longer if the
        candidates that have weight so far are quick to complete. One that ran out of time is
        expected to restart with twice as much.
        """
        if not candidates:
            return
        for candidate in candidates:
            self._apply_resource_limits(candidate)
        worker_count = self.scheduler.executor.worker_count
        min_size = worker_count if self._deadline.is_finite else len(candidates)
        deadline = earliest = self._create_initial_deadline(candidates[0])
        latest = self._deadline.after_fraction(_MAX_INITIAL_FRACTION)
        while unstarted := [candidate for candidate in candidates if candidate.is_unstarted]:
            size = max(min_size, _GROUP_SIZE if self._blend.weights else _FIRST_GROUP_SIZE)
            group = select_next_candidates(unstarted, self._started, self._blend.weights, size)
            self._run_initial_folds(stage, group, deadline)
            incomplete = [c for c in self._blend.weights if not c.repeat_count]
            seconds = sum(estimate_bag_seconds(c, 2 if c.hit_time_limit else 1) for c in incomplete)
            reserve = _COMPLETION_RESERVE_FACTOR * seconds / worker_count
            spare_seconds = self._deadline.remaining_seconds - reserve
            spare_seconds = min(spare_seconds, latest.remaining_seconds)
            deadline = earliest.after_seconds(max(earliest.remaining_seconds, spare_seconds))
            if not deadline.remaining_seconds or group[0].is_unstarted:
                break

    def _create_initial_deadline(self, candidate: Candidate) -> Deadline:
        """Return the last time to start initial folds that leaves time to complete the best bags.

        For each second of initial folds, the remaining folds take `fold_count / initial_count - 1`
        seconds, but only `_PROMOTED_FRACTION` of the candidates get them. `fraction` is the initial
        folds' part of that total. The last candidate must start about one fold of `candidate`
        before that part ends.
        """
        remaining_ratio = self._cv_plan.fold_count / self._initial_fold_count - 1
        fraction = 1 / (1 + _PROMOTED_FRACTION * remaining_ratio)
        stage_seconds = self._deadline.remaining_seconds * fraction
        last_fold_seconds = min(candidate.fold_budget_seconds, stage_seconds / 3)
        return self._deadline.after_fraction(fraction, last_fold_seconds)

    def _run_initial_folds(
        self, stage: str, candidates: list[Candidate], deadline: Deadline
    ) -> None:
        """Start `candidates` in order until `deadline`, and add them to the provisional blend."""
        folds = range(self._initial_fold_count)
        self._run_batch(stage, dict.fromkeys(candidates, folds), deadline)
        self._blend.refit(self._started)

    def _apply_resource_limits(self, candidate: Candidate) -> None:
        """Fit the candidate's subsample size and learning rate to its time and memory."""
        dataset = self._cv_plan.dataset
        executor = self.scheduler.executor
        executor.reserved_bytes = estimate_finalization_bytes(dataset, len(self._completed) + 1)
        seconds = candidate.fold_budget_seconds
        config = candidate.config
        limits = compute_subsample_limits(config, self._cv_plan, seconds, executor.task_bytes)
        candidate.limits = limits
        candidate.config = cost_model.adjust_learning_rate(config, dataset, seconds, limits)
        if limits.max_rows == 0:
            candidate.state = CandidateState.SKIPPED

    def _complete_bags(
        self, stage: str, candidates: list[Candidate], deadline: Deadline, alternative_gain: float
    ) -> None:
        """Run the remaining first-repeat folds of the candidates that are worth their time.

        `alternative_gain` is the relative loss reduction that later stages expect from that time.
        `time_factors` maps each selected candidate to the multiplier of its time per fold: 1 runs
        its missing folds, and more restarts it with longer training. A candidate's guaranteed
        weight is the blend weight that the recipe gives it regardless of its score.

        Once one bag is complete, the layer's blend uses only complete bags. So if the first layer
        can afford to complete only candidates with little weight, it completes none: they would
        displace better, partial ones.
        """
        fold_count = self._cv_plan.fold_count
        incomplete = [c for c in self._select_idle(candidates) if not c.repeat_count]
        weights = {c: max(self._blend.weights.get(c, 0.0), c.guaranteed_weight) for c in incomplete}
        time_factors = dict.fromkeys(incomplete, 1.0)
        if deadline.is_finite:
            max_fold_seconds = self.scheduler.get_max_fold_seconds(deadline, fold_count)
            budget = self.scheduler.get_budget_seconds(deadline)
            time_factors = allocate_time_budget(
                weights, budget, max_fold_seconds, alternative_gain, self._blend.diversity_gain
            )
        # Complete at least one portfolio bag, which the stack needs, and one tuned bag.
        are_trials = {bool(candidate.trial_number) for candidate in self._completed}
        if incomplete and not time_factors and bool(incomplete[0].trial_number) not in are_trials:
            affordable = [c for c in incomplete if estimate_bag_seconds(c) <= self._budget_seconds]
            time_factors = {max(affordable, key=weights.__getitem__): 1.0} if affordable else {}
        is_first = self._cv_plan.layer_number == 1 and deadline.is_finite and not self._completed
        selected_weight = sum(weights[candidate] for candidate in time_factors)
        if is_first and selected_weight < _MIN_FIRST_COMPLETED_WEIGHT * sum(weights.values()):
            return
        batch = {}
        for candidate, factor in time_factors.items():
            batch[candidate] = range(len(candidate.fold_results), fold_count)
            if factor > 1:
                candidate.fold_budget_seconds = factor * candidate.fold_seconds
                batch[candidate] = range(fold_count)
        if self._run_batch(stage, batch) or incomplete:
            self._blend.refit(select_completed(self.candidates))

    def _run_tuning(self, max_trial_count: int) -> None:
        """Run rounds of Optuna trials until the budget ends or the blend stops improving."""
        tuner = LayerTuner(self.config, self.candidates, self._initial_fold_count, max_trial_count)
        has_repeats = len(self._cv_plan.repeats) > 1
        earliest = self._deadline.after_fraction(_TUNING_TIME_FRACTION if has_repeats else 1)
        round_size = _UNTIMED_TRIALS_PER_ROUND
        if earliest.is_finite:  # small rounds, since their trials cannot learn from each other
            round_size = max(_EARLY_STOPPING_TRIALS // 2, self.scheduler.executor.worker_count)
        early_stopping_trials = max(
            _EARLY_STOPPING_TRIALS, (max_trial_count - tuner.trial_count) / 4
        )
        best_loss, best_trial_count = self._blend.loss, tuner.trial_count
        while not self.has_plateaued:
            spare_seconds = self._deadline.remaining_seconds - self._estimate_repeat_seconds()
            deadline = earliest.after_seconds(max(earliest.remaining_seconds, spare_seconds))
            budget = self.scheduler.get_budget_seconds(deadline)
            if not (trials := tuner.ask(self._blend.weights, budget, round_size)):
                break
            may_prune = any(candidate.source == "tuned" for candidate in self._completed)
            self.candidates = [*self.candidates, *trials]
            for trial in trials:
                self._apply_resource_limits(trial)
            self._run_initial_folds("tuning", trials, self._create_initial_deadline(trials[0]))
            for trial in trials:
                is_useful = self._blend.weights.get(trial, 0) >= _MIN_UNPRUNABLE_WEIGHT
                tuner.tell(trial, may_prune=may_prune and not is_useful)
            self._complete_bags("tuning", trials, deadline, _LATER_STAGE_GAIN)
            if not self._tests_trials:
                self._blend.record_score(self._completed)
            if self._has_improved(best_loss):
                best_loss, best_trial_count = self._blend.loss, tuner.trial_count
            self.has_plateaued = tuner.trial_count - best_trial_count >= early_stopping_trials
        self.studies = tuner.studies

    def _estimate_repeat_seconds(self) -> float:
        """Return the wall-clock time to reserve for all remaining repeats of the blended bags."""
        split_count = len(self._cv_plan.splits)
        seconds = sum(
            (split_count - len(candidate.fold_results)) * candidate.fold_seconds
            for candidate in self._blend.weights
        )
        longest_seconds = max((c.fold_seconds for c in self._blend.weights), default=0.0)
        seconds = seconds / self.scheduler.executor.worker_count + 2 * longest_seconds
        return _COMPLETION_RESERVE_FACTOR * seconds

    def _exclude_insignificant_trials(self) -> None:
        """Keep layer 1's trials out of the blend, unless they improve it significantly.

        The best of many trials on few rows overfits them, and would displace the portfolio. An
        upper layer is tested as a whole instead, against the lower blend.
        """
        trials = [candidate for candidate in self._completed if candidate.trial_number]
        portfolio = [candidate for candidate in self._completed if not candidate.trial_number]
        if not (self._tests_trials and trials and portfolio) or self.config.weights:
            return
        if not self._blend.is_significantly_better(self._completed, portfolio):
            for trial in self.candidates:
                if trial.trial_number and (trial.is_active or trial in trials):
                    trial.state = CandidateState.INSIGNIFICANT
            self._blend.refit(portfolio)

    def _run_repeats(self) -> None:
        """Add cross-validation repeats, first to the bags with the most blend weight per cost.

        The cost is the square root of a fold's duration. A candidate's own `config.repeats`, if
        set, caps its repeats.
        """
        for repeat_number in range(2, len(self._cv_plan.repeats) + 1):
            budget = self._budget_seconds
            previous_loss = self._blend.loss
            eligible = list(self._blend.weights) if self._deadline.is_finite else self._completed
            eligible = self._select_idle(eligible)
            eligible.sort(key=lambda c: -self._blend.weights.get(c, 0) / math.sqrt(c.fold_seconds))
            batch = {}
            for candidate in eligible:
                if candidate.repeat_count >= (candidate.config.repeats or repeat_number):
                    continue
                fold_seconds = candidate.fold_seconds * time_allocation.SAFETY_FACTOR
                repeat_seconds = fold_seconds * len(candidate.next_folds)
                if repeat_seconds <= budget and fold_seconds <= self._deadline.remaining_seconds:
                    batch[candidate] = candidate.next_folds
                    budget -= repeat_seconds
            if self._run_batch(f"repeat {repeat_number}", batch):
                self._blend.refit(self._completed)
                self._blend.record_score(self._completed)
                if self.has_plateaued and not self._has_improved(previous_loss):
                    return

    def _has_improved(self, previous_loss: float) -> bool:
        """Return whether the blend's loss fell enough to continue; always True when untimed."""
        loss = self._blend.loss
        min_gain = _MIN_RELATIVE_GAIN * max(loss, 0.01)  # the floor stops a loss near zero
        return not self._deadline.is_finite or previous_loss - loss > min_gain

    def _run_batch(self, stage: str, batch: FoldBatch, deadline: Deadline | None = None) -> bool:
        """Fit the batch's folds, and return whether there were any.

        After `deadline`, only the batch's first candidate may still start.
        """
        batch = {c: folds for c, folds in batch.items() if folds and c.is_active}
        if batch:
            self.scheduler.progress.set_stage(f"layer {self._cv_plan.layer_number}: {stage}")
            self.scheduler.run_batch(batch, deadline or self._deadline, self._select_backfill)
        return bool(batch)

    def _select_backfill(self, idle_count: int) -> FoldBatch:
        """Return extra folds for workers that would idle until the current batch ends."""
        if not self._deadline.is_finite:
            return {}
        idle = self._select_idle(self.candidates)
        return time_allocation.select_backfill(
            idle, self._blend.weights, idle_count, self._deadline
        )

    def _select_idle(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the active candidates that have fold results and no running folds."""
        running = self.scheduler.running_candidates
        return [c for c in candidates if c.fold_results and c.is_active and c not in running]

    @property
    def _budget_seconds(self) -> float:
        return self.scheduler.get_budget_seconds(self._deadline)

    @property
    def _tests_trials(self) -> bool:
        """Whether trials enter the final blend only if they improve it significantly."""
        has_few_rows = len(self._cv_plan.validated_rows) <= _MAX_TESTED_ROWS
        return has_few_rows and self._cv_plan.layer_number == 1

    @property
    def _is_time_series(self) -> bool:
        return self._cv_plan.dataset.target.times is not None

    @property
    def _started(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.fold_results]

    @property
    def _completed(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.repeat_count]

    @property
    def _initial_fold_count(self) -> int:
        """Enough folds to compare candidates and, in a timed fit, to occupy every worker."""
        fold_count = self._cv_plan.fold_count
        if self._is_time_series:
            return fold_count  # the best model varies by period, so a few periods would mislead
        to_compare = math.ceil(_INITIAL_VALIDATION_ROWS / len(self._cv_plan.splits[0].validation))
        worker_count = self.scheduler.executor.worker_count if self._deadline.is_finite else 1
        to_occupy = min(worker_count // len(self.config.portfolio), fold_count)
        return max(to_occupy, min(to_compare, math.ceil(fold_count / 3)))
