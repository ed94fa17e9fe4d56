"""The training loop: prepare the data, fit each layer of the stack, and build the predictor.

A *bag* is one model configuration fitted on every cross-validation fold, and a *candidate* is a bag
in training. A *layer* is a set of bags and their *blend*, a weighted average. Each later layer
trains on the out-of-fold (OOF) predictions of the layer below. The *recipe* configures the layers;
each has a *portfolio* of model configurations. A *pinned* recipe, such as a fitted predictor's,
fixes the blend weights. A recipe that sets `deploy` ends by distilling the stack.
"""

import math
import time
from dataclasses import replace
from importlib.util import find_spec

from autostack.core import jit, threads
from autostack.data import LabeledSource, TableSource
from autostack.errors import InputError, Interrupted, TrainingError, UndefinedScoreError, logger
from autostack.inspection.evaluator import Evaluator, LabeledRows
from autostack.learners import FAMILIES, USER_FAMILIES
from autostack.models.sklearn_adapter import format_stable_repr
from autostack.models.stack import format_blend_name
from autostack.models.state import PredictorState
from autostack.predictor import Predictor
from autostack.recipe import FitKeywords, LayerConfig, Recipe, RecipeSource
from autostack.training import (
    blending,
    constraints,
    cost_model,
    distillation,
    extra_layers,
    preparation,
    splits,
    warm_start,
)
from autostack.training.bagging import Candidate, CandidateState, select_completed
from autostack.training.baseline import fit_baseline, should_use_baseline
from autostack.training.execution.checkpoint import Checkpoint
from autostack.training.execution.deadline import Deadline, defer_interrupt, get_default_time_limit
from autostack.training.execution.executor import Executor
from autostack.training.execution.memory import release_unused_memory
from autostack.training.execution.worker import TaskFailure
from autostack.training.fold import LayerDataset
from autostack.training.layer import FittedLayer, LayerFinalizer, refit_on_all_rows
from autostack.training.options import FitOptions
from autostack.training.planning import LayerPlanner, share_dataset
from autostack.training.predictor_state import build_predictor_state
from autostack.training.progress import Progress
from autostack.training.replay import (
    apply_recipe_defaults,
    apply_recipe_na_values,
    apply_recipe_threshold,
    build_replay_recipe,
)
from autostack.training.search import LayerSearch

_EARLY_FINISH_FRACTION = 0.15  # a fit that leaves more of its time limit unused logs the reason
_DISTILLATION_TIME_FRACTION = 0.4
_MAX_UNCONVERGED_WEIGHT = 0.5


