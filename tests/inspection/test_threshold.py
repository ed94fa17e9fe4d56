"""`Predictor.tune_threshold` agrees with a brute-force search, before and after saving."""

import copy
import pickle
import re

import numpy as np
import pytest
from helpers import ROOT, fit_tiny, get_reported_score, make_textless_frame
from sklearn.metrics import f1_score, fbeta_score, jaccard_score, make_scorer

import autostack
from autostack import InputError

COSTS = {"false_positive": 1, "false_negative": 5}
GOALS = [{"min_precision": 0.9}, {"min_recall": 0.9}, {"costs": COSTS}, {}]


def make_weighted_frame(seed):
    frame = make_textless_frame(row_count=600, seed=seed)
    return frame.assign(w=np.random.default_rng(seed).integers(1, 4, len(frame)))


TRAIN, TEST = make_weighted_frame(0), make_weighted_frame(1)


@pytest.fixture(scope="module")
def fitted():
    return fit_tiny(TRAIN, metric="f1", weight="w")


def reload(predictor):
    return pickle.loads(pickle.dumps(predictor))


def compute_objective(goal, frame, probabilities, threshold):
    """Return the quantity that `goal` maximizes, or -inf if `threshold` violates its constraint."""
    is_positive, is_predicted = frame["y"] == "yes", probabilities >= threshold
    true_positives = frame["w"] @ (is_positive & is_predicted)
    false_positives = frame["w"] @ is_predicted - true_positives
    false_negatives = frame["w"] @ is_positive - true_positives
    precision = true_positives / (true_positives + false_positives)
    recall = true_positives / (true_positives + false_negatives)
    if "min_precision" in goal:
        return recall if precision >= goal["min_precision"] else -np.inf
    if "min_recall" in goal:
        return precision if recall >= goal["min_recall"] else -np.inf
    if "costs" in goal:
        return -false_positives - 5 * false_negatives
    return 2 * true_positives / (2 * true_positives + false_positives + false_negatives)


@pytest.mark.parametrize("goal", GOALS, ids=str)
@pytest.mark.parametrize("source", ["oof", "training table", "test table", "histogram"])
def test_threshold_is_optimal(fitted, goal, source):
    predictor = reload(fitted) if source == "histogram" else copy.copy(fitted)
    frame, probabilities = TRAIN, fitted.oof_predictions()["yes"]
    if source == "test table":
        frame, probabilities = TEST, fitted.predict_proba(TEST)["yes"]
    threshold = predictor.tune_threshold(frame if "table" in source else None, **goal)
    assert threshold == predictor.threshold == predictor.recipe.threshold
    best = max(compute_objective(goal, frame, probabilities, value) for value in probabilities)
    tolerance = 0.05 if source == "histogram" else 1e-6
    actual = compute_objective(goal, frame, probabilities, threshold)
    assert actual == pytest.approx(best, rel=tolerance)


def test_tuning_after_load_gives_the_scores_of_the_oof_predictions(fitted, tmp_path):
    loaded, expected = reload(fitted), copy.copy(fitted)
    expected.threshold = loaded.tune_threshold(min_recall=0.97)
    loaded = reload(loaded)
    assert loaded.evaluate(TRAIN) == pytest.approx(expected.evaluate(TRAIN), rel=1e-5)
    assert next(iter(loaded.evaluate(TRAIN))) == "f1"
    assert get_reported_score(loaded) == pytest.approx(get_reported_score(expected))
    matrices = []
    for predictor in (loaded, expected):
        predictor.report(tmp_path / "report.html")
        html = (tmp_path / "report.html").read_text("utf-8")
        matrices.append(re.search(r'id="confusion".*?</table>', html, re.DOTALL)[0])
    assert matrices[0] == matrices[1]


def test_named_scorer_is_optimized_after_load_for_a_first_positive_class():
    predictor = fit_tiny(TRAIN.drop(columns="w"), metric="jaccard", positive_class="no")
    loaded = reload(predictor)
    is_predicted = predictor.oof_predictions()["no"] >= loaded.tune_threshold()
    expected = jaccard_score(TRAIN["y"] == "no", is_predicted)
    assert get_reported_score(loaded) == pytest.approx(expected)
    assert expected >= get_reported_score(predictor) - 1e-9


def test_recall_is_tuned_for_f2_as_in_fit():
    predictor = fit_tiny(TRAIN.drop(columns="w")[:100], metric="recall")
    probabilities, is_positive = predictor.oof_predictions()["yes"], TRAIN["y"][:100] == "yes"
    thresholds = [predictor.tune_threshold(), *probabilities]
    scores = [fbeta_score(is_positive, probabilities >= value, beta=2) for value in thresholds]
    assert scores[0] == pytest.approx(max(scores))


def test_unreachable_precision_reports_a_reachable_one(fitted):
    predictor = copy.copy(fitted)
    inverted = TEST.assign(y=TEST["y"].map({"yes": "no", "no": "yes"}))
    with pytest.raises(InputError, match=r"min_precision=0\.99\.") as error:
        predictor.tune_threshold(inverted, min_precision=0.99)
    assert predictor.threshold == fitted.threshold
    reachable = float(re.search(r"precision is ([\d.]+),", str(error.value))[1])
    predictor.tune_threshold(inverted, min_precision=reachable)
    with pytest.raises(InputError, match="No threshold"):
        predictor.tune_threshold(inverted, min_precision=reachable + 1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_precision": 90}, r"min_precision must be a number in \[0, 1\]; got 90"),
        ({"min_recall": np.nan}, "min_recall must be a number"),
        ({"min_recall": 0, "costs": COSTS}, "at most one"),
        ({"costs": (1, 5)}, "costs must be"),
        ({"costs": {"false_positive": 1}}, "costs must be"),
        ({"costs": COSTS | {"false_positive": -1}}, "costs must be"),
        ({"table": TEST.query("y == 'no'")}, "both classes"),
    ],
)
def test_invalid_arguments_raise(fitted, arguments, message):
    with pytest.raises(InputError, match=message):
        fitted.tune_threshold(**arguments)


@pytest.mark.parametrize(
    ("problem_type", "metric", "message"),
    [
        ("binary", "roc_auc", "roc_auc does not depend on the threshold: pass one of"),
        ("binary", make_scorer(f1_score, pos_label="yes"), "was not saved: pass one of"),
        ("multiclass", "accuracy", "needs a binary label"),
    ],
)
def test_unsuitable_fit_raises(problem_type, metric, message):
    loaded = reload(fit_tiny(make_textless_frame(problem_type, 100), metric=metric))
    with pytest.raises(InputError, match=message):
        loaded.tune_threshold()


def test_format_1_needs_a_table(tmp_path):
    directory = ROOT / "tests" / "saved" / "version_1"
    predictor = autostack.load(directory / "linear.autostack")
    with pytest.raises(InputError, match=r"format 1.*as `table`"):
        predictor.tune_threshold(min_recall=0.9)
    predictor.report(tmp_path / "report.html")
    table = predictor.unlabelled(directory / "rows.csv")
    table["y"] = predictor.predict(table)
    predictor.tune_threshold(table, min_recall=1)
    assert predictor.evaluate(table)["accuracy"] == 1
