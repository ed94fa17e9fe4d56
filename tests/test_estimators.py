"""Tests of the scikit-learn estimators `StackClassifier` and `StackRegressor`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import fit_tiny, get_reported_score, make_mixed_frame, make_tiny_recipe
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import fbeta_score, log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from autostack import InputError, StackClassifier, StackRegressor

FAST_PARAMS = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1}
FRAME = make_mixed_frame()
X, Y = FRAME.drop(columns="y"), FRAME["y"]


@parametrize_with_checks([StackClassifier(**FAST_PARAMS), StackRegressor(**FAST_PARAMS)])
def test_estimators_pass_scikit_learn_checks(estimator, check):
    check(estimator)


def test_classifier_matches_fit_with_weights_groups_and_conflicting_column_names():
    features = X.rename(columns={"size": "label", "noise": "weight"})
    weights = np.arange(400) % 3
    groups = np.arange(400) // 4
    classifier = StackClassifier(**FAST_PARAMS)
    classifier.fit(features, Y, sample_weight=weights, groups=groups)
    table = features.assign(y=Y, w=weights, g=groups)
    predictor = fit_tiny(table, weight="w", group="g", positive_class="yes")
    expected = predictor.predict_proba(features)
    np.testing.assert_allclose(classifier.predict_proba(features), expected, atol=1e-6)
    assert classifier.predict(features).tolist() == predictor.predict(features).tolist()


def test_classifier_works_in_cross_validated_pipeline():
    scaler = make_column_transformer((StandardScaler(), ["size", "count"]))
    pipeline = make_pipeline(scaler, StackClassifier(**FAST_PARAMS))
    assert cross_val_score(pipeline, X, Y, cv=2, scoring="roc_auc").min() > 0.8


def test_regressor_works_in_parallel_grid_search():
    labels = make_mixed_frame("regression")["y"]
    recipes = [make_tiny_recipe(**{"keywords.ignore": ["size"]}), make_tiny_recipe()]
    search = GridSearchCV(StackRegressor(**FAST_PARAMS), {"recipe": recipes}, cv=2, n_jobs=2)
    assert search.fit(X, labels).best_index_ == 1
    assert search.score(X, labels) > 0.8


def test_classifier_receives_sample_weight_through_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StackClassifier(**FAST_PARAMS).set_fit_request(sample_weight=True))
        pipeline.fit(X, Y, sample_weight=np.where(Y == "yes", 1000, 1))
    assert (pipeline.predict(X) == "yes").mean() > 0.7


def test_scorer_receives_sample_weight_with_and_without_metadata_routing():
    scorer = make_scorer(fbeta_score, beta=2, pos_label="yes")
    weights = 1 + np.arange(400) % 3
    classifier = StackClassifier(metric=scorer, **FAST_PARAMS)
    expected = get_reported_score(classifier.fit(X, Y, sample_weight=weights).predictor_)
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(classifier.set_fit_request(sample_weight=True)).fit(
            X, Y, sample_weight=weights
        )
    assert get_reported_score(classifier.predictor_) == expected > 0.8


def test_numpy_integer_random_state_equals_python_integer():
    features = X[["size", "noise"]]
    first, second = (
        StackClassifier(random_state=seed, **FAST_PARAMS).fit(features, Y).predict_proba(features)
        for seed in (3, np.int64(3))
    )
    np.testing.assert_array_equal(first, second)


def test_classifier_passes_original_classes_to_scorer_and_predictor():
    scorer = make_scorer(fbeta_score, beta=5, pos_label="yes")
    classifier = StackClassifier(metric=scorer, **FAST_PARAMS).fit(X, Y)
    assert classifier.predictor_.threshold == fit_tiny(FRAME, metric=scorer).threshold < 0.4
    assert list(classifier.predictor_.predict_set(X)) == ["no", "yes"]


@pytest.mark.parametrize(
    "classes",
    [["Yes", "no", "yes"], ["", "b", "a"], ["10", "9", "1"], ["1", "inf", "2"], [2.0, -1.0, 7.0]],
)
def test_classifier_preserves_classes_that_fit_would_merge_or_reorder(classes):
    features = X[["size", "noise"]]
    labels = np.array(classes)[np.digitize(X["size"].fillna(0), [-0.5, 0.5])]
    classifier = StackClassifier(**FAST_PARAMS).fit(features, labels)
    predicted = classifier.predict(features)
    assert (predicted == labels).mean() > 0.85
    most_probable = classifier.classes_[classifier.predict_proba(features).argmax(axis=1)]
    assert (most_probable == predicted).all()


def test_regressor_predicts_timedeltas():
    features = np.arange(60.0).reshape(-1, 1) / 2
    labels = pd.to_timedelta(features[:, 0], "h").to_numpy()
    regressor = StackRegressor(recipe=make_tiny_recipe(), time_limit=None).fit(features, labels)
    assert np.abs(regressor.predict(features) - labels).max() < np.timedelta64(1, "h")


def test_classifier_with_two_dimensional_y_matches_separate_fits():
    features = X[["size", "noise", "count"]]
    labels = pd.DataFrame({"answer": Y.mask(X.index % 7 == 0), "size": X["count"] % 3})
    classifier = pickle.loads(pickle.dumps(StackClassifier(**FAST_PARAMS).fit(features, labels)))
    assert classifier.predictor_.labels == ["answer", "size_"]
    for index, (_, column) in enumerate(labels.items()):
        expected = StackClassifier(**FAST_PARAMS).fit(features[column.notna()], column.dropna())
        assert classifier.classes_[index].tolist() == expected.classes_.tolist()
        assert classifier.predict(features)[:, index].tolist() == list(expected.predict(features))
        probabilities = classifier.predict_proba(features)[index]
        np.testing.assert_allclose(probabilities, expected.predict_proba(features), atol=1e-6)


def test_regressor_with_two_dimensional_y_matches_separate_fits():
    features = X[["noise", "count"]].to_numpy()
    labels = np.column_stack([X["size"], 2 * X["noise"]])  # `size` has missing values
    weights = 1 + np.arange(400) % 3
    regressor = StackRegressor(**FAST_PARAMS).fit(features, labels, sample_weight=weights)
    for column, predictions in zip(labels.T, regressor.predict(features).T, strict=True):
        rows = ~np.isnan(column)
        expected = StackRegressor(**FAST_PARAMS)
        expected.fit(features[rows], column[rows], sample_weight=weights[rows])
        np.testing.assert_allclose(predictions, expected.predict(features), atol=1e-6)


def test_regressor_passes_constraints_exposure_and_quantiles():
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 2, (300, 2))
    y = rng.poisson(5 * X[:, 0] * X[:, 1])
    constrained = StackRegressor(exposure=0, monotone_constraints={1: -1}, **FAST_PARAMS)
    low, doubled, high = clone(constrained).fit(X, y).predict([[1, 0.5], [2, 0.5], [1, 2]])
    assert doubled == pytest.approx(2 * low)
    assert high <= low
    quantiles = StackRegressor(quantiles=[0.8], **FAST_PARAMS).fit(X, y).predict_quantiles(X)
    assert np.mean(y <= quantiles[:, 0]) == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("classes", [["no", "yes"], ["Yes", "yes"]])
def test_classifier_scores_the_validation_rows(classes):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(300, 2)), rng.uniform(1, 3, 300)
    y = np.array(classes)[(X[:, 0] > rng.normal(size=300)).astype(int)]
    model = StackClassifier(**FAST_PARAMS)
    validation = {"X_val": X[200:], "y_val": y[200:], "sample_weight_val": weights[200:]}
    model.fit(X[:200], y[:200], sample_weight=weights[:200], **validation)
    expected = log_loss(y[200:], model.predict_proba(X[200:]), sample_weight=weights[200:])
    assert get_reported_score(model.predictor_) == pytest.approx(expected, rel=0.05)
    assert "validation table" in model.predictor_.summary()


def test_failed_fit_leaves_the_estimator_unchanged():
    classifier = StackClassifier(metric="unknown", **FAST_PARAMS)
    with pytest.raises(InputError):
        classifier.fit(X, Y)
    with pytest.raises(NotFittedError):
        classifier.predict(X)
    expected = classifier.set_params(metric=None).fit(X, Y).predict(X)
    with pytest.raises(InputError):
        classifier.set_params(metric="unknown").fit(X[["size"]], Y == "yes")
    assert classifier.predict(X).tolist() == expected.tolist()


@pytest.mark.parametrize("levels", [["low", "mid", "high"], [3, 1, 2], ["yes", "no", "Yes"]])
@pytest.mark.parametrize("label_count", [1, 2])
def test_classifier_keeps_the_order_of_a_categorical_label(levels, label_count):
    features = X[["size", "noise"]].fillna(0)
    ranks = np.digitize(features.sum(axis=1) + X["count"], [1.5, 3.5])
    labels = pd.Series(pd.Categorical.from_codes(ranks, levels, ordered=True))
    y = labels if label_count == 1 else pd.DataFrame({"a": labels, "b": labels.mask(X.index < 9)})
    classifier = StackClassifier(metric="quadratic_kappa", **FAST_PARAMS).fit(features, y)
    predicted = classifier.predict(features).reshape(len(X), -1)[:, 0]
    expected = fit_tiny(features.assign(y=ranks), metric="quadratic_kappa").predict(features)
    assert (predicted == np.array(levels)[expected]).mean() > 0.9
    predictor = classifier.predictor_ if label_count == 1 else classifier.predictor_["a"]
    assert get_reported_score(predictor) > 0.4


def test_regressor_predicts_datetimes_with_time_zone():
    features = np.arange(60.0).reshape(-1, 1)
    labels = pd.Series(pd.date_range("2024-01-01", periods=60, tz="Asia/Tokyo"))
    predicted = StackRegressor(**FAST_PARAMS).fit(features, labels).predict(features)
    assert (pd.Series(predicted) - labels).abs().max() < pd.Timedelta(hours=6)


def test_validation_labels_are_matched_by_name():
    features = X[["size", "noise"]].fillna(0)
    y = pd.DataFrame({"up": features["size"], "down": -features["size"]})
    regressor = StackRegressor(**FAST_PARAMS)
    regressor.fit(features[:300], y[:300], X_val=features[300:], y_val=y[["down", "up"]][300:])
    assert regressor.score(features, y) > 0.99
    with pytest.raises(InputError, match="y_val has 1 columns, but y has 2"):
        regressor.fit(features, y, X_val=features, y_val=y["up"])
