"""Bags, the fold models of one model config, and their out-of-fold (OOF) predictions."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import INSTALLED_FAMILIES, encode_frame, fit_bag, make_mixed_frame, make_splits
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, RobustScaler

from autostack.core import FeatureMatrix, Problem, Target
from autostack.features import FEATURE_GENERATORS
from autostack.learners import FAMILIES, lightgbm
from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate, CandidateState
from autostack.training.fold import LayerDataset, SubsampleLimits

SOFT_CLIP = FunctionTransformer(lambda scaled: scaled / np.sqrt(1 + scaled**2 / 9))


class ReferenceLightGBM(RegressorMixin, BaseEstimator):
    """LightGBM's scikit-learn regressor, with 30 rounds of autostack's default parameters."""

    def fit(self, X, y):
        params = lightgbm.LGBMParams(feature_fraction=1.0)
        self.model_ = LGBMRegressor(
            n_estimators=30,
            num_leaves=params.num_leaves,
            learning_rate=params.learning_rate,
            min_child_samples=params.min_data_in_leaf,
            reg_lambda=params.lambda_l2,
            verbose=-1,
        ).fit(X, y)
        return self

    def predict(self, X):
        return self.model_.booster_.predict(X)


def make_numeric_dataset():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 4)).astype(np.float32)
    labels = values[:, 0] * values[:, 1] + values[:, 2] + rng.normal(0, 0.3, len(values))
    target = Target.from_values(Problem("regression"), labels)
    return LayerDataset(FeatureMatrix(values, np.zeros(4, bool)), target)


@pytest.fixture(scope="module", params=["kfold", "bootstrap", "holdout"])
def resampling(request):
    return request.param


@pytest.fixture(scope="module")
def perturbation(resampling):
    """Splits, a validation row, and two datasets that differ only in the label of that row.

    All families share the datasets, so that their generated features come from the cache.
    """
    matrix, target = encode_frame(make_mixed_frame("regression", row_count=150))
    repeats = make_splits(target, resampling=resampling, folds=2, repeats=2)
    row_index = repeats[0][0].validation[0]
    perturbed = replace(target, values=target.values + 50 * (np.arange(len(target)) == row_index))
    return repeats, row_index, [LayerDataset(matrix, target), LayerDataset(matrix, perturbed)]


@pytest.mark.parametrize(
    ("config", "reference"),
    [
        (
            ModelConfig(family="lightgbm", steps=30, settings={"feature_fraction": 1.0}),
            ReferenceLightGBM(),
        ),
        (
            ModelConfig(family="linear", steps=1, settings={"bins": 0, "penalty": 5.0}),
            make_pipeline(RobustScaler(), SOFT_CLIP, Ridge(5.0)),
        ),
    ],
    ids=["lightgbm", "ridge"],
)
def test_oof_predictions_equal_cross_val_predict_averaged_over_repeats(config, reference):
    dataset = make_numeric_dataset()
    X, y = dataset.matrix.values, dataset.target.values
    repeats = make_splits(dataset.target, folds=5, repeats=2)
    expected = [cross_val_predict(reference, X, y, cv=splits) for splits in repeats]
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    for repeat_count in (1, 2):
        actual = fit_bag(dataset, config, repeats[:repeat_count]).compute_oof_raw()[:, 0]
        np.testing.assert_allclose(actual, np.mean(expected[:repeat_count], axis=0), atol=1e-4)


@pytest.mark.parametrize("family", INSTALLED_FAMILIES)
def test_oof_prediction_of_a_row_does_not_depend_on_its_label(family, resampling, perturbation):
    repeats, row_index, datasets = perturbation
    start = "linear" if FAMILIES[family].supports_init else "scratch"
    fields = {"settings": {"estimator": Ridge()}} if family == "estimator" else {"steps": 4}
    config = ModelConfig(family=family, features=tuple(FEATURE_GENERATORS), start=start, **fields)
    before, after = (fit_bag(dataset, config, repeats).compute_oof_raw() for dataset in datasets)
    assert before[row_index] == after[row_index]
    if resampling != "holdout":  # no holdout model trains on the perturbed row
        assert np.nanmax(np.abs(before - after)) > 1e-3


def test_voting_bag_predicts_the_vote_fractions_of_its_fold_models():
    matrix, target = encode_frame(make_mixed_frame("multiclass"))
    problem = target.problem
    repeats = make_splits(target, resampling="bootstrap", folds=5)
    config = ModelConfig(family="linear")
    bag = fit_bag(LayerDataset(matrix, target), config, repeats, uses_voting=True).build_bag()
    fold_raws = np.stack([model.predict_raw(matrix) for model in bag.fold_models])
    vote_fractions = np.eye(3)[fold_raws.argmax(axis=2)].mean(axis=0)
    np.testing.assert_allclose(bag.predict(matrix, problem), vote_fractions, atol=0.02)
    averaged = replace(bag, uses_voting=False).predict(matrix, problem)
    np.testing.assert_allclose(averaged, problem.inverse_link(fold_raws.mean(axis=0)), atol=1e-6)


def test_candidate_names_and_note_follow_from_its_fields_and_state():
    def get_names(candidate):
        return candidate.name, candidate.recipe_name, candidate.source, candidate.study_name

    dataset = make_numeric_dataset()
    config = ModelConfig(family="linear")
    completed = fit_bag(dataset, config, make_splits(dataset.target))
    ridge = Candidate("ridge", config, replace(completed.cv_plan, layer_number=2))
    assert get_names(ridge) == ("ridge_L2", "ridge", "portfolio", "linear")
    trial = replace(ridge, config_name="linear", trial_number=3)
    assert get_names(trial) == ("linear_trial3_L2", "linear_trial3", "tuned", "linear")
    with_space = ModelConfig(family="linear", space={"bins": {"choices": [0, 4]}})
    assert replace(ridge, config=with_space).study_name == "ridge"
    assert replace(ridge, config=with_space, config_name="linear").study_name == "linear_entry"

    assert completed.note == ""
    partial = replace(completed, fold_results=completed.fold_results[:1])
    assert partial.note == "stopped after 1 of 3 folds"
    assert replace(partial, state=CandidateState.PRUNED).note == "pruned after 1 of 3 folds"
    failed = replace(ridge, state=CandidateState.FAILED, failure="ValueError")
    assert failed.note == "failed: ValueError"
    no_memory = SubsampleLimits(max_rows=0, limited_by="memory")
    skipped = replace(ridge, state=CandidateState.SKIPPED, limits=no_memory)
    assert skipped.note == "skipped: not enough memory"
    subsampled = replace(completed, limits=SubsampleLimits(max_rows=1000))
    assert subsampled.note == "each fold subsampled to 1,000 rows to save time"
