"""The TabICL family with tiny random checkpoints, which test everything but its accuracy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tabicl
from helpers import PROBLEM_TYPES, ROOT, encode_frame, fit_tiny, make_textless_frame
from tiny_models import TABICL_MODEL, save_tabicl_checkpoints

import autostack
from autostack import Recipe
from autostack.errors import PretrainedModelError
from autostack.learners.tabicl import TabICLParams
from autostack.models.tabicl import get_checkpoint_name, load_network, select_inputs
from autostack.recipe import ModelConfig
from autostack.training.fold import FoldTask, LayerDataset, fit_fold
from autostack.training.splits import Split

CONFIG = {"family": "tabicl", "features": (), "steps": 3, "settings": {"model": TABICL_MODEL}}
SPLIT = Split(np.arange(150), np.arange(150, 200))


def make_recipe(**changes):
    portfolio = {"tabicl": CONFIG, "linear": {"family": "linear"}}
    layer = {"portfolio": portfolio, "weights": {"tabicl": 0.5, "linear": 0.5}}
    return Recipe(**{"folds": 2, "layer": {1: layer}} | changes)


def make_dataset(problem_type):
    return LayerDataset(*encode_frame(make_textless_frame(problem_type, 200)))


def fit_one_fold(dataset, split=SPLIT, config=CONFIG, **options):
    return fit_fold(dataset, FoldTask(split, 0, ModelConfig(**config), **options))


@pytest.fixture(scope="module", autouse=True)
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    save_tabicl_checkpoints(directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(directory))
        yield directory


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_staged_models_match_recorded_predictions_in_any_batch(problem_type):
    dataset = make_dataset(problem_type)
    result = fit_one_fold(dataset)
    assert [point.step_count for point in result.history] == [1, 2, 3]
    for point in result.history:
        model = result.build_model(point.step_count)
        for row_count in (50, 1, 0):
            raw = model.predict_raw(dataset.matrix[SPLIT.validation[:row_count]])
            actual = dataset.target.problem.inverse_link(raw)
            np.testing.assert_allclose(actual, point.predictions[:row_count], atol=1e-4)


@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_pass_equals_the_library_loading_the_checkpoint(problem_type, index, model_directory):
    dataset = make_dataset(problem_type)
    model, problem = fit_one_fold(dataset).staged_model[3], dataset.target.problem
    matrix, order = dataset.matrix[SPLIT.validation], model.column_orders[index]
    context = model.inputs[:, order].astype(float)
    inputs = select_inputs(matrix, model.column_indices)[:, order].astype(float)
    options = {"n_estimators": 1, "norm_methods": "power" if index == 1 else "none"}
    options["model_path"] = model_directory / TABICL_MODEL / get_checkpoint_name(problem)
    if problem.is_classification:
        class_count = max(2, problem.output_count)
        codes = (np.arange(class_count) - index) % class_count
        classifier = tabicl.TabICLClassifier(**options).fit(context, codes[model.labels])
        expected = classifier.predict_proba(inputs)[:, codes][:, -problem.output_count :]
    else:
        regressor = tabicl.TabICLRegressor(**options).fit(context, model.labels)
        expected = regressor.predict(inputs)[:, None]
    actual = problem.inverse_link(model.run_pass(matrix, index))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_context_holds_exactly_the_training_rows_with_their_labels():
    dataset = make_dataset("regression")
    model = fit_one_fold(dataset).staged_model[1]
    expected = dataset.matrix.values[SPLIT.training, 2]  # the column `noise`, which is complete
    order, expected_order = np.argsort(model.labels), np.argsort(dataset.target.values[:150])
    np.testing.assert_array_equal(model.inputs[order, 2], expected[expected_order])


def test_class_absent_from_the_context_gets_a_small_probability():
    dataset = make_dataset("multiclass")
    split = Split(np.flatnonzero(dataset.target.values[:150] != 1), SPLIT.validation)
    predictions = fit_one_fold(dataset, split).history[-1].predictions
    assert 0 < predictions[:, 1].max() < 0.01


def test_more_classes_than_the_network_has_outputs():
    frame = make_textless_frame(row_count=200).assign(y=[f"c{n % 13}" for n in range(200)])
    predictions = fit_one_fold(LayerDataset(*encode_frame(frame))).history[-1].predictions
    assert predictions.shape == (50, 13)
    np.testing.assert_allclose(predictions.sum(axis=1), 1, atol=1e-5)


def test_extreme_and_empty_columns_give_finite_predictions():
    dataset = make_dataset("regression")
    columns = np.zeros((200, 3), np.float32)
    columns[::7, 0], columns[:, 1], columns[170:, 2] = 1e30, np.nan, -1e30
    dataset = replace(dataset, matrix=dataset.matrix.append_columns(columns))
    assert np.isfinite(fit_one_fold(dataset).build_model(3).predict_raw(dataset.matrix)).all()


def test_time_budget_and_settings_limit_the_work():
    settings = {"model": TABICL_MODEL, "rows": 40, "columns": 2}
    dataset = make_dataset("binary")
    result = fit_one_fold(dataset, config=CONFIG | {"settings": settings}, budget_seconds=0)
    assert result.hit_time_limit
    (model,) = result.staged_model.values()
    assert len(model.inputs) == 40
    assert np.sum(~dataset.matrix.is_category[model.column_indices]) <= 2
    max_rows = TabICLParams().compute_max_rows
    assert max_rows(1, 100, 1) < max_rows(1, 10, 1) < max_rows(10, 10, 1)


@pytest.mark.parametrize("metric", ["rmse", "mae", "poisson"])
def test_predictor_survives_save_load_and_replay(metric, tmp_path):
    frame = make_textless_frame("regression", 120)
    predictor = fit_tiny(frame, recipe=make_recipe(), metric=metric)
    predictor.save(tmp_path / "model.autostack")
    load_network.cache_clear()
    loaded = autostack.load(tmp_path / "model.autostack")
    expected = predictor.predict(frame, model="tabicl_L1")
    assert expected.between(frame["y"].min() / 2, frame["y"].max() * 2).all()
    for other in (loaded, fit_tiny(frame, recipe=loaded.recipe)):
        pd.testing.assert_series_equal(other.predict(frame, model="tabicl_L1"), expected)


def test_pretrained_recipe_cross_validates_tabicl_in_worker_processes():
    changes = {"layer.1.portfolio.tabicl.settings.model": TABICL_MODEL, "trials": 0, "layers": 1}
    recipe = Recipe.load("pretrained", families=["tabicl", "linear"], repeats=1, **changes)
    predictor = fit_tiny(
        make_textless_frame(row_count=120), recipe=recipe, n_jobs=2, time_limit=120
    )
    leaderboard = predictor.leaderboard().set_index("model")
    assert leaderboard.loc["tabicl_L1", "fit_seconds"] > 0
    assert leaderboard.loc["tabicl_L1", "repeats"] == 1


def test_missing_changed_or_invalid_checkpoint_raises(tmp_path, monkeypatch):
    frame = make_textless_frame(row_count=120)
    fit_tiny(frame, recipe=make_recipe()).save(tmp_path / "model.autostack")
    load_network.cache_clear()
    monkeypatch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(tmp_path))
    with pytest.raises(PretrainedModelError, match=r"lacks.*tabicl-classifier"):
        fit_tiny(frame, recipe=make_recipe())
    save_tabicl_checkpoints(tmp_path, seed=1)
    with pytest.raises(PretrainedModelError, match="differ from those"):
        autostack.load(tmp_path / "model.autostack")
    next(tmp_path.rglob("*classifier*")).write_text("truncated")
    with pytest.raises(PretrainedModelError, match="not a valid TabICL checkpoint"):
        fit_tiny(frame, recipe=make_recipe())


def test_reference_file_reproduces_its_predictions(monkeypatch):
    directory = ROOT / "tests/saved/version_2/pretrained"
    monkeypatch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(directory))
    predictor = autostack.load(directory / "tabicl.autostack")
    actual = predictor.predict_proba(directory / "rows.csv", model="only_L1")
    np.testing.assert_allclose(actual, pd.read_csv(directory / "tabicl.csv"), atol=1e-4)
