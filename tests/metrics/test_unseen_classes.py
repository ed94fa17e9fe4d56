"""Rows of classes that were not seen in training count as errors, as in scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_tiny_recipe
from sklearn import metrics

from autostack import InputError, StackClassifier


def make_frame(classes, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, 200)
    return pd.DataFrame({"x": rng.normal(labels, 0.7), "w": rng.uniform(1, 3, 200), "y": labels})


@pytest.fixture(scope="module", params=[[1, 3], [1, 3, 4]], ids=["binary", "multiclass"])
def predictor(request):
    positive_class = 1 if len(request.param) == 2 else None
    return fit_tiny(make_frame(request.param, seed=0), weight="w", positive_class=positive_class)


TEST_FRAME = make_frame([0, 1, 2, 3, 4], seed=1)


def test_evaluate_equals_scikit_learn_on_all_rows(predictor):
    labels, weights = TEST_FRAME["y"], {"sample_weight": TEST_FRAME["w"]}
    predicted = predictor.predict(TEST_FRAME)
    probabilities = predictor.predict_proba(TEST_FRAME).reindex(columns=range(5), fill_value=0)
    true_probabilities = probabilities.to_numpy()[labels.index, labels].clip(1e-15)
    expected = {
        "log_loss": np.average(-np.log(true_probabilities), weights=TEST_FRAME["w"]),
        "accuracy": metrics.accuracy_score(labels, predicted, **weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted, **weights),
        "f1_macro": metrics.f1_score(labels, predicted, average="macro", **weights),
        "mcc": metrics.matthews_corrcoef(labels, predicted, **weights),
        "quadratic_kappa": metrics.cohen_kappa_score(
            labels, predicted, weights="quadratic", **weights
        ),
    }
    if predictor.problem_type == "binary":
        ranking = (labels == 1, probabilities[1])
        expected["f1"] = metrics.f1_score(labels == 1, predicted == 1, **weights)
        expected["precision"] = metrics.precision_score(labels == 1, predicted == 1, **weights)
        expected["recall"] = metrics.recall_score(labels == 1, predicted == 1, **weights)
        expected["brier"] = metrics.brier_score_loss(*ranking, **weights)
        expected["roc_auc"] = metrics.roc_auc_score(*ranking, **weights)
        expected["average_precision"] = metrics.average_precision_score(*ranking, **weights)
    else:
        expected["brier"] = metrics.brier_score_loss(labels, probabilities, **weights)
        expected["roc_auc"] = metrics.roc_auc_score(
            labels, probabilities, multi_class="ovr", **weights
        )
    assert predictor.evaluate(TEST_FRAME) == pytest.approx(expected, rel=1e-4)


def test_scorers_count_unseen_classes(predictor):
    test = TEST_FRAME.drop(columns="w")
    labels, predicted = test["y"], predictor.predict(test)
    cases = [
        ("recall_macro", metrics.recall_score(labels, predicted, average="macro")),
        (metrics.make_scorer(metrics.accuracy_score), (labels == predicted).mean()),
        (lambda y_true, y_pred: np.mean(y_true == y_pred), (labels == predicted).mean()),
        ("map@1", (labels == predictor.predict_proba(test).idxmax(axis=1)).mean()),
    ]
    if predictor.problem_type == "binary":
        cases.append(("precision", metrics.precision_score(labels == 1, predicted == 1)))
        brier = metrics.brier_score_loss(labels == 1, predictor.predict_proba(test)[1])
        cases.append((lambda y_true, y_pred: np.mean((y_true - y_pred) ** 2), brier))
    for scorer, expected in cases:
        first_score, *_ = predictor.evaluate(test, metric=scorer).values()
        assert first_score == pytest.approx(expected)


def test_leaderboard_importance_and_report_count_unseen_classes(predictor, tmp_path):
    test = TEST_FRAME.drop(columns="w")
    accuracy = (predictor.predict(test) == test["y"]).mean()
    leaderboard = predictor.leaderboard(test, metric="accuracy").set_index("model")
    assert leaderboard.loc["blend_L1", "test_score"] == pytest.approx(accuracy)
    assert 0.1 < predictor.feature_importance(test, metric="accuracy").loc["x", "importance"] < 0.4
    predictor.report(tmp_path / "report.html", test)
    html = (tmp_path / "report.html").read_text()
    assert "On 200 test rows" in html
    assert '<th class="text">others</th>' in html


def test_kappa_is_omitted_if_an_unseen_class_has_no_rank(predictor):
    test = TEST_FRAME.assign(y=TEST_FRAME["y"].astype(str).replace("0", "other"))
    assert "quadratic_kappa" not in predictor.evaluate(test)


def test_classifier_score_counts_unseen_classes_and_its_pickle_has_no_labels():
    train = make_frame([1, 3], seed=0)
    classifier = StackClassifier(recipe=make_tiny_recipe(), time_limit=None, n_jobs=1)
    classifier = pickle.loads(pickle.dumps(classifier.fit(train[["x"]], train["y"])))
    expected = classifier.predictor_.evaluate(TEST_FRAME.rename(columns={"y": "label"}))["accuracy"]
    assert classifier.score(TEST_FRAME[["x"]], TEST_FRAME["y"]) == pytest.approx(expected)
    with pytest.raises(InputError, match="full=True"):
        classifier.predictor_.oof_predictions()
