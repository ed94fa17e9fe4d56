"""A rare value that explains many of the positives survives every row sample."""

import numpy as np
import pytest
from helpers import make_binary_target

from autostack.core import FeatureMatrix
from autostack.features.base import FeatureContext
from autostack.features.dense_encoding import fit_dense_encoder
from autostack.features.selection import sample_informative_rows, select_correlated_columns
from autostack.recipe import ModelConfig
from autostack.training.fold import FoldTask, LayerDataset, fit_fold
from autostack.training.splits import Split

ROW_COUNT = 60_000
FLAG_COLUMN = 5


def make_rare_flag(seed, usual_values=(0,), rare_value=1):
    """Return six columns, of which the last has a value in 25 rows that are all positive."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(ROW_COUNT, 6)).astype(np.float32)
    values[:, FLAG_COLUMN] = rng.choice(usual_values, ROW_COUNT)
    flagged = rng.choice(ROW_COUNT, 25, replace=False)
    values[flagged, FLAG_COLUMN] = rare_value
    labels = rng.random(ROW_COUNT) < 0.0004
    labels[flagged] = True
    return FeatureMatrix(values, np.zeros(6, bool)), make_binary_target(labels), flagged


@pytest.mark.parametrize(
    ("usual_values", "rare_value"), [((0,), 1), ((0, 1, 3, 4), 2), ((1, 2), np.nan)], ids=str
)
@pytest.mark.parametrize("seed", range(2))
def test_lightgbm_splits_on_a_rare_value(seed, usual_values, rare_value):
    matrix, target, flagged = make_rare_flag(seed, usual_values, rare_value)
    config = ModelConfig(
        family="lightgbm", steps=10, settings={"max_bin": 15, "learning_rate": 0.1}
    )
    task = FoldTask(Split(np.arange(ROW_COUNT), np.arange(10)), seed, config)
    raw = fit_fold(LayerDataset(matrix, target), task).build_model(10).predict_raw(matrix)[:, 0]
    assert np.median(raw[flagged]) > np.quantile(raw, 0.998)


@pytest.mark.parametrize("seed", range(4))
def test_screening_selection_and_dense_encoding_find_a_rare_flag(seed):
    matrix, target, _ = make_rare_flag(seed)
    context = FeatureContext(matrix, target, seed)
    assert context.select_top_columns(np.ones(6, bool), 1) == [FLAG_COLUMN]
    assert select_correlated_columns(matrix, target, 1).tolist() == [FLAG_COLUMN]
    assert FLAG_COLUMN in fit_dense_encoder(matrix, target).column_indices


def test_informative_sample_keeps_the_rare_class_and_its_weighted_frequency():
    _, target, _ = make_rare_flag(seed=0)
    rows, weights = sample_informative_rows(target, 2_000, seed=0)
    assert len(np.unique(rows)) == 2_000
    assert target.values[rows].sum() == target.values.sum()
    assert np.average(target.values[rows], weights=weights) == pytest.approx(
        target.values.mean(), rel=0.1
    )
