"""Hyperparameter tuning with Optuna's ask-and-tell interface, with one study per model family.

A *candidate* is one model configuration that is being cross-validated. Each study is seeded with
the results of the *portfolio*, the recipe's default configurations. A trial is a copy of one
portfolio candidate, its *parent*, with new values for the hyperparameters in the search space.
A *family* is an algorithm, such as "lightgbm". A configuration with its own `space` gets its own
study instead. A candidate's *weight* is its part of the layer's weighted-average ensemble.
"""

import math
import statistics
from collections import defaultdict
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import TrialState

from autostack.learners import FAMILIES
from autostack.recipe import LayerConfig, ModelConfig, ParameterRange
from autostack.training.bagging import Candidate, CandidateState, Weights

type Space = dict[str, ParameterRange]  # the range to search, by hyperparameter name

_PARENT_PARAM = "portfolio entry"  # the categorical parameter that selects a trial's parent
_CUSTOM_SPACE_WEIGHT = 0.3  # bonus for a model with its own space, which may need tuning to be used
_MIN_STUDY_WEIGHT = 0.02
_ROUND_TIME_FRACTION = 0.2  # of the remaining tuning time, for the first folds of one round
_MAX_SAMPLING_ATTEMPTS = 8  # to find untried values; a small categorical space can run out
_TRIAL_TIME_FACTOR = 1.3  # a trial may take this much longer than its family's portfolio models
# For trials = "auto".
_SECONDS_PER_TRIAL = 11  # of the layer's time, summed over all workers
_MIN_FIRST_LAYER_TRIALS, _MIN_UPPER_LAYER_TRIALS = 40, 8
_MAX_NEW_TRIALS = 400  # each one slows the sampler and the blend


def get_max_trial_count(
    config: LayerConfig, layer_number: int, budget_seconds: float, earlier_count: int
) -> int:
    """Resolve a layer's `trials`.

    Args:
        config: The layer's configuration.
        layer_number: Its position in the stack, from 1.
        budget_seconds: Its time, summed over all workers; or infinity.
        earlier_count: The number of trials of the fits that this one continues.

    Returns:
        The maximum number of trials, including the earlier ones.
    """
    if config.trials != "auto":
        return config.trials
    min_count = _MIN_FIRST_LAYER_TRIALS if layer_number == 1 else _MIN_UPPER_LAYER_TRIALS
    count = budget_seconds / _SECONDS_PER_TRIAL if math.isfinite(budget_seconds) else 0
    return earlier_count + int(min(max(count, min_count), _MAX_NEW_TRIALS))


