"""Tests of plain `(y_true, y_pred)` functions as metrics."""

import logging
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, get_reported_score, make_tiny_recipe
from scipy.stats import spearmanr
from sklearn import metrics

import autostack
from autostack import InputError, StackClassifier, StackRegressor
from autostack.data import infer_label
from autostack.metrics import DecisionRule, resolve_metric
from autostack.metrics.function_adapter import is_plain_function

LABELS = {
    "binary": [0, 1],
    "boolean": [False, True],
    "text": ["no", "yes"],
    "multiclass": [1, 2, 5],
    "regression": np.arange(1, 200) / 4,
}


def make_frame(kind, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, 300))
    values = np.array(LABELS[kind])
    return pd.DataFrame({"x": x, "y": values[pd.qcut(x + noise, len(values), labels=False)]})


def resolve(function, values, positive_class=None):
    """Return the metric for a label with these values, and the encoded labels."""
    column = pd.Series(np.resize(values, 600), name="y")
    label, _ = infer_label(column, None, positive_class, None)
    _, target = label.encode(column)
    return resolve_metric(function, label, target), target


def compute_cost(y_true, y_pred, sample_weight=None):
    costs = 5 * ((y_true == 1) & (y_pred == 0)) + ((y_true == 0) & (y_pred == 1))
    return np.average(costs, weights=sample_weight)


def compute_brier(y_true, y_pred):
    return np.mean((y_true - y_pred) ** 2)


