"""The learner contract, checked for every installed family and the default recipe's portfolio."""

import importlib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import INSTALLED_FAMILIES, PROBLEM_TYPES, encode_frame, make_mixed_frame

from autostack import Recipe
from autostack.core import FeatureMatrix, Problem, Target
from autostack.learners import FAMILIES
from autostack.recipe import ModelConfig
from autostack.training.fold import FoldTask, LayerDataset, fit_fold
from autostack.training.splits import Split

PORTFOLIO = {name: ModelConfig(family=name) for name in INSTALLED_FAMILIES if name != "estimator"}
PORTFOLIO |= Recipe.load("default").get_layer_config(1).portfolio
FAMILIES_WITH_SMALL_STEPS = ("lightgbm", "xgboost", "catboost", "net")
# With their defaults, these families need thousands of rounds to reach early stopping.
FAST_SETTINGS = {name: {"learning_rate": 0.3, "depth": 3} for name in ("xgboost", "catboost")}
SPLIT = Split(np.arange(300), np.arange(300, 400))

for_each_config = pytest.mark.parametrize("config", PORTFOLIO.values(), ids=PORTFOLIO)


@cache
def get_dataset(problem_type):
    """Return 400 rows. Fits on the same dataset object reuse its generated features."""
    matrix, target = encode_frame(make_mixed_frame(problem_type))
    # Large arrays reach workers as read-only memory maps.
    matrix.values.flags.writeable = target.values.flags.writeable = False
    return LayerDataset(matrix, target)


def fit_config(dataset, config, split=SPLIT, seed=0, **task_options):
    return fit_fold(dataset, FoldTask(split=split, seed=seed, config=config, **task_options))


def fix_steps(config):
    step_count = 40 if config.family in FAMILIES_WITH_SMALL_STEPS else 5
    return config.model_copy(update={"steps": step_count})


@pytest.fixture(scope="module")
def duplicated_datasets():
    """Return two datasets in which rows 400 to 699 repeat rows 0 to 299 with the label plus 2.

    The repeated rows have weight 0.1 in the first dataset and 1.9 in the second.
    """
    dataset = get_dataset("regression")
    rows = np.r_[:400, :300]
    is_shifted = np.arange(700) >= 400
    datasets = []
    for weight in (0.1, 1.9):
        target = replace(
            dataset.target[rows],
            values=dataset.target.values[rows] + 2 * is_shifted,
            loss_weights=np.where(is_shifted, weight, 2 - weight).astype(np.float32),
        )
        datasets.append(LayerDataset(dataset.matrix[rows], target))
    return datasets


@pytest.fixture(scope="module")
def extreme_dataset():
    """Return a dataset with huge values in training, only NaN, and huge values in validation."""
    dataset = get_dataset("regression")
    extreme_columns = np.zeros((400, 3), np.float32)
    extreme_columns[::7, 0] = 1e30
    extreme_columns[:, 1] = np.nan
    extreme_columns[350:, 2] = -1e30
    return LayerDataset(dataset.matrix.append_columns(extreme_columns), dataset.target)


@pytest.mark.parametrize("name", FAMILIES)
def test_family_module_is_importable(name):
    family = FAMILIES[name]
    if family.is_optional:
        # Checked by the family's name, so that a misspelled module fails instead of skipping.
        pytest.importorskip(name)
    importlib.import_module(family.module)


@for_each_config
@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_learner_beats_prior_and_staged_models_match_recorded_predictions(config, problem_type):
    dataset = get_dataset(problem_type)
    overrides = {"settings": FAST_SETTINGS.get(config.family, config.settings)}
    if problem_type == "regression" and config.family in FAMILIES_WITH_SMALL_STEPS:
        overrides["steps"] = 200  # early stopping is slow here, and classification covers it
    result = fit_config(dataset, config.model_copy(update=overrides))
    matrix, target = dataset.matrix[SPLIT.validation], dataset.target[SPLIT.validation]
    prior_loss = target.compute_loss(np.tile(target.compute_prior(), (len(target), 1)))
    assert min(validation.loss for validation in result.history) < 0.9 * prior_loss
    for validation in result.history:
        raw_predictions = result.build_model(validation.step_count).predict_raw(matrix)
        predictions = target.problem.inverse_link(raw_predictions)
        np.testing.assert_allclose(predictions, validation.predictions, atol=1e-3)


