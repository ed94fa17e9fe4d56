"""The summaries of the training data that a predictor holds."""

import pytest
from helpers import (
    fit_tiny,
    get_reported_score,
    make_mixed_frame,
    make_tiny_recipe,
)

import autostack


def test_evaluating_the_training_table_warns_and_returns_out_of_fold_scores(tmp_path, caplog):
    frame = make_mixed_frame(row_count=150)
    fitted = fit_tiny(frame, recipe=make_tiny_recipe(families=["extra_trees"], layers=2, repeats=2))
    fitted.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    shuffled_path = tmp_path / "shuffled.csv"
    frame.sample(frac=1, random_state=0).to_csv(shuffled_path, index=False)
    for predictor, table in ((fitted, frame), (loaded, shuffled_path)):
        caplog.clear()
        assert predictor.evaluate(table)["log_loss"] == pytest.approx(get_reported_score(fitted))
        assert "training table" in caplog.text
        leaderboard = predictor.leaderboard(table)
        assert leaderboard["test_score"].equals(leaderboard["score"])
    caplog.clear()
    fitted.evaluate(make_mixed_frame(row_count=150, seed=1))
    assert not caplog.text
