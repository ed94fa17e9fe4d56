"""The conversion of scikit-learn's trees."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from autostack.learners.forests import extract_nodes
from autostack.models.trees import convert_nodes


@pytest.mark.parametrize("forest_class", [RandomForestRegressor, ExtraTreesRegressor])
def test_extract_nodes_matches_scikit_learn_predictions(make_fold, forest_class):
    fold = make_fold("multiclass")
    forest = forest_class(n_estimators=5, random_state=0)
    forest.fit(fold.matrix.values, fold.target.encode_targets())
    trees = [extract_nodes(estimator.tree_) for estimator in forest.estimators_]
    actual = convert_nodes(trees, forest.n_outputs_).predict_raw(fold.validation_matrix) / 5
    np.testing.assert_allclose(actual, forest.predict(fold.validation_matrix.values), atol=1e-6)
