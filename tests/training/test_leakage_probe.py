"""Stacking leakage: upper layers must not recover the labels from out-of-fold predictions."""

import numpy as np
import pytest
from helpers import fit_tiny, make_boosting_recipe, make_mixed_frame


@pytest.mark.parametrize(
    ("seed", "families"),
    # Stacked linear models leak most easily: the upper one can subtract the lower one's prediction.
    list(enumerate([["linear"], ["linear"], ["lightgbm", "linear"], ["linear", "extra_trees"]])),
)
def test_shuffled_labels_score_at_chance_through_repeats_and_three_layers(seed, families):
    rng = np.random.default_rng(seed)
    frame = make_mixed_frame(row_count=3000, seed=seed)
    frame["shop"] = [f"shop {code}" for code in rng.integers(500, size=3000)]
    frame["y"] = rng.permutation(frame["y"])
    train, test = frame[:1500], frame[1500:]
    recipe = make_boosting_recipe(layers=3, repeats=3, trials=1, families=families)
    predictor = fit_tiny(train, recipe=recipe, metric="roc_auc", seed=seed)
    leaderboard = predictor.leaderboard(test).dropna(subset="score")
    assert set(leaderboard["layer"]) == {1, 2, 3}
    assert set(leaderboard.query("source == 'portfolio' and layer == 1")["repeats"]) == {3}
    # The bounds are four standard errors of 0.015.
    assert leaderboard[["score", "test_score"]].stack().between(0.44, 0.56).all()
