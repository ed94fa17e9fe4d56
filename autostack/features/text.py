"""Text features: the predictions of a ridge regression on the TF-IDF vectors of the text.

The *centered targets* are the labels minus the best constant prediction (the *prior*), in one
column or, if multiclass, in a one-hot column for each of the most frequent classes.
`loss_weights` are the row weights in the training loss. To *cross-fit* is to fit one model per
inner fold, so that each training row is predicted by a model that did not see its label.
`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Sequence

import numpy as np

from autostack.core import Array, FeatureMatrix, record
from autostack.features.base import FeatureContext, GeneratedFeatures

_FOLD_COUNT = 5
_RIDGE_ALPHA = 1.5


@record("text_ridge")
class TextRidge:
    """A transformer that predicts the centered targets from TF-IDF vectors with a linear model.

    Attributes:
        weights: Shape (terms, features). The coefficients, with one feature per target column.
        bias: Shape (features,). The intercepts.
    """

    weights: Array
    bias: Array

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Compute the predictions of the linear model.

        Args:
            matrix: The rows to transform, which must have `tfidf`.

        Returns:
            Shape (rows, features), float32.
        """
        assert matrix.tfidf is not None
        return np.asarray(matrix.tfidf @ self.weights + self.bias, np.float32)

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return `ridge(text)` for each feature, since each reads all text columns."""
        return ["ridge(text)"] * len(self.bias)

    def select_columns(self, mask: Array) -> TextRidge:
        """Return a transformer that computes a subset of the features.

        Args:
            mask: Shape (features,), bool. True for the features to keep.

        Returns:
            A copy with only the selected features, in their original order.
        """
        return TextRidge(self.weights.compress(mask, axis=1), self.bias[mask])


def fit_text_ridge(context: FeatureContext) -> GeneratedFeatures | None:
    """Cross-fit a ridge regression of the centered targets on the TF-IDF vectors.

    Args:
        context: The training rows of the fold, which are split again for cross-fitting.

    Returns:
        The average of the cross-fitted models, with their out-of-fold (OOF) predictions as the
        training values. None if there is no text column, or if the rows cannot be split.
    """
    tfidf = context.matrix.tfidf
    if tfidf is None:
        return None
    from sklearn.linear_model import Ridge

    # The weight of a term in one row would be proportional to that row's residual.
    is_frequent = np.bincount(tfidf.indices, minlength=tfidf.shape[1]) >= context.min_row_count
    tfidf = tfidf.multiply(is_frequent).tocsr()
    targets = context.centered_targets
    oof_predictions = np.zeros_like(targets)
    models = []
    for holdout in context.target.iterate_holdout_masks(_FOLD_COUNT, context.seed):
        if holdout.all():
            return None
        ridge = Ridge(_RIDGE_ALPHA, solver="sparse_cg", tol=1e-2)
        ridge.fit(tfidf[~holdout], targets[~holdout], context.target.loss_weights[~holdout])
        models.append(TextRidge(np.atleast_2d(ridge.coef_).T, np.atleast_1d(ridge.intercept_)))
        oof_predictions[holdout] = models[-1].transform(context.matrix[holdout])
    weights = np.mean([model.weights for model in models], axis=0, dtype=np.float32)
    bias = np.mean([model.bias for model in models], axis=0)
    return GeneratedFeatures(TextRidge(np.ascontiguousarray(weights), bias), oof_predictions)
