"""Continuation of a finished fit, from a predictor (`warm_start`) or from a checkpoint.

A *run* is one call of `fit`. Each run leaves a `SearchState` with the first layer's *candidates*,
the model configurations that have fold results. The next run continues the search from them. The
*recipe* is the stack's configuration, and its *portfolio* lists the default model configurations.
"""

import math
import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import takewhile

import joblib

from autostack.data import find_column
from autostack.errors import InputError
from autostack.inspection.model_info import describe_config
from autostack.models.search_state import SearchState
from autostack.models.sklearn_adapter import SkopsObject
from autostack.models.stack import Blend
from autostack.multi_label import MultiLabelPredictor
from autostack.predictor import Predictor, load
from autostack.recipe import FitKeywords, ModelConfig, Recipe, RecipeSource
from autostack.training.bagging import Candidate, CrossValidationPlan
from autostack.training.execution.checkpoint import Checkpoint
from autostack.training.layer import FittedLayer
from autostack.training.options import FitOptions
from autostack.training.preparation import TrainingData
from autostack.training.stored_bags import restore_candidate, store_candidate

# The stored bags and splits depend on these recipe keys.
_FIXED_KEYS = ("folds", "resampling", "combine", "keep_single_rows", "group_similar_rows")
_MIN_LIMIT_RATIO = 1.05  # a label's part of a limit varies a little between equal calls
_MAX_BUDGET_FACTOR = 2.5  # so that one bag takes at most about half of a run
_MIN_RETRAINING_RATIO = 1.8  # of the new time budget to the old one
_MIN_RETRAINING_WEIGHT = 0.1


