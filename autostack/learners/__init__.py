"""The registry of model families, by the name that a recipe (the TOML configuration) uses.

A *family* is a training function (a *learner*) with its hyperparameter class and memory estimate;
`autostack.learners.base` defines the contract. The names that are not self-explanatory are:

- "linear": ridge, logistic or quantile regression.
- "neighbours": k-nearest neighbors (k-NN).
- "kernel": kernel ridge regression, or kernel logistic regression.
- "gaussian_process": local Gaussian processes with a learned distance.
- "net": a multi-layer perceptron (MLP).
- "tabicl": TabICL, a pretrained transformer that predicts from stored training rows.
- "estimator": a scikit-learn estimator that the user supplies.
- "external": predictions that the table already holds, from a model that was trained elsewhere.

Learners know nothing of cross-validation, files or workers. They import scikit-learn and the
boosting libraries only when they train, so that loading a recipe does not.
"""

from functools import partial

from autostack.learners import (
    external,
    forests,
    gaussian_process,
    kernel_ridge,
    knn,
    lightgbm,
    linear,
    mlp,
    sklearn_adapter,
    tabicl,
)
from autostack.learners.base import Family
from autostack.learners.optional_boosters import TreeParams, fit_catboost, fit_xgboost

_MLP_MODULE = "autostack.learners.mlp_optimizer"  # slow to import: it compiles Numba functions
_boosting_family = partial(Family, is_boosting=True, supports_monotone=True, overfits_slowly=True)
_forest_family = partial(Family, supports_init=False, module="sklearn.ensemble")
_sklearn_family = partial(Family, supports_init=False, module="sklearn.base")
_fit_extra_trees = partial(forests.fit_forest, extra_trees=True)

USER_FAMILIES = ("estimator", "external")  # the user supplies the model, so no default exists
FAMILIES: dict[str, Family] = {
    "lightgbm": _boosting_family(lightgbm.fit_lightgbm, lightgbm.LGBMParams, module="lightgbm"),
    "xgboost": _boosting_family(fit_xgboost, TreeParams, module="xgboost", is_optional=True),
    "catboost": _boosting_family(fit_catboost, TreeParams, module="catboost", is_optional=True),
    "random_forest": _forest_family(forests.fit_forest, forests.ForestParams),
    "extra_trees": _forest_family(_fit_extra_trees, forests.ForestParams),
    "linear": Family(linear.fit_linear, linear.LinearParams, module="scipy.optimize"),
    "neighbours": Family(knn.fit_knn, knn.KNNParams, supports_init=False),
    "kernel": Family(kernel_ridge.fit_kernel, kernel_ridge.KernelParams, module="scipy.optimize"),
    "gaussian_process": Family(
        gaussian_process.fit_gaussian_process,
        gaussian_process.GaussianProcessParams,
        module="scipy.optimize",
    ),
    "net": Family(mlp.fit_mlp, mlp.MLPParams, overfits_slowly=True, module=_MLP_MODULE),
    "tabicl": Family(
        tabicl.fit_tabicl,
        tabicl.TabICLParams,
        supports_init=False,
        module="tabicl",
        is_optional=True,
        is_pretrained=True,
    ),
    "estimator": _sklearn_family(sklearn_adapter.fit_estimator, sklearn_adapter.SklearnParams),
    "external": Family(
        external.fit_external, external.ExternalParams, supports_init=False, module="scipy.optimize"
    ),
}