@pytest.mark.parametrize("kind", ["binary", "boolean", "text"])
@pytest.mark.parametrize(
    ("function", "better", "takes_classes"),
    [
        (lambda y, p: np.mean(y == p), "higher", True),
        (lambda y, p: np.sum(y != p), "lower", True),
        (compute_cost, "lower", True),
        (lambda y, p: np.mean(50 * y * (1 - p) + (1 - y) * p), "lower", True),
        (lambda y, p: 2 * np.sum(y * p) / (np.sum(y) + np.sum(p)), "higher", True),
        (lambda y, p: 10 * np.sum((y == 1) & (p == 1)) - np.sum(p), "higher", True),
        (lambda y, p: metrics.confusion_matrix(y, p)[1, 0], "lower", True),
        (partial(metrics.fbeta_score, beta=2), "higher", True),
        (metrics.hamming_loss, "lower", True),
        (metrics.adjusted_rand_score, "higher", True),
        (compute_brier, "lower", False),
        (lambda y, p: -compute_brier(y, p), "higher", False),
        (lambda y, p: -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), "lower", False),
        (lambda y, p: 2 * metrics.roc_auc_score(y, p) - 1, "higher", False),
        (lambda y, p: np.mean(y == (p > 0.3)), "higher", False),
        (lambda y, p: y[np.argsort(-p)[: len(y) // 10]].mean(), "higher", False),
        (lambda y, y_proba: np.mean(np.abs(y - y_proba)), "lower", False),
        (metrics.d2_log_loss_score, "higher", False),
        (partial(metrics.roc_auc_score, max_fpr=0.1), "higher", False),
    ],
)
def test_binary_direction_input_and_score(function, better, takes_classes, kind):
    metric, target = resolve(function, LABELS[kind])
    assert (metric.better, bool(metric.decision_type)) == (better, takes_classes)
    probabilities = np.random.default_rng(0).beta(1 + target.values, 2)
    expected = function(
        target.values, 1 * (probabilities >= 0.5) if takes_classes else probabilities
    )
    assert metric.compute_score(target, probabilities[:, None]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "function", "better", "takes_classes"),
    [
        ("multiclass", lambda y, p: np.mean(y == p), "higher", True),
        ("multiclass", lambda y, p: np.mean(np.abs(y - p)), "lower", True),
        ("multiclass", partial(metrics.f1_score, average="weighted"), "higher", True),
        ("multiclass", lambda y, p: -np.log(p[np.arange(len(y)), y]).mean(), "lower", False),
        ("multiclass", metrics.top_k_accuracy_score, "higher", False),
        ("multiclass", metrics.average_precision_score, "higher", False),
        ("regression", metrics.median_absolute_error, "lower", False),
        ("regression", metrics.max_error, "lower", False),
        ("regression", metrics.explained_variance_score, "higher", False),
        ("regression", lambda y, p: spearmanr(y, p).statistic, "higher", False),
        ("regression", lambda y, p: np.mean(np.abs(p / y - 1) < 0.1), "higher", False),
        ("regression", lambda y, p: np.maximum(y - p, 0).mean(), "lower", False),
    ],
)
def test_multiclass_and_regression_direction_and_input(kind, function, better, takes_classes):
    metric, _ = resolve(function, LABELS[kind])
    assert (metric.better, bool(metric.decision_type)) == (better, takes_classes)


@pytest.mark.parametrize(
    ("values", "positive_class", "function", "expected"),
    [
        ([0, 1], 0, compute_brier, (0.2**2 + 0.4**2) / 2),
        ([1, 2], 1, compute_brier, (0.2**2 + 0.4**2) / 2),
        (["a", "b"], "a", lambda y, p: compute_brier(y == "a", p), (0.2**2 + 0.4**2) / 2),
        (["a", "b"], "a", partial(metrics.brier_score_loss, pos_label="b"), 0.1),
        # At the threshold 0.3, every row is predicted to be of the positive class.
        ([0, 1], 0, compute_cost, 2.5),
        ([0, 1], 0, lambda y, p: np.mean(5 * y * (1 - p) + (1 - y) * p), 2.5),
        ([0, 1], 0, partial(metrics.fbeta_score, beta=1), 2 / 3),
        (["a", "b"], "a", lambda y, p: np.mean((y == "b") & (p == "a")), 0.5),
    ],
)
def test_positive_class_that_sorts_first(values, positive_class, function, expected):
    metric, target = resolve(function, values, positive_class)
    probabilities = np.where(target.values, 0.8, 0.4)[:, None]
    assert metric.compute_score(target, probabilities, DecisionRule(0.3)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("regression", lambda y, p: np.mean(p - y)),
        ("regression", lambda y, p: 1.0),
        ("regression", lambda y, p: y - p),
        ("binary", lambda y, p: np.mean(p)),
        ("binary", lambda y, p: np.mean(y == p) + compute_brier(y, p) / 2),
        ("binary", metrics.hinge_loss),
        ("multiclass", metrics.f1_score),
    ],
)
def test_ambiguous_function_raises_error_that_names_make_scorer(kind, function):
    with pytest.raises(InputError, match="make_scorer"):
        resolve(function, LABELS[kind])


@pytest.mark.parametrize(
    ("kind", "function", "expected"),
    [
        ("text", metrics.f1_score, "f1"),
        ("binary", metrics.log_loss, "log_loss"),
        ("binary", metrics.brier_score_loss, "brier"),
        ("binary", partial(metrics.f1_score, pos_label=0), "scorer:f1_score"),
        ("multiclass", partial(metrics.f1_score, average="macro"), "f1_macro"),
        ("multiclass", partial(metrics.cohen_kappa_score, weights="quadratic"), "quadratic_kappa"),
        ("multiclass", metrics.cohen_kappa_score, "scorer:cohen_kappa_score"),
        ("regression", metrics.mean_absolute_error, "mae"),
        ("regression", partial(metrics.mean_pinball_loss, alpha=0.9), "pinball:0.9"),
    ],
)
def test_scikit_learn_function_becomes_the_equal_builtin_metric(kind, function, expected):
    assert resolve(function, LABELS[kind])[0].name == expected


def test_is_plain_function_distinguishes_scorers():
    scorers = [lambda model, X, y: 0, lambda model, X, y=None: 0, lambda *_: 0, "f1"]
    assert not any(map(is_plain_function, [*scorers, metrics.get_scorer("f1")]))
    assert all(map(is_plain_function, [lambda a, b, sample_weight: 0, lambda a, b, k=3: 0]))


