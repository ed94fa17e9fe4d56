"""Tests of `Predictor.feature_importance`."""

import numpy as np
from helpers import fit_tiny, make_mixed_frame


def test_feature_importance_equals_shuffling_dataframe_columns(loaded_predictor):
    test = make_mixed_frame(loaded_predictor.problem_type, 200, seed=1)
    importance = loaded_predictor.feature_importance(test, shuffles=3)
    rng = np.random.default_rng(0)
    permutations = [rng.permutation(200) for _ in range(3)]

    def compute_loss(frame):
        return loaded_predictor.evaluate(frame)[loaded_predictor.metric]

    baseline_loss = compute_loss(test)
    for name in test.columns.drop("y"):
        frames = [test.assign(**{name: test[name].array[rows]}) for rows in permutations]
        increases = [compute_loss(frame) - baseline_loss for frame in frames]
        expected = [np.mean(increases), np.std(increases, ddof=1)]
        np.testing.assert_allclose(importance.loc[name], expected, atol=1e-4)
    assert importance.index[0] == "size"
    assert importance.loc["constant"].tolist() == [0, 0]


def test_feature_importance_is_positive_for_auc_and_warns_on_training_table(caplog):
    frame = make_mixed_frame()
    importance = fit_tiny(frame).feature_importance(frame, metric="auc", rows=99)
    assert importance.loc["size", "importance"] > 0.1
    assert "reflect overfitting" in caplog.text
