"""`Predictor.evaluate` with `by`, against scikit-learn's metrics on each segment."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame, make_textless_frame
from sklearn.metrics import log_loss, root_mean_squared_error

from autostack import InputError


def test_segment_scores_match_sklearn(loaded_predictor):
    test = make_mixed_frame(loaded_predictor.problem_type, 200, seed=1)
    test["region"] = np.random.default_rng(0).choice(["west", "east", None], len(test))
    scores = loaded_predictor.evaluate(test, by="region")
    pd.testing.assert_index_equal(scores.index, pd.Index(["east", "west", np.nan], name="region"))
    assert scores.columns.tolist() == ["row_count", *loaded_predictor.evaluate(test)]
    for (_, rows), (_, row) in zip(
        test.groupby("region", dropna=False), scores.iterrows(), strict=True
    ):
        if loaded_predictor.problem_type == "regression":
            expected = root_mean_squared_error(rows["y"], loaded_predictor.predict(rows))
        else:
            expected = log_loss(rows["y"], loaded_predictor.predict_proba(rows))
        assert row.iloc[:2].tolist() == pytest.approx([len(rows), expected], rel=1e-4)


def test_segments_of_a_file_are_typed_and_exclude_unlabeled_rows(loaded_predictor, tmp_path):
    test = make_mixed_frame(loaded_predictor.problem_type, 60, seed=1)
    test["Store Number"] = ["10", "9", "", "NA"] * 15
    test.loc[0, "y"] = None
    test.to_csv(tmp_path / "test.csv", index=False)
    counts = loaded_predictor.evaluate(tmp_path / "test.csv", by="store_number")["row_count"]
    assert counts.index[:2].tolist() == [9, 10]
    assert counts.tolist() == [15, 14, 30]
    with pytest.raises(InputError, match=r"no `by` column 'shops'.*Did you mean 'shop'"):
        loaded_predictor.evaluate(test, by="shops")


@pytest.mark.parametrize("loaded_predictor", ["binary"], indirect=True)
def test_undefined_segment_score_is_nan(loaded_predictor):
    scores = loaded_predictor.evaluate(make_mixed_frame(row_count=50, seed=1), by="y")
    assert scores["roc_auc"].isna().all()
    assert scores["accuracy"].notna().all()


def test_training_table_gets_oof_segment_scores_in_any_row_order():
    train = make_textless_frame("regression", 200)
    train.loc[3, "y"] = np.nan
    predictor = fit_tiny(train)
    squared_errors = (predictor.oof_predictions() - train["y"]) ** 2
    shuffled = train.sample(frac=1, random_state=0)
    for table in (train, shuffled, train.set_axis([0] * len(train))):
        scores = predictor.evaluate(table, by="count")
        np.testing.assert_allclose(scores["mse"], squared_errors.groupby(train["count"]).mean())
    with pytest.raises(InputError, match="original index or row order"):
        predictor.evaluate(shuffled.reset_index(drop=True), by="count")