class LayerTuner:
    """Holds a layer's studies, and decides which of them gets each trial.

    Args:
        config: The layer's search spaces.
        candidates: The layer's candidates so far. They include trials only in a resumed fit.
        fold_count: Number of folds, counted from the first, on which trials are compared.
        max_trial_count: The maximum of `trial_count`.

    Attributes:
        trial_count: Number of trials created so far, over all studies.
    """

    def __init__(
        self,
        config: LayerConfig,
        candidates: list[Candidate],
        fold_count: int,
        max_trial_count: int,
    ) -> None:
        self._max_trial_count = max_trial_count
        self._fold_count = fold_count
        self._cv_plan = candidates[0].cv_plan
        self.trial_count = max(candidate.trial_number for candidate in candidates)
        parents = defaultdict(list)
        for candidate in candidates:
            has_space = candidate.config.space or config.space.get(candidate.config.family)
            if config.trials and candidate.fold_results and has_space:
                parents[candidate.study_name].append(candidate)
        seed = (self._cv_plan.seed + self.trial_count) % 2**32
        self._tuners = {
            name: StudyTuner(group[0].config.space or config.space[name], group, fold_count, seed)
            for name, group in parents.items()
        }

    @property
    def studies(self) -> dict[str, optuna.Study]:
        """The studies, by names such as `lightgbm_L1`."""
        layer_number = self._cv_plan.layer_number
        return {f"{name}_L{layer_number}": tuner.study for name, tuner in self._tuners.items()}

    def ask(self, weights: Weights, budget_seconds: float, max_count: int) -> list[Candidate]:
        """Create one round of trials, divided among the studies in proportion to their weights.

        A study's weight is the sum over its candidates. Studies without weight get trials only if
        no study has any, and a study gets none if all folds of one trial would exceed the budget.

        Args:
            weights: Each candidate's weight in the layer's current ensemble.
            budget_seconds: Remaining tuning time, summed over all workers.
            max_count: Maximum number of trials in the round.

        Returns:
            The new trials; an empty list when the time, the trials or the spaces are used up.
        """
        tuners = self._tuners
        study_weights = {name: _CUSTOM_SPACE_WEIGHT for name in tuners if name not in FAMILIES}
        for candidate, weight in weights.items():
            if (name := candidate.study_name) in tuners:
                study_weights[name] = study_weights.get(name, 0.0) + weight
        max_fold_seconds = budget_seconds / _TRIAL_TIME_FACTOR / self._cv_plan.fold_count
        eligible = [name for name in tuners if name in (study_weights or tuners)]
        eligible = [name for name in eligible if tuners[name].fold_seconds <= max_fold_seconds]

        def get_priority(name: str) -> float:
            weight = study_weights.get(name, 0.0) + _MIN_STUDY_WEIGHT
            return weight / (1 + tuners[name].trial_count)

        trials: list[Candidate] = []
        max_count = min(max_count, self._max_trial_count - self.trial_count)
        round_seconds = budget_seconds * _ROUND_TIME_FRACTION
        while eligible and round_seconds > 0 and len(trials) < max_count:
            name = max(eligible, key=get_priority)
            if trial := tuners[name].ask(self.trial_count + 1):
                self.trial_count += 1
                trial.fold_budget_seconds = min(trial.fold_budget_seconds, max_fold_seconds)
                trials.append(trial)
                round_seconds -= tuners[name].fold_seconds * self._fold_count
            else:
                eligible.remove(name)
        return trials

    def tell(self, trial: Candidate, *, may_prune: bool) -> None:
        """Report a trial's loss on its first folds to its study.

        Args:
            trial: A candidate that `ask` returned.
            may_prune: Whether the study's pruner may stop the trial.
        """
        self._tuners[trial.study_name].tell(trial, may_prune=may_prune)