@for_each_config
def test_fixed_step_count_is_exact_and_reproducible(config):
    config = fix_steps(config)
    dataset = get_dataset("binary")
    uncached_dataset = LayerDataset(dataset.matrix, dataset.target)
    first = fit_config(dataset, config).history[-1]
    second = fit_config(uncached_dataset, config).history[-1]
    assert first.step_count == config.steps
    np.testing.assert_array_equal(first.predictions, second.predictions)


@for_each_config
def test_zero_time_budget_still_gives_one_model(config):
    result = fit_config(get_dataset("multiclass"), config, budget_seconds=0)
    assert result.hit_time_limit
    assert [validation.predictions.shape for validation in result.history] == [(100, 3)]


@for_each_config
def test_class_absent_from_training_rows_gets_small_probability(config):
    dataset = get_dataset("multiclass")
    training_rows = np.flatnonzero(dataset.target.values[:300] != 1)
    split = Split(training_rows, SPLIT.validation)
    result = fit_config(dataset, fix_steps(config), split, seed=1)  # the seed identifies the split
    predictions = result.history[-1].predictions
    np.testing.assert_allclose(predictions.sum(axis=1), 1, atol=1e-5)
    assert 0 < predictions[:, 1].mean() < 0.05


@for_each_config
def test_sample_weights_shift_predictions_toward_heavier_rows(config, duplicated_datasets):
    split = Split(np.r_[:300, 400:700], SPLIT.validation)
    low_weight_mean, high_weight_mean = (
        fit_config(dataset, fix_steps(config), split).history[-1].predictions.mean()
        for dataset in duplicated_datasets
    )
    assert high_weight_mean - low_weight_mean > 0.8


@for_each_config
def test_extreme_and_empty_columns_give_finite_predictions(config, extreme_dataset):
    last_model = fit_config(extreme_dataset, fix_steps(config)).build_model(10**6)
    assert np.isfinite(last_model.predict_raw(extreme_dataset.matrix)).all()


@pytest.mark.parametrize("family", ["lightgbm", "linear", "net", "kernel"])
def test_log_label_trains_on_logarithm_and_predicts_on_original_scale(family):
    frame = make_mixed_frame("regression", 1500)[["size", "noise"]].fillna(0)
    matrix, target = encode_frame(frame.assign(y=np.exp(frame["size"] + frame["noise"] / 2)))
    split = Split(np.arange(1000), np.arange(1000, 1500))
    step_count = 300 if family in FAMILIES_WITH_SMALL_STEPS else None
    config = ModelConfig(family=family, log_label=True, steps=step_count)
    result = fit_config(LayerDataset(matrix, target), config, split)
    best = min(result.history, key=lambda validation: validation.loss)
    fold_model = result.build_model(best.step_count)
    assert fold_model.target_transform
    predictions = fold_model.predict_raw(matrix[split.validation])
    np.testing.assert_allclose(predictions, best.predictions, atol=1e-3)
    assert np.median(np.abs(best.predictions[:, 0] - target.values[split.validation])) < 0.03


@pytest.mark.parametrize("limits", [(None, -0.3), (0.3, None)], ids=["maximum", "minimum"])
@pytest.mark.parametrize("family", sorted(set(INSTALLED_FAMILIES) - {"estimator"}))
def test_median_regression_learns_if_most_labels_are_equal(family, limits):
    values = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    labels = values[:, 0].astype(float).clip(*limits)
    target = Target.from_values(Problem("regression", quantile=0.5), labels)
    dataset = LayerDataset(FeatureMatrix(values, np.zeros(3, bool)), target)
    config = ModelConfig(family=family, features=(), settings=FAST_SETTINGS.get(family, {}))
    result = fit_config(dataset, fix_steps(config))
    constant = np.tile(target.compute_prior(), (len(SPLIT.validation), 1))
    assert result.history[-1].loss < 0.9 * target[SPLIT.validation].compute_loss(constant)
