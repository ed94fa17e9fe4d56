"""The public columns, order and notes of the leaderboard."""

import numpy as np
import pandas as pd

from autostack.models.leaderboard import LeaderboardRow, build_leaderboard

BAG = {"layer": 1, "source": "portfolio", "family": "linear", "repeats": 1, "fit_seconds": 2.0}
BLEND = {"layer": 2, "source": "blend", "family": "blend", "repeats": 0, "fit_seconds": 0.0}
ROWS = [
    LeaderboardRow(model="stopped_L1", score=None, note="stopped", **BAG),
    LeaderboardRow(model="unused_L1", score=0.4, **BAG),
    LeaderboardRow(model="best_L1", score=0.3, **BAG),
    LeaderboardRow(model="blend_L2", score=0.3, note="remark", **BLEND),
]


def test_build_leaderboard_returns_the_public_columns_best_first():
    expected = pd.DataFrame(
        {
            "model": ["blend_L2", "best_L1", "unused_L1", "stopped_L1"],
            "layer": [2, 1, 1, 1],
            "source": ["blend", "portfolio", "portfolio", "portfolio"],
            "family": ["blend", "linear", "linear", "linear"],
            "repeats": [0, 1, 1, 1],
            "score": [0.3, 0.3, 0.4, np.nan],
            "test_score": [0.5, 0.6, np.nan, np.nan],
            "weight": [0.0, 1.0, 0.0, 0.0],
            "fit_seconds": [0.0, 2.0, 2.0, 2.0],
            "note": [
                "final model; remark",
                "",
                "not saved, because the final model does not use it",
                "stopped",
            ],
        }
    )
    test_scores = {"blend_L2": 0.5, "best_L1": 0.6}
    actual = build_leaderboard(
        ROWS, lower_is_better=True, weights={"best_L1": 1.0}, test_scores=test_scores
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_build_leaderboard_omits_test_score_without_a_test_table():
    actual = build_leaderboard(ROWS, lower_is_better=False, weights={}, test_scores=None)
    assert "test_score" not in actual
    assert actual["model"].tolist() == ["unused_L1", "blend_L2", "best_L1", "stopped_L1"]
    assert actual["note"].tolist() == ["", "final model; remark", "", "stopped"]
