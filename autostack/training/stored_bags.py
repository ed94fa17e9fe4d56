"""Conversion between a candidate, which is a bag in training, and its saved record."""

from dataclasses import replace
from typing import Any

from autostack.learners.base import ValidationResult
from autostack.models.search_state import StoredBag, StoredFold
from autostack.models.sklearn_adapter import SkopsObject
from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate, CandidateState, CrossValidationPlan
from autostack.training.fold import FoldResult, SubsampleLimits


def store_candidate(candidate: Candidate, weight: float) -> StoredBag:
    """Return the record of a candidate with fold results, whose blend weight is `weight`."""
    settings = {
        name: value if isinstance(value, int | float | str | None) else SkopsObject(value)
        for name, value in candidate.config.settings.items()
    }
    return StoredBag(
        config_name=candidate.config_name,
        config=candidate.config.model_dump() | {"settings": settings},
        trial_number=candidate.trial_number,
        fold_budget_seconds=candidate.fold_budget_seconds,
        limits=candidate.limits,
        is_pruned=candidate.state is CandidateState.PRUNED,
        weight=weight,
        step_count=candidate.step_count,
        fit_seconds=candidate.fit_seconds,
        folds=tuple(_store_fold(fold, candidate.step_count) for fold in candidate.fold_results),
    )


def restore_candidate(bag: StoredBag, cv_plan: CrossValidationPlan) -> Candidate:
    """Invert `store_candidate`. Repeats that `cv_plan` no longer has are dropped."""
    settings: dict[str, Any] = {
        name: value.value if isinstance(value, SkopsObject) else value
        for name, value in bag.config["settings"].items()
    }
    return Candidate(
        bag.config_name,
        ModelConfig.model_validate(bag.config | {"settings": settings}),
        cv_plan,
        bag.fold_budget_seconds,
        trial_number=bag.trial_number,
        limits=SubsampleLimits(*bag.limits),
        state=CandidateState.PRUNED if bag.is_pruned else CandidateState.ACTIVE,
        fold_results=list(map(_restore_fold, bag.folds[: len(cv_plan.splits)])),
        step_count=bag.step_count,
        fit_seconds=bag.fit_seconds,
    )


def _store_fold(result: FoldResult, max_steps: int) -> StoredFold:
    validation = result.get_validation(max_steps)
    return StoredFold(
        model=result.build_model(max_steps),
        step_count=validation.step_count,
        predictions=validation.predictions,
        loss=validation.loss,
        elapsed_seconds=result.elapsed_seconds,
        hit_time_limit=result.hit_time_limit,
    )


def _restore_fold(fold: StoredFold) -> FoldResult:
    *init_models, learner_model = fold.model.components
    return FoldResult(
        base_model=replace(fold.model, components=tuple(init_models)),
        staged_model={fold.step_count: learner_model},
        history=[ValidationResult(fold.step_count, fold.predictions, fold.loss)],
        probe_responses={},
        elapsed_seconds=fold.elapsed_seconds,
        hit_time_limit=fold.hit_time_limit,
    )
