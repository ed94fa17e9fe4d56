"""Missing values in columns that were complete in training."""

import numpy as np
import pandas as pd
import pytest
from helpers import INSTALLED_FAMILIES, fit_tiny

from autostack import Recipe

STEPS = {"lightgbm": 40, "xgboost": 40, "catboost": 40, "net": 150}


def make_risk_frame(row_count=800):
    """Return rows whose risk is 0.9 for a low score, the commonest branch or a rare plan."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"score": rng.normal(700, 60, row_count)})
    frame["branch"] = rng.choice(list("abcdefghijkl"), row_count, p=[0.12] + [0.08] * 11)
    frame["plan"] = np.where(rng.random(row_count) < 0.06, "rare", "usual")
    is_risky = (frame["score"] < 620) | (frame["branch"] == "a") | (frame["plan"] == "rare")
    return frame.assign(y=rng.random(row_count) < np.where(is_risky, 0.9, 0.03))


def fit_family(frame, family):
    config = {"family": family, "steps": STEPS.get(family, 5)}
    return fit_tiny(frame, recipe=Recipe(folds=2, layer={1: {"portfolio": {"only": config}}}))


@pytest.mark.parametrize("family", [name for name in INSTALLED_FAMILIES if name != "estimator"])
def test_missing_value_in_a_nearly_complete_column_acts_as_a_typical_value(family):
    frame = make_risk_frame()
    frame.loc[frame["score"].idxmin(), "score"] = np.nan
    predictor = fit_family(frame, family)
    safe_rows = frame.query("score > 650 and branch != 'a' and plan == 'usual'")
    for name in ("score", "branch", "plan"):
        assert predictor.predict_proba(safe_rows.assign(**{name: None}))[True].mean() < 0.2
    assert predictor.predict_proba(safe_rows.assign(score=500))[True].mean() > 0.4


def test_missing_values_that_training_had_keep_their_learned_meaning():
    frame = make_risk_frame()
    frame.loc[frame["score"] < 620, "score"] = np.nan
    predictor = fit_family(frame, "lightgbm")
    assert predictor.predict_proba(frame.assign(score=np.nan))[True].mean() > 0.7


def test_missing_text_does_not_act_as_the_shortest_text():
    rng = np.random.default_rng(0)
    word_counts = rng.integers(3, 30, 400)
    notes = [" ".join(rng.choice(["box", "late", "fine", "very"], count)) for count in word_counts]
    predictor = fit_family(pd.DataFrame({"note": notes, "y": word_counts < 7}), "lightgbm")
    assert predictor.schema.kinds["note"] == "text"
    missing, short = predictor.predict_proba({"note": [None, "box late fine"]})[True]
    assert missing < 0.2 < 0.7 < short