class StudyTuner:
    """One Optuna study, with TPE sampling and median pruning.

    Args:
        space: The range of each tuned hyperparameter.
        parents: Evaluated candidates of one family, which are added as completed trials.
        fold_count: Number of folds, counted from the first, on which trials are compared.
        seed: Seed of the sampler.

    Attributes:
        study: The Optuna study.
        trial_count: Number of candidates that `ask` has returned.
        fold_seconds: The expected duration of a trial's fold.
    """

    def __init__(self, space: Space, parents: list[Candidate], fold_count: int, seed: int) -> None:
        self._parents = {parent.name: parent for parent in parents}
        self._params_class = FAMILIES[parents[0].config.family].params_class
        self._space = {name: self._create_distribution(name, space[name]) for name in space}
        self._space[_PARENT_PARAM] = distributions.CategoricalDistribution(list(self._parents))
        self._fold_count = fold_count
        self._running_trials: dict[Candidate, optuna.Trial] = {}
        self._tried_configs: list[ModelConfig] = []
        self.trial_count = 0
        self.fold_seconds = statistics.median(parent.fold_seconds for parent in parents)
        self.study = _create_quiet_study(seed, len(parents))
        for parent in parents:
            self._add_completed_trial(parent)

    def ask(self, trial_number: int) -> Candidate | None:
        """Sample a configuration that has not been tried.

        Args:
            trial_number: The new trial's number in its layer.

        Returns:
            The new candidate, or None if the sampler only repeated tried configurations.
        """
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            trial = self.study.ask(self._space)
            config = self._build_config(trial.params)
            if config.least_weight:  # a trial does not inherit its parent's minimum weight
                config = config.model_copy(update={"least_weight": 0.0, "steps": None})
            if config not in self._tried_configs:
                self._tried_configs.append(config)
                self.trial_count += 1
                parent = self._parents[trial.params[_PARENT_PARAM]]
                candidate = Candidate(parent.study_name, config, parent.cv_plan)
                candidate.fold_budget_seconds = parent.fold_budget_seconds
                candidate.trial_number = trial_number
                self._running_trials[candidate] = trial
                return candidate
            self.study.tell(trial, state=TrialState.PRUNED)
        return None

    def tell(self, candidate: Candidate, *, may_prune: bool) -> None:
        """Report a candidate's loss on its first folds, and mark it as pruned if Optuna says so.

        Args:
            candidate: A candidate that `ask` returned.
            may_prune: Whether the pruner may stop it.
        """
        trial = self._running_trials.pop(candidate)
        if not candidate.fold_results:
            self.study.tell(trial, state=TrialState.FAIL)
            return
        loss = candidate.compute_initial_loss(self._fold_count)
        trial.report(loss, self._fold_count)
        if may_prune and not candidate.repeat_count and trial.should_prune():
            candidate.state = CandidateState.PRUNED
            self.study.tell(trial, state=TrialState.PRUNED)
        else:
            self.study.tell(trial, loss)

    def _create_distribution(self, name: str, bounds: ParameterRange) -> Any:
        """Convert a range; the parameter's annotation, or else the bound's type, selects int."""
        if bounds.choices or bounds.low is None or bounds.high is None:
            return distributions.CategoricalDistribution(bounds.choices)
        field = self._params_class.model_fields.get(name)
        if (field.annotation if field else type(bounds.high)) is int:
            return distributions.IntDistribution(int(bounds.low), int(bounds.high), log=bounds.log)
        return distributions.FloatDistribution(bounds.low, bounds.high, log=bounds.log)

    def _build_config(self, values: dict[str, Any]) -> ModelConfig:
        """Return the parent's configuration, with the tuned hyperparameters from `values`."""
        config = self._parents[values[_PARENT_PARAM]].config
        tuned = {name: values[name] for name in self._space if name != _PARENT_PARAM}
        return config.model_copy(update={"settings": config.settings | tuned})

    def _add_completed_trial(self, parent: Candidate) -> None:
        """Add a parent's result to the study, with its hyperparameters clipped to the space."""
        values = self._params_class(**parent.config.settings).get_tunable_values()
        values = values | {_PARENT_PARAM: parent.name}
        self._tried_configs.append(self._build_config(values))
        loss = parent.compute_initial_loss(self._fold_count)
        try:
            params = {name: _clip_value(values[name], self._space[name]) for name in self._space}
        except TypeError:  # a non-numeric default, such as gamma="scale", cannot be clipped
            return
        losses = {self._fold_count: loss}
        trial = optuna.trial.create_trial(
            params=params, distributions=self._space, value=loss, intermediate_values=losses
        )
        self.study.add_trial(trial)


def _clip_value(value: Any, distribution: Any) -> Any:
    """Return the nearest value inside the distribution, since Optuna rejects any other."""
    if isinstance(distribution, distributions.CategoricalDistribution):
        choices = distribution.choices
        return value if value in choices else min(choices, key=lambda choice: abs(choice - value))
    return min(max(value, distribution.low), distribution.high)


def _create_quiet_study(seed: int, parent_count: int) -> optuna.Study:
    """Create a study without Optuna's log line about it, and keep the user's verbosity."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=seed)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=parent_count)
        return optuna.create_study(sampler=sampler, pruner=pruner)
    finally:
        optuna.logging.set_verbosity(verbosity)