class StackTrainer:
    """Runs one call of `autostack.fit`.

    Args:
        recipe: A `Recipe`, or the name or path of one; None for the default.
        executor: The worker pool that fits the folds.
        progress: Receives the messages, and holds the time at which the fit began.
    """

    _deadline: Deadline
    _run: warm_start.SearchRun

    def __init__(self, recipe: RecipeSource | None, executor: Executor, progress: Progress) -> None:
        self._recipe_source = recipe
        self._executor = executor
        self._progress = progress

    def fit(self, train: TableSource | LabeledSource, options: FitOptions) -> Predictor:
        """Train the stack.

        Args:
            train: The training table, or the path of its file.
            options: The label column, the time limit and the other options of `autostack.fit`.

        Returns:
            The fitted predictor.

        Raises:
            InputError: The table, an option or the checkpoint cannot be used.
            TrainingError: No model of the first layer could be fitted.
            UndefinedScoreError: The score is not finite; the exception carries the stack so far.
            Interrupted: The user pressed Ctrl-C; the exception carries the stack so far.
        """
        source = train if isinstance(train, LabeledSource) else LabeledSource(train)
        self._prepare(source, options)
        with defer_interrupt(self._deadline), threads.limit_blas_threads():
            self._planner = self._create_planner()
            self._run, layers = self._run.resume_checkpoint(self._checkpoint)
            while len(layers) < len(self._configs) and all(map(_allows_upper_layer, layers)):
                dataset = self._build_upper_dataset(layers[-1]) if layers else self._data.dataset
                if (layer := self._fit_layer(len(layers) + 1, dataset)) is None:
                    break
                layers.append(layer)
            known_row_layer = extra_layers.fit_known_rows(self._planner, layers)
            quantile_layers = extra_layers.fit_quantiles(self._planner, layers)
            replay = build_replay_recipe(self._recipe, self._data, layers)
            replay = replay.model_copy(update={"has_named_class": self._run.has_named_class})
            state = build_predictor_state(
                self._data, layers, known_row_layer, replay, self._progress
            )
        stack = replace(state.stack, quantile_layers=quantile_layers)
        state = replace(state, stack=stack, was_interrupted=self._deadline.was_interrupted)
        studies = {name: study for layer in layers for name, study in layer.studies.items()}
        predictor = Predictor(state, self._data.options.metric, studies)
        if state.was_interrupted:
            raise Interrupted.from_predictor(predictor)
        if not _has_score(layers[-1]):
            raise UndefinedScoreError.from_predictor(predictor)
        if self._recipe.deploy:
            try:
                state = self._distill_stack(Evaluator(state, self._data.options.metric), source)
            except KeyboardInterrupt:
                teacher = replace(state, was_interrupted=True)
                predictor = Predictor(teacher, self._data.options.metric, studies)
                raise Interrupted.from_predictor(predictor) from None
            except Exception as error:  # as for a failed model, the other results are kept
                cause = TaskFailure.from_exception(error).message
                warning = f"Distillation failed, so the predictor is the whole stack: {cause}."
                logger.debug("The traceback of the failed distillation:", exc_info=error)
                self._progress.log_warning(warning)
                state = replace(state, warnings=(*state.warnings, warning))
            predictor = Predictor(state, self._data.options.metric, studies)
        self._log_finish(layers, predictor)
        return predictor

    def check_inputs(self, source: LabeledSource, options: FitOptions) -> None:
        """Raise the `InputError` that `fit` would raise before it trains."""
        self._prepare(source, options)
        self._list_worker_modules()

    @property
    def resumed_seconds(self) -> float:
        """After `fit`, the time that earlier calls with the same checkpoint had spent."""
        return self._checkpoint.spent_seconds

    def _prepare(self, source: LabeledSource, options: FitOptions) -> None:
        """Read and encode the table, share it with the workers, and set the deadline."""
        progress = self._progress
        recipe = self._recipe = warm_start.resolve_recipe(self._recipe_source, options.warm_start)
        earlier = warm_start.get_search_state(options.warm_start) if options.warm_start else None
        # A recorded recipe also has a positive class that its fit only inferred.
        is_recorded = bool(recipe.columns or earlier)
        has_named_class = options.positive_class is not None or (
            recipe.has_named_class if is_recorded else recipe.keywords.positive_class is not None
        )
        frame = source.frame = apply_recipe_na_values(source.read(progress.log_info), recipe)
        options = apply_recipe_defaults(options, recipe.keywords, frame, progress.log_warning)
        self._total_time_limit = _resolve_time_limit(options, recipe, frame.shape)
        stack_fraction = 1 - _DISTILLATION_TIME_FRACTION if recipe.deploy else 1
        self._time_limit = stack_fraction * self._total_time_limit
        self._checkpoint = Checkpoint(options.checkpoint, self._time_limit, progress)
        # A resumed fit must subsample as many rows as its first run did.
        options = replace(options, time_limit=self._checkpoint.initial_time_limit)
        options = warm_start.apply_search_state(options, earlier) if earlier else options
        data = preparation.prepare_training_data(source, options, recipe, progress)
        data = apply_recipe_threshold(data, recipe, progress.log_warning)
        if recipe.deploy:
            distillation.check_external_columns(data.schema.prediction_columns)
        self._data = replace(data, dataset=share_dataset(data.dataset, self._executor))
        self._target = data.dataset.target
        self._configs = self._select_layer_configs()
        total_seconds = self._time_limit + (earlier.total_seconds if earlier else 0)
        self._run = warm_start.SearchRun(
            earlier=earlier,
            recipe=recipe,
            data=self._data,
            total_seconds=total_seconds,
            has_named_class=has_named_class or bool(earlier and earlier.has_named_class),
        )
        self._run.check_data()
        self._checkpoint.validate_and_resume(self._describe_inputs)
        end_time = progress.start_time + self._time_limit - self._checkpoint.spent_seconds
        self._deadline = Deadline(end_time)
        description = f"Fitting {len(data.row_indices):,} rows for {data.metric.description}"
        progress.announce_training(description, self._total_time_limit)

    def _select_layer_configs(self) -> list[LayerConfig]:
        """Return the recipe's layers, without the layers and models that the options rule out."""
        configs = [self._recipe.get_layer_config(n + 1) for n in range(self._recipe.layers)]
        if self._target.times is None:
            configs = [config.drop_time_series_models() for config in configs]
        elif self._data.dataset.validation_start:  # no training row has an OOF prediction
            configs = configs[:1]
        if self._data.monotone_constraints:
            configs = constraints.drop_non_monotone_models(configs, self._progress.log_info)
        return configs

    def _describe_inputs(self) -> dict[str, object]:
        """Return everything that the result depends on, which a checkpoint must match.

        A custom scorer cannot be hashed, so its score on seeded random predictions identifies it.
        """
        data, earlier = self._data, self._run.earlier
        recipe, estimators = self._recipe.model_copy(update={"keywords": FitKeywords()}).to_json()
        params = [format_stable_repr((item, item.get_params())) for item in estimators]
        score = data.metric.compute_score(*blending.create_random_predictions(self._target))
        layout = [(column.name, column.levels) for column in data.dataset.columns]
        return {
            "data": (data.content_hash, layout, data.dataset.matrix.external_values),
            "recipe": (recipe, params),
            "options": (data.metric.name, f"{score:.5g}", data.options.seed),
            "quantiles": data.quantiles,
            "warm_start": earlier and [bag.fit_seconds for bag in earlier.bags],
        }

    def _create_planner(self) -> LayerPlanner:
        """Choose the worker count that fits the memory, and the fold count that fits the time.

        If even OOF predictions for every row would take too long, the fit falls back to one layer
        and a single holdout split. A resumed fit keeps the fold count of its checkpoint.
        """
        self._worker_modules = self._list_worker_modules()
        data, recipe, is_timed = self._data, self._recipe, self._deadline.is_finite
        min_bytes = cost_model.estimate_worker_bytes(self._configs[0], data.dataset, is_timed)
        self._executor.reduce_worker_count(min_bytes)
        self._executor.import_modules(set(), self._deadline)  # waits until a worker has started
        seconds = self._deadline.remaining_seconds
        uses_single_holdout = False
        if recipe.folds or data.fixed_splits or not is_timed:
            fold_count = splits.get_fold_count(recipe, data.dataset.training_target)
        elif stored_count := self._checkpoint.read_last_record("folds"):
            fold_count = stored_count
        elif recipe.resampling == "kfold" and cost_model.needs_holdout(seconds, self._target):
            fold_count = splits.get_fold_count(recipe, data.dataset.training_target)
            uses_single_holdout, self._configs = True, self._configs[:1]
        else:
            worker_seconds = seconds * self._executor.worker_count
            fold_count = cost_model.choose_fold_count(data.dataset, worker_seconds)
            self._checkpoint.write_record("folds", fold_count)
        return LayerPlanner(
            data=data,
            recipe=recipe.model_copy(update={"folds": fold_count}),
            executor=self._executor,
            checkpoint=self._checkpoint,
            progress=self._progress,
            deadline=self._deadline,
            time_limit=self._time_limit,
            uses_single_holdout=uses_single_holdout,
        )

    def _list_worker_modules(self) -> set[str]:
        """Return the modules that the recipe's models need; reject models that cannot run."""
        if not self._configs[0].portfolio:
            raise InputError("Layer 1 has no estimator. Add one with Recipe.with_estimator.")
        modules = set(jit.JIT_MODULES)
        for config in (config for layer in self._configs for config in layer.portfolio.values()):
            family = FAMILIES[config.family]
            if family.is_optional and not find_spec(family.module):
                raise InputError(f"The recipe needs {family.module}: pip install {family.module}")
            params = family.params_class(**config.settings)
            modules |= {family.module, *params.get_required_modules(self._target.problem)}
        return modules

    def _build_upper_dataset(self, lower_layer: FittedLayer) -> LayerDataset:
        """Return the dataset that adds `lower_layer`'s OOF predictions to the original features."""
        release_unused_memory()
        dataset = lower_layer.build_next_dataset(self._data.dataset, self._recipe.skip_connection)
        return share_dataset(dataset, self._executor)

    def _fit_layer(self, number: int, dataset: LayerDataset) -> FittedLayer | None:
        """Search for the layer's bags, blend them, and refit them if needed.

        Returns None if the layer could not be fitted. The stack then ends at the layer below.
        """
        config, planner = self._configs[number - 1], self._planner
        is_first = number == 1
        min_seconds = cost_model.estimate_finalization_seconds(self._target)
        if not is_first and config.portfolio and self._deadline.remaining_seconds < min_seconds:
            self._abandon_layer(number)
            return None
        cv_plan = planner.create_cv_plan(number, dataset)
        if not cv_plan.repeats:
            self._abandon_layer(number, "there are too few rows to cross-validate")
            return None
        restored = self._run.restore_candidates(cv_plan) if is_first else []
        # A user's estimator may have constraints, which the baseline would not meet.
        has_builtin = any(model.family not in USER_FAMILIES for model in config.portfolio.values())
        needs_baseline = is_first and self._deadline.is_finite and has_builtin and not restored
        baseline = fit_baseline(cv_plan, self._executor, self._deadline) if needs_baseline else None

        self._executor.import_modules(self._worker_modules, self._deadline)
        time_weights = [layer_config.share for layer_config in self._configs]
        time_weights += [ratio * sum(time_weights) for ratio in planner.list_extra_time_ratios()]
        scheduler, may_tune_metric = planner.create_scheduler(cv_plan, time_weights[number - 1 :])
        search = LayerSearch(config, scheduler, self._run.budget_factor if is_first else 1.0)
        candidates = search.run(restored)
        if baseline and should_use_baseline(baseline, candidates):
            for candidate in select_completed(candidates):
                candidate.state = CandidateState.UNDERTRAINED
            candidates = [*(replace(c, fold_results=[]) for c in candidates), baseline]
        completed = select_completed(candidates)
        # An upper layer can reuse the lower blend, and a replayed one may have no models at all.
        if not (completed if is_first else candidates or not config.portfolio):
            reasons = (f"{c.name} {c.stop_reason}" for c in candidates if not c.is_active)
            self._abandon_layer(number, next(reasons, ""))
            return None

        warning = self._describe_incomplete_layer(search, completed[0]) if is_first else ""
        if warning:
            self._progress.log_warning(warning)
            cv_plan = completed[0].cv_plan
            may_tune_metric = False
        finalizer = LayerFinalizer(cv_plan, self._data.metric, config.weights, may_tune_metric)
        layer = finalizer.finalize(candidates, format_blend_name(number))
        if is_first and not warning:
            self._warn_about_unconverged_bags(layer, completed)
        if self._data.has_untrained_rows:  # such as the newest rows of a time series
            layer = refit_on_all_rows(layer, candidates, scheduler)
        layer.is_incomplete = bool(warning)
        layer.has_plateaued = search.has_plateaued
        layer.studies = search.studies
        if is_first:
            layer.row_folds = cv_plan.row_folds[: len(self._data.row_indices)]
            reusable = [] if planner.uses_single_holdout else candidates
            layer.search_state = self._run.build_state(
                scheduler.cv_plan, reusable, layer.layer.blend, planner.recipe.folds
            )
        may_store = scheduler.stop_deadline.remaining_seconds and not warning
        if may_store and self._checkpoint.write_record(f"layer_L{number}", layer):
            self._checkpoint.remove_records(scheduler.checkpoint_topic)
        return layer

    def _distill_stack(self, teacher: Evaluator, source: LabeledSource) -> PredictorState:
        """Distill in the remaining time, but in at least half of the time that was reserved."""
        self._progress.set_stage("distilling")
        data, rows = self._data, slice(len(self._data.row_indices))
        labeled = LabeledRows(
            frame=source.frame.iloc[data.row_indices],
            matrix=(data.unmasked_matrix or data.dataset.matrix)[rows],
            target=data.dataset.target[rows].to_totals(),
            is_training=True,
        )
        reserved_seconds = _DISTILLATION_TIME_FRACTION * self._total_time_limit
        seconds = reserved_seconds + self._deadline.end_time - time.monotonic()
        return distillation.distill_state(
            teacher,
            labeled,
            time_limit=max(seconds, reserved_seconds / 2),
            seed=data.options.seed,
            thread_count=min(self._executor.worker_count, threads.get_core_count()),
            free_bytes=self._executor.free_bytes,
        )

    def _describe_incomplete_layer(self, search: LayerSearch, completed: Candidate) -> str:
        """Return a warning if the first layer has no fully cross-validated bag, else ""."""
        cv_plan = completed.cv_plan
        validated_count = len(cv_plan.get_validated_rows(len(completed.fold_results)))
        total_count = int(cv_plan.dataset.is_scored.sum())
        scope = f"The score comes from {validated_count:,} of the {total_count:,} rows"
        if completed not in search.candidates:
            row_count = completed.limits.max_rows or len(cv_plan.splits[0].training)
            warning = (
                f"The stack is one small baseline LightGBM, trained on {row_count:,} rows. "
                f"{scope}, and no other row has an out-of-fold prediction."
            )
        elif self._planner.uses_single_holdout:
            warning = f"Each model was fitted once, and validated on {validated_count:,} rows."
        elif not completed.repeat_count:
            warning = (
                "No model completed all of its folds, so the out-of-fold predictions of the rows "
                f"in the remaining folds are NaN. {scope}."
            )
        else:
            return ""
        time_limited_states = (CandidateState.ACTIVE, CandidateState.UNDERTRAINED)
        if self._deadline.was_interrupted or all(
            c.state not in time_limited_states for c in search.candidates
        ):
            return warning
        return f"Time ran out; a higher time_limit would help. {warning}"

    def _warn_about_unconverged_bags(self, layer: FittedLayer, completed: list[Candidate]) -> None:
        """Warn if they have over half of the first layer's weight, which later layers build on."""
        weights = layer.layer.blend.weights_by_name
        names = [c.name for c in completed if c.is_far_from_convergence and c.name in weights]
        if (weight := sum(weights[name] for name in names)) > _MAX_UNCONVERGED_WEIGHT:
            self._progress.log_warning(
                f"Time ran out while the loss was still falling steeply for {', '.join(names)}, "
                f"with {weight:.0%} of the weight in {layer.layer.name}. A higher time_limit "
                "should improve the score."
            )

    def _abandon_layer(self, number: int, reason: str = "") -> None:
        """Log why the layer could not be fitted; for the first layer, raise instead."""
        reason = reason or "there was not enough time"
        if number == 1 and self._deadline.was_interrupted:
            raise KeyboardInterrupt
        if number == 1:
            raise TrainingError(f"No model could be fitted: {reason}.")
        if not self._deadline.was_interrupted:
            self._progress.log_info(f"The stack ends below layer {number}: {reason}.")

    def _log_finish(self, layers: list[FittedLayer], predictor: Predictor) -> None:
        """Log the result and, if much of the time limit is unused, the reason."""
        log = self._progress.log_info
        is_early = self._deadline.remaining_seconds > _EARLY_FINISH_FRACTION * self._time_limit
        if is_early and not (self._recipe.is_pinned or layers[-1].is_incomplete):
            if any(layer.has_plateaued for layer in layers):
                log("Ending early, since the validation loss has stopped improving.")
            else:
                log("Ending early, since the recipe has no more useful work that fits the time.")
        log(f"Finished in {self._progress.elapsed_seconds:.1f} s: {predictor.summary()}.")


def _has_score(layer: FittedLayer) -> bool:
    """Return whether the OOF score of the layer's blend is finite."""
    score = layer.leaderboard[-1].score
    return score is not None and math.isfinite(score)


def _allows_upper_layer(layer: FittedLayer) -> bool:
    return not layer.is_incomplete and _has_score(layer)


def _resolve_time_limit(options: FitOptions, recipe: Recipe, shape: tuple[int, int]) -> float:
    """Return the limit in seconds. A pinned recipe has none by default."""
    if isinstance(options.time_limit, float):
        return options.time_limit
    is_unlimited = options.time_limit is None or recipe.is_pinned
    return math.inf if is_unlimited else get_default_time_limit(*shape)
