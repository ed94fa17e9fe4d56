"""Loading, overriding and validating recipes."""

import re

import pytest
from sklearn.linear_model import Ridge

from autostack import InputError, Recipe

TWO_GUARANTEED_MODELS = {name: {"least_weight": 0.1} for name in ("net", "lightgbm")}


def test_load_overrides_requested_keys_and_preserves_others():
    recipe = Recipe.load("default", folds=4, repeats=2, layers=4, families=["lightgbm", "kernel"])
    assert (recipe.folds, recipe.repeats, recipe.layers) == (4, 2, 4)
    for layer_number in (1, 4):
        portfolio = recipe.get_layer_config(layer_number).portfolio
        assert {config.family for config in portfolio.values()} == {"lightgbm", "kernel"}
    assert recipe.get_layer_config(4) == recipe.get_layer_config(2)
    assert Recipe.load(recipe, **{"layer.2.trials": 1}).get_layer_config(2).trials == 1
    assert Recipe.load("fast", **{"layer.1.trials": 9}).get_layer_config(1).trials == 9
    layer_3 = Recipe.load(recipe, **{"layer.3.trials": 0}).get_layer_config(3)
    assert (layer_3.trials, layer_3.portfolio) == (0, recipe.get_layer_config(2).portfolio)
    assert Recipe.load(recipe) == recipe


def test_extends_resolves_path_relative_to_the_recipe_file(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "fast"\nfolds = 7\n', "utf-8-sig")
    (tmp_path / "custom.toml").write_text(
        'extends = "base.toml"\n[layer.1.portfolio]\n'
        "net = false\nlightgbm.settings.num_leaves = 9\n"
    )
    recipe = Recipe.load(tmp_path / "custom.toml")
    portfolio = recipe.get_layer_config(1).portfolio
    assert (recipe.folds, recipe.layers, "net" in portfolio) == (7, 1, False)
    inherited = Recipe.load().get_layer_config(1).portfolio["lightgbm"].settings
    assert portfolio["lightgbm"].settings == inherited | {"num_leaves": 9}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("fold", 5, "unknown key 'fold'. Did you mean 'folds'"),
        ("folds", 1, "folds: "),
        ("folds", "five", "folds: "),
        ("repeats", True, "repeats: "),
        ("layers", 0, "layers: "),
        ("resampling", "jackknife", "resampling: "),
        ("families", [], "families: "),
        ("families", ["lightgmb"], "families.0: 'lightgmb' is unknown. Did you mean 'lightgbm'"),
        ("layer.1.portfolio.kernal", False, "no portfolio.kernal to remove. Did you mean 'kernel'"),
        ("layer.2.portfolio", TWO_GUARANTEED_MODELS, "layer.2: only one model in a layer"),
        ("layer.1.trails", 3, "layer.1: unknown key 'trails'"),
        ("layer.1.portfolio.net.settings.widht", 8, "layer.1.portfolio.net.settings.widht: "),
        ("layer.1.portfolio.net.settings.width", -8, "layer.1.portfolio.net.settings.width: "),
        ("layer.1.portfolio.net.features", ["cross"], "portfolio.net.features.0: "),
        ("layer.1.portfolio.linear.start", "blend", "1.portfolio.linear.start: "),
        ("layer.2.portfolio.net.log_label", True, "2.portfolio.net: log_label must be"),
        ("layer.1.portfolio.extra_trees.start", "linear", "extra_trees: start must be"),
        ("layer.1.portfolio.new.steps", 3, "layer.1.portfolio.new.family: "),
        ("layer.1.space.net.depth.low", 9, "layer.1.space.net.depth: "),
        ("layer.1.space.net.height", {"low": 1, "high": 2}, "net.height: "),
        ("layer.1.space.net.learning_rate.low", 0, "low must be above 0 when log is true; got 0"),
        ("layer.1.portfolio.blend.family", "linear", "portfolio name 'blend' is reserved"),
        ("layer.1.portfolio.new.family", "estimator", "new: settings.estimator is missing"),
        ("layer.1.weights.net", 1.0, "'extra_trees' must be in portfolio and weights"),
        ("deploy", "small", "deploy: "),
    ],
)
def test_invalid_override_error_names_the_key(key, value, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Recipe.load("default", **{key: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("folds = = 3", "line 1"),
        ('extends = "custom.toml"', "extends itself"),
        ('extends = "fats"', "Did you mean 'fast'"),
        ("folds = 3", "layer: "),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "custom.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Recipe.load(tmp_path / "custom.toml")


def test_with_estimator_keeps_the_tables_of_unused_layers():
    recipe = Recipe.load(Recipe.load("fast").with_estimator(Ridge()), layers=2)
    assert recipe.get_layer_config(2) == Recipe.load("fast", layers=2).get_layer_config(2)
