import pytest
from helpers import PROBLEM_TYPES, fit_tiny, make_mixed_frame, make_tiny_recipe

import autostack


@pytest.fixture(scope="session")
def two_layer_recipe():
    """A linear model, and LightGBM with generated features, below a second layer."""
    removed = {"layer.1.portfolio.lightgbm_arithmetic": False, "layer.1.portfolio.lightgbm": False}
    return make_tiny_recipe(layers=2, folds=2, families=["lightgbm", "linear"], **removed)


@pytest.fixture(scope="session", params=PROBLEM_TYPES)
def loaded_predictor(request, two_layer_recipe, tmp_path_factory):
    """A saved and reloaded predictor, whose training table had the unused column `constant`."""
    path = tmp_path_factory.mktemp("inspection") / "model"
    fit_tiny(make_mixed_frame(request.param).assign(constant=1), recipe=two_layer_recipe).save(path)
    return autostack.load(path)