def test_direction_is_logged_and_survives_save_load_and_replay(tmp_path, caplog):
    train, test = make_frame("binary"), make_frame("binary", seed=1)
    with caplog.at_level(logging.INFO, "autostack"):
        predictor = fit_tiny(train, metric=compute_cost, verbose=True)
    assert "scorer:compute_cost (lower is better; it scores classes)" in caplog.text
    assert predictor.threshold < 0.35
    expected = compute_cost(test["y"], predictor.predict(test))
    assert predictor.evaluate(test)[predictor.metric] == pytest.approx(expected)
    assert predictor.feature_importance(test).loc["x", "importance"] > 0
    scorer = metrics.make_scorer(compute_cost, greater_is_better=False)
    replayed, reference = (
        fit_tiny(train, recipe=predictor.recipe, metric=m) for m in (None, scorer)
    )
    assert replayed.threshold == reference.threshold
    assert get_reported_score(replayed) == -get_reported_score(reference)
    predictor.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    assert loaded.leaderboard()["score"].is_monotonic_increasing
    assert loaded.evaluate(test, metric=compute_cost) == predictor.evaluate(test)
    loaded.report(tmp_path / "report.html", test)
    assert "lower is better" in (tmp_path / "report.html").read_text()


def test_lambda_works_with_workers_checkpoint_replay_and_one_test_row(tmp_path):
    frame = make_frame("regression")
    options = {"metric": lambda y, p: np.abs(y - p).mean(), "checkpoint": tmp_path / "checkpoint"}
    predictor = fit_tiny(frame, **options)
    replayed = fit_tiny(frame, recipe=predictor.recipe, n_jobs=2)
    for other in (fit_tiny(frame, **options), replayed):
        assert get_reported_score(other) == pytest.approx(get_reported_score(predictor), rel=0.01)
    scores = predictor.evaluate(frame[:1])
    assert scores["scorer:<lambda>"] == pytest.approx(scores["mae"])


def test_sample_weights_are_passed_or_rejected():
    train, test = (make_frame("binary", seed).eval("w = 1 + abs(x)") for seed in (0, 1))
    predictor = fit_tiny(train, metric=compute_cost, weight="w")
    expected = compute_cost(test["y"], predictor.predict(test), test["w"])
    assert predictor.evaluate(test)[predictor.metric] == pytest.approx(expected)
    with pytest.raises(InputError, match="no sample_weight parameter"):
        fit_tiny(train, metric=compute_brier, weight="w")
    metric, _ = resolve(lambda y, p, sample_weight: sample_weight @ (y == p), LABELS["binary"])
    assert metric.better == "higher"


def test_integer_regression_labels_are_passed_without_rounding_error():
    metric, target = resolve(lambda y, p: np.mean(y == p.round()), np.arange(197) * 7)
    assert metric.compute_score(target, target.encode_targets()) == 1


@pytest.mark.parametrize(
    ("estimator_type", "kind"), [(StackClassifier, "text"), (StackRegressor, "regression")]
)
def test_estimators_accept_a_function(estimator_type, kind):
    frame = make_frame(kind)
    options = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1}
    estimator = estimator_type(metric=compute_brier, **options).fit(frame[["x"]], frame["y"])
    scores = estimator.predictor_.evaluate(frame[:99].rename(columns={"y": "label"}))
    assert scores["scorer:compute_brier"] == pytest.approx(scores.get("brier") or scores["mse"])


def test_compete_submits_classes_or_probabilities_as_the_function_requires(tmp_path):
    frame = make_frame("binary").rename_axis("id")
    frame[:200].to_csv(tmp_path / "train.csv")
    frame[200:][["x"]].to_csv(tmp_path / "test.csv")
    frame[200:][["y"]].assign(y=0).to_csv(tmp_path / "sample_submission.csv")
    options = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1, "verbose": False}
    assert autostack.compete(tmp_path, compute_cost, **options).table["y"].nunique() == 2
    assert autostack.compete(tmp_path, compute_brier, **options).table["y"].nunique() > 50
