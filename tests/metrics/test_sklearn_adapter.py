"""Tests of scikit-learn scorers as metrics."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe
from sklearn import metrics
from sklearn.metrics import make_scorer

import autostack
from autostack.metrics.sklearn_adapter import inspect_scorer


def compute_custom_score(*arguments):
    return 0.0


@pytest.mark.parametrize(
    ("scorer", "field", "expected"),
    [
        # `_score_func`, and the name and module of the function
        (make_scorer(metrics.f1_score), "name", "scorer:f1_score"),
        (make_scorer(metrics.f1_score), "is_classification", True),
        (make_scorer(metrics.max_error), "is_classification", False),
        ("neg_mean_absolute_error", "loss_name", "mean_absolute_error"),
        ("neg_mean_squared_log_error", "loss_name", "rmsle"),
        # `_response_method`
        (make_scorer(compute_custom_score), "is_classification", None),
        (
            make_scorer(compute_custom_score, response_method="predict_proba"),
            "is_classification",
            True,
        ),
        # `_kwargs`
        (make_scorer(metrics.mean_pinball_loss, alpha=0.8), "loss_name", "pinball:0.8"),
        (make_scorer(metrics.cohen_kappa_score), "is_ordinal", False),
        (make_scorer(metrics.cohen_kappa_score, weights="linear"), "is_ordinal", True),
    ],
)
def test_inspect_scorer_reads_private_scikit_learn_attributes(scorer, field, expected):
    """`inspect_scorer` has defaults for these attributes, so only this test detects a rename."""
    assert getattr(inspect_scorer(scorer), field) == expected


def test_inspect_scorer_assumes_nothing_about_plain_callable():
    expected = ("scorer:compute_custom_score", None, False, "", False)
    assert inspect_scorer(compute_custom_score) == expected


@pytest.mark.parametrize(
    ("problem_type", "scorer", "reference_function"),
    [
        (
            "binary",
            make_scorer(metrics.fbeta_score, beta=2, pos_label="no"),
            partial(metrics.fbeta_score, beta=2, pos_label="no"),
        ),
        (
            "binary",
            make_scorer(metrics.roc_auc_score, response_method="predict_proba"),
            metrics.roc_auc_score,
        ),
        ("multiclass", "f1_weighted", partial(metrics.f1_score, average="weighted")),
        ("regression", make_scorer(metrics.max_error, greater_is_better=False), metrics.max_error),
    ],
)
def test_scorer_matches_scikit_learn_and_is_saved_only_by_name(
    problem_type, scorer, reference_function, tmp_path
):
    weights = np.arange(200) % 3 + 1
    train, test = (make_mixed_frame(problem_type, 200, seed).assign(w=weights) for seed in (0, 1))
    weight = None if problem_type == "regression" else "w"  # max_error takes no sample_weight
    predictor = fit_tiny(train, metric=scorer, weight=weight, recipe=make_tiny_recipe(layers=2))
    predicted = predictor.predict(test)
    if reference_function is metrics.roc_auc_score:
        predicted = predictor.predict_proba(test)["yes"]
    options = {"sample_weight": weights} if weight else {}
    expected = reference_function(test["y"], predicted, **options)
    assert abs(predictor.evaluate(test)[predictor.metric]) == pytest.approx(expected, rel=1e-5)
    predictor.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    assert (predictor.metric in loaded.evaluate(test)) == isinstance(scorer, str)
    assert loaded.evaluate(test, metric=scorer) == predictor.evaluate(test)


@pytest.mark.parametrize(
    ("scorer", "label_values", "expected"),
    [
        ("neg_mean_squared_log_error", [0, 1, 5, 20, 100], "regression"),
        (make_scorer(metrics.mean_absolute_error), [0, 1, 5], "regression"),
        ("f1_weighted", range(30), "multiclass"),
    ],
)
def test_scorer_determines_problem_type(scorer, label_values, expected):
    labels = np.resize(label_values, 300)
    frame = pd.DataFrame({"x": labels + np.linspace(0, 0.5, 300), "y": labels})
    assert fit_tiny(frame, metric=scorer).problem_type == expected


def test_scorer_that_needs_every_class_tolerates_class_with_one_row():
    frame = make_mixed_frame("multiclass")
    frame.loc[0, "y"] = "rare"
    assert fit_tiny(frame, metric="roc_auc_ovo").evaluate(frame)["roc_auc_ovo"] > 0.6


@pytest.mark.parametrize("wrap", [make_scorer, partial])
@pytest.mark.parametrize("passes_labels", [False, True])
@pytest.mark.parametrize("levels", [["low", "mid", "high"], [3, 1, 2]])
def test_weighted_kappa_ranks_classes_in_categorical_order(levels, wrap, passes_labels):
    renamed = dict(zip(["low", "mid", "top"], levels, strict=True))
    frames = [make_mixed_frame("multiclass", seed=seed)[["size", "y"]] for seed in (0, 1)]
    dtype = pd.CategoricalDtype(levels, ordered=True)
    train, test = (frame.assign(y=frame["y"].map(renamed).astype(dtype)) for frame in frames)
    options = {"labels": levels} if passes_labels else {}
    predictor = fit_tiny(train, metric=wrap(metrics.cohen_kappa_score, weights="linear", **options))
    predicted = predictor.predict(test)
    expected = metrics.cohen_kappa_score(test["y"], predicted, weights="linear", labels=levels)
    assert predictor.evaluate(test)[predictor.metric] == pytest.approx(expected)