def load_predictors(source: object) -> MultiLabelPredictor | None:
    """Convert the `warm_start` option to predictors by label, or raise `InputError`."""
    source = load(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(source, Predictor):
        return MultiLabelPredictor([source])
    if source is None or isinstance(source, MultiLabelPredictor):
        return source
    expected = "a predictor, or the path of one that was saved with full=True"
    raise InputError(f"warm_start must be {expected}; got {source!r}.")


def select_predictor(predictors: MultiLabelPredictor | None, label: Hashable) -> Predictor | None:
    """Return the predictor to continue; None for a label that an interrupted fit did not reach."""
    if predictors is None:
        return None
    labels = [*predictors.labels, *predictors.unfitted_labels]
    try:
        return predictors.predictors.get(find_column(labels, label, "label"))
    except InputError:
        raise InputError(f"warm_start predicts {labels}, and not {label!r}.") from None


def get_search_state(predictor: Predictor) -> SearchState:
    """Return the state of the search that fitted `predictor`, or raise `InputError`."""
    state = predictor._state.search
    if state is None:
        hint = "Pass the predictor that fit returned, or a file saved with full=True (--full)."
        raise InputError(f"warm_start has no search results. {hint}")
    if state.version != version("autostack"):
        hint = "Retrain with recipe=predictor.recipe, or start a new fit."
        raise InputError(f"warm_start was fitted by autostack {state.version}. {hint}")
    return state


def load_search_recipe(predictor: Predictor) -> Recipe:
    """Return the recipe that was searched to fit `predictor`, or raise `InputError`."""
    return _load_recipe(get_search_state(predictor))


def resolve_recipe(source: RecipeSource | None, warm_start: Predictor | None) -> Recipe:
    """Load the recipe of a run.

    Args:
        source: The `recipe` option. None means the recipe of `warm_start`, or else "default".
        warm_start: The predictor to continue, if any.

    Returns:
        The recipe. The options of `warm_start`'s fit, such as its metric, are its default keywords.

    Raises:
        InputError: The recipe is invalid, or cannot continue `warm_start`.
    """
    if warm_start is None:
        return Recipe.load("default" if source is None else source)
    state = get_search_state(warm_start)
    earlier, replay = _load_recipe(state), warm_start.recipe
    recipe = earlier if source is None else Recipe.load(source)
    if recipe.is_pinned:
        hint = "Pass a recipe to search, such as recipe='default'."
        raise InputError(f"warm_start cannot continue a recipe that fixes all weights. {hint}")
    recipe = recipe.model_copy(update={"folds": recipe.folds or earlier.folds})
    for key in _FIXED_KEYS if state.bags else ():
        if (value := getattr(earlier, key)) not in (getattr(recipe, key), None):
            requirement = f"warm_start needs a recipe with {key} = {value!r}, as its fit had"
            raise InputError(f"{requirement}; got {getattr(recipe, key)!r}.")
    overrides = {key: value for key, value in recipe.keywords if value not in (None, (), {})}
    threshold = replay.threshold if recipe.threshold is None else recipe.threshold
    keywords = replay.keywords.model_copy(update=overrides)
    # The stored bags need the same features, even if the text model's availability has changed.
    text_keys = replay.model_dump(include={"text_embeddings", "text_model"})
    na_values = recipe.na_values or replay.na_values
    changes = {"keywords": keywords, "threshold": threshold, "na_values": na_values}
    return recipe.model_copy(update=changes | text_keys)


def apply_search_state(options: FitOptions, state: SearchState) -> FitOptions:
    """Return the options that reproduce the row subsample and the splits of an earlier run."""
    if options.seed not in (0, state.seed):
        raise InputError(f"warm_start needs the seed of its fit, {state.seed}; got {options.seed}.")
    return replace(options, seed=state.seed, time_limit=state.sampling_seconds)


@dataclass(frozen=True, kw_only=True)
class SearchRun:
    """One run's search of the first layer, in relation to the earlier runs.

    Attributes:
        earlier: The state that the previous run left; None in a first run.
        recipe: This run's recipe.
        data: This run's training data.
        total_seconds: The sum of the time limits of all runs, including this one; or infinity.
        has_named_class: Whether this run or an earlier one was given `positive_class`.
    """

    earlier: SearchState | None
    recipe: Recipe
    data: TrainingData
    total_seconds: float
    has_named_class: bool

    @property
    def budget_factor(self) -> float:
        """Multiplies a new bag's time budget, to approach that of one run of `total_seconds`."""
        if self.earlier is None or math.isinf(self.total_seconds):
            return 1.0
        return min(self.total_seconds / self._added_seconds, _MAX_BUDGET_FACTOR)

    def check_data(self) -> None:
        """Raise `InputError` if the earlier runs trained on other data."""
        data_hash = self.data.content_hash  # slow on a large table, so it precedes the search
        if self.earlier and self.earlier.data_hash != data_hash:
            raise InputError(
                "warm_start was fitted on different training data. It needs the same rows in the "
                "same order, the same columns, label and loss, and the same folds, validation and "
                "extra_train. To train on a new table, pass recipe=predictor.recipe instead."
            )

    def resume_checkpoint(self, checkpoint: Checkpoint) -> tuple[SearchRun, list[FittedLayer]]:
        """Return the run that continues from `checkpoint`, and the finished layers that it reuses.

        If the time limit has risen, the finished layers are replaced by their search state.
        """
        numbers = range(1, self.recipe.layers + 1)
        records = (checkpoint.read_last_record(f"layer_L{number}") for number in numbers)
        layers: list[FittedLayer] = list(takewhile(bool, records))
        stale_numbers = numbers[len(layers) + 1 :]  # each layer depends on the layer below
        state = layers[0].search_state if layers else None
        is_extended = state and (
            _MIN_LIMIT_RATIO * state.total_seconds < self.total_seconds < math.inf
        )
        if is_extended and checkpoint.write_record("search", state):
            layers, stale_numbers = [], numbers
        elif not layers:
            state = checkpoint.read_last_record("search")
        for number in reversed(stale_numbers):
            checkpoint.remove_records(f"*_L{number}")  # the layer, and any of its folds
        return replace(self, earlier=state or self.earlier), layers

    def restore_candidates(self, cv_plan: CrossValidationPlan) -> list[Candidate]:
        """Return the earlier runs' candidates.

        The search starts each portfolio configuration whose name none of them has. So a candidate
        that should be trained again is renamed if it is complete, and otherwise dropped.

        Raises:
            InputError: `cv_plan` does not have the earlier splits.
        """
        if not (self.earlier and self.earlier.bags):
            return []
        if self.earlier.split_hash != _hash_splits(cv_plan):
            hint = "With holdout resampling, keep the number of layers; also keep quantiles."
            raise InputError(f"warm_start was fitted on different splits. {hint}")
        earlier_portfolio = _load_recipe(self.earlier).get_layer_config(1).portfolio
        portfolio = self.recipe.get_layer_config(1).portfolio
        candidates = []
        for bag in self.earlier.bags:
            candidate = restore_candidate(bag, cv_plan)
            config = portfolio.get(candidate.recipe_name)
            earlier_config = earlier_portfolio.get(candidate.recipe_name)
            has_weight = bag.weight >= _MIN_RETRAINING_WEIGHT
            may_retrain = self._may_retrain and (has_weight or not candidate.repeat_count)
            if config is None:
                is_replaced = candidate.has_reserved_name
            elif earlier_config and _are_equal(config, earlier_config):
                is_replaced = may_retrain and _was_time_limited(candidate, config)
            else:
                is_replaced = True
            if not is_replaced:
                candidates.append(candidate)
            elif candidate.repeat_count:
                name = f"{candidate.config_name}_run{self.earlier.run_count}"
                candidates.append(replace(candidate, config_name=name))
        return candidates

    def build_state(
        self,
        cv_plan: CrossValidationPlan,
        candidates: list[Candidate],
        blend: Blend,
        fold_count: int | None,
    ) -> SearchState:
        """Return the state from which the next run continues.

        Args:
            cv_plan: The first layer's splits.
            candidates: The layer's candidates; none if it had no time to cross-validate.
            blend: Its weighted average.
            fold_count: The value of the recipe's `folds` that reproduces its splits.
        """
        earlier = self.earlier
        weights = blend.weights_by_name
        fitted = [c for c in candidates if c.fold_results and c.cv_plan is cv_plan]
        fitted = [c for c in fitted if c.config.family != "external"]  # whose values may change
        changes: dict[str, object] = {"keywords": FitKeywords(), "threshold": None}
        changes |= {"folds": fold_count} if fitted else {}
        recipe_json, estimators = self.recipe.model_copy(update=changes).to_json()
        total_seconds = self.total_seconds
        if math.isinf(total_seconds):
            total_seconds = sum(candidate.fit_seconds for candidate in candidates)
        sizing_seconds = self._sizing_seconds
        if earlier and not self._may_retrain:
            sizing_seconds = earlier.sizing_seconds
        assert isinstance(self.data.options.time_limit, float)
        return SearchState(
            version=version("autostack"),
            data_hash=self.data.content_hash,
            split_hash=_hash_splits(cv_plan),
            recipe_json=recipe_json,
            estimators=tuple(map(SkopsObject, estimators)),
            seed=self.data.options.seed,
            run_count=earlier.run_count + 1 if earlier else 1,
            sampling_seconds=self.data.options.time_limit,
            total_seconds=total_seconds,
            sizing_seconds=sizing_seconds,
            bags=tuple(store_candidate(c, weights.get(c.name, 0.0)) for c in fitted),
            has_named_class=self.has_named_class,
        )

    @property
    def _added_seconds(self) -> float:
        return max(self.total_seconds - (self.earlier.total_seconds if self.earlier else 0), 1e-3)

    @property
    def _sizing_seconds(self) -> float:
        return self.budget_factor * self._added_seconds

    @property
    def _may_retrain(self) -> bool:
        """Whether the budgets have grown enough to retrain the time-limited bags."""
        earlier_seconds = self.earlier.sizing_seconds if self.earlier else math.inf
        return self._sizing_seconds >= _MIN_RETRAINING_RATIO * earlier_seconds


def _load_recipe(state: SearchState) -> Recipe:
    return Recipe.from_json(state.recipe_json, [estimator.value for estimator in state.estimators])


def _hash_splits(cv_plan: CrossValidationPlan) -> str:
    return str(joblib.hash([split.validation for split in cv_plan.repeats[0]]))


def _are_equal(first: ModelConfig, second: ModelConfig) -> bool:
    """Compare by value, which `==` does not do for the estimators in them."""
    return describe_config(first, first.steps) == describe_config(second, second.steps)


def _was_time_limited(candidate: Candidate, config: ModelConfig) -> bool:
    """Return whether its time budget stopped it, subsampled it, or raised `config`'s rate."""
    limits = candidate.limits
    is_subsampled = limits.limited_by == "time" and bool(limits.max_rows or limits.max_columns)
    return candidate.hit_time_limit or is_subsampled or not _are_equal(candidate.config, config)
