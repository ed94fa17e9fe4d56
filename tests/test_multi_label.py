"""`MultiLabelPredictor`. The reference is the `Predictor` of each label."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, fit_tiny, make_multi_label_frame
from pandas.testing import assert_frame_equal

import autostack
from autostack import InputError

FRAME = make_multi_label_frame()
TEST = make_multi_label_frame(seed=1).set_axis(np.arange(300) // 2)  # a duplicated index
LABELS = ["y", "amount", "level"]


@pytest.fixture(scope="module")
def predictor():
    return fit_tiny(FRAME, LABELS)


def test_methods_join_the_results_of_each_label(predictor):
    probabilities = predictor.predict_proba(TEST)
    assert probabilities.columns.unique(0).tolist() == ["y", "level"]
    assert_frame_equal(probabilities["level"], predictor["level"].predict_proba(TEST))
    assert predictor.predict(TEST).index.equals(TEST.index)
    assert predictor.evaluate(TEST) == {label: predictor[label].evaluate(TEST) for label in LABELS}
    oof = predictor.oof_predictions()
    pd.testing.assert_series_equal(oof["amount"], predictor["amount"].oof_predictions())
    assert_frame_equal(oof["y"], predictor["y"].oof_predictions())
    leaderboard = predictor.leaderboard(TEST).set_index("label").loc["amount"]
    assert_frame_equal(leaderboard.reset_index(drop=True), predictor["amount"].leaderboard(TEST))
    importance = predictor.feature_importance(TEST, shuffles=2)
    expected = predictor["y"].feature_importance(TEST, shuffles=2).rename_axis("column")
    assert_frame_equal(importance.loc["y"], expected)
    assert_frame_equal(predictor.explain(TEST[:3])["amount"], predictor["amount"].explain(TEST[:3]))
    assert_frame_equal(predictor.unlabelled(TEST), TEST[TEST[LABELS].isna().any(axis=1)])


def test_errors_name_the_label_to_select(predictor):
    with pytest.raises(InputError, match="Did you mean 'amount'"):
        predictor["amuont"]
    with pytest.raises(AttributeError, match=re.escape("predictor['y'].threshold")):
        _ = predictor.threshold
    with pytest.raises(AttributeError):
        predictor.threshold = 0.3
    with pytest.raises(InputError, match="need classification"):
        autostack.MultiLabelPredictor([predictor["amount"]]).predict_proba(TEST)


def test_save_and_pickle_preserve_predictions_and_threshold(predictor, tmp_path):
    changed = copy.deepcopy(predictor)
    changed["y"].threshold = 0.9
    assert predictor["y"].threshold == 0.5
    changed.save(tmp_path / "small")
    changed.save(tmp_path / "full", full=True)
    small, full = (autostack.load(tmp_path / name) for name in ("small", "full"))
    for restored in (small, full, pickle.loads(pickle.dumps(changed))):
        assert_frame_equal(restored.predict(TEST), changed.predict(TEST))
        assert restored.recipe == changed.recipe
    assert_frame_equal(full.oof_predictions(), predictor.oof_predictions())
    with pytest.raises(InputError, match="full=True"):
        small.oof_predictions()


def test_report_has_the_sections_of_every_label_with_unique_ids(predictor, tmp_path):
    predictor.report(tmp_path / "all.html", TEST)
    page = (tmp_path / "all.html").read_text("utf-8")
    ids = re.findall(r' id="([^"]*)"', page)
    assert len(set(ids)) == len(ids)
    assert page.count("<body>") == 1
    for label in LABELS:
        predictor[label].report(tmp_path / "one.html", TEST)
        body = (tmp_path / "one.html").read_text("utf-8").partition("<body>")[2]
        assert all(line in page for line in body.splitlines() if "<section" not in line)


def test_report_escapes_label_names(tmp_path):
    frame = FRAME[["size", "y"]].rename(columns={"y": "</body><b>"})
    fit_tiny(frame, ["</body><b>"]).report(tmp_path / "report.html")
    assert "<b>" not in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("directory", sorted(ROOT.glob("tests/saved/version_*/multi_label")))
def test_reference_file_reproduces_its_predictions(directory):
    predictor = autostack.load(directory / "predictor.autostack")
    predictions = predictor.predict(directory.parent / "rows.csv")
    assert_frame_equal(predictions, pd.read_csv(directory / "predictions.csv"), rtol=1e-4)
