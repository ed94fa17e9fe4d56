"""Replay: fitting a predictor's pinned recipe, which fixes its models and their blend weights."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from helpers import (
    PROBLEM_TYPES,
    fit_tiny,
    get_leaderboard,
    make_boosting_recipe,
    make_mixed_frame,
    make_textless_frame,
    make_tiny_recipe,
    run_python,
)
from sklearn.metrics import make_scorer

import autostack
from autostack import InputError, Recipe


def reload_recipe(predictor, directory):
    predictor.save(directory / "model")
    return autostack.load(directory / "model").recipe


def get_blend_weights(predictor):
    return get_leaderboard(predictor).query("weight > 0")["weight"].to_dict()


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_replay_on_the_same_rows_gives_nearly_the_same_predictions(problem_type, tmp_path):
    frame = make_mixed_frame(problem_type, row_count=250)
    families = ["lightgbm", "linear", "extra_trees"]
    # With early stopping, a fold of the original fit can end before its bag's number of rounds.
    rounds = {"layer.1.portfolio.lightgbm_screened.steps": 30}
    recipe = make_boosting_recipe(layers=2, repeats=2, trials=2, families=families, **rounds)
    original = fit_tiny(frame, recipe=recipe)
    pinned_recipe = reload_recipe(original, tmp_path)
    replayed = autostack.fit(frame, "y", recipe=pinned_recipe, n_jobs=1, verbose=False)
    expected = original.predictions_by_model(frame)
    actual = replayed.predictions_by_model(frame)
    # In the original fit, layer 2 trains on a cross-fitted blend instead of fixed weights.
    for name, tolerance in (("blend_L1", 1e-5), ("blend_L2", 0.03)):
        error_std = (actual[name] - expected[name]).to_numpy().std()
        assert error_std < tolerance * expected[name].to_numpy().std()


def test_replay_of_a_timed_fit_does_not_search_and_does_not_depend_on_n_jobs():
    old_frame = make_mixed_frame(row_count=250)
    original = fit_tiny(old_frame, recipe="default", time_limit=4, metric="auc")
    recipe = original.recipe
    frame = make_mixed_frame(row_count=300, seed=1)
    serial = autostack.fit(frame, "y", recipe=recipe, n_jobs=1, verbose=False)
    parallel = autostack.fit(frame, "y", recipe=recipe, n_jobs=2, verbose=False)
    expected = serial.predict_proba(frame)
    pd.testing.assert_frame_equal(parallel.predict_proba(frame), expected, check_exact=True)
    assert serial.metric == "roc_auc"
    assert get_blend_weights(serial) == pytest.approx(get_blend_weights(original), abs=1e-6)
    assert get_leaderboard(serial).query("source != 'blend'")["repeats"].to_dict() == {
        f"{name}_L{layer_number}": config.repeats or recipe.repeats
        for layer_number in recipe.layer
        for name, config in recipe.get_layer_config(layer_number).portfolio.items()
    }


def test_replay_reuses_the_fit_options_unless_they_are_overridden(tmp_path):
    def make_frame(seed):
        frame = make_textless_frame(seed=seed).dropna(subset="when")
        return frame.assign(w=2.0, leak=frame["y"], batch=np.arange(len(frame)))

    options = {
        "weight": "w",
        "group": "batch",
        "timestamp": "when",
        "gap": timedelta(days=7),
        "ignore": ["leak", "noise"],
        "column_kinds": {"count": "category"},
        "metric": "f1",
        "positive_class": "no",
    }
    recipe = reload_recipe(fit_tiny(make_frame(0), **options), tmp_path)
    frame = make_frame(1)
    replayed = fit_tiny(frame.drop(columns="noise"), recipe=recipe)
    without_keywords = recipe.model_copy(update={"keywords": make_tiny_recipe().keywords})
    explicit = fit_tiny(frame, recipe=without_keywords, **options)
    pd.testing.assert_frame_equal(replayed.oof_predictions(), explicit.oof_predictions())
    assert (replayed.metric, replayed.positive_class) == ("f1", "no")
    assert {"leak": "ignored", "count": "category"}.items() <= replayed.schema.kinds.items()
    # Time-series splits never validate the earliest rows.
    assert replayed.oof_predictions().isna().any(axis=None)
    assert fit_tiny(frame, recipe=recipe, metric="auc").metric == "roc_auc"
    assert fit_tiny(frame, recipe=recipe, gap=0).recipe.keywords.gap is None
    multiclass = fit_tiny(frame, recipe=recipe, problem_type="multiclass", metric="accuracy")
    assert multiclass.threshold is None
    with pytest.raises(InputError, match="no weight column 'w'"):
        fit_tiny(frame.drop(columns="w"), recipe=recipe)


def test_replay_requires_the_custom_folds_and_scorer_that_cannot_be_saved(tmp_path):
    frame = make_textless_frame("regression")
    folds = np.arange(400) % 4
    scorer = make_scorer(lambda y_true, y_pred: -np.abs(y_true - y_pred).mean())
    original = fit_tiny(frame, metric=scorer, folds=folds)
    with pytest.raises(InputError, match="pass `folds` again"):
        fit_tiny(frame, recipe=original.recipe)
    with pytest.raises(InputError, match="pass it again as `metric`"):
        fit_tiny(frame, recipe=reload_recipe(original, tmp_path), folds=folds)
    assert fit_tiny(frame, recipe=original.recipe, folds=folds).metric == original.metric


def test_replay_supports_a_layer_that_only_reuses_the_lower_blend():
    layers = {
        1: {"portfolio": {"linear": {"family": "linear"}}, "weights": {"linear": 0.5}},
        2: {"portfolio": {}, "weights": {"blend": 1.0}},
    }
    frame = make_textless_frame("regression")
    predictor = fit_tiny(frame, recipe=Recipe(folds=2, layers=2, layer=layers))
    predictions = predictor.predictions_by_model(frame)
    np.testing.assert_allclose(predictions["blend_L2"], predictions["blend_L1"], rtol=1e-6)
    assert predictions["blend_L1"].std() == pytest.approx(predictions["linear_L1"].std() / 2)


def test_replay_with_a_time_limit_fits_every_bag():
    frame = make_textless_frame()
    original = fit_tiny(frame, recipe=make_boosting_recipe(repeats=2))
    timed = fit_tiny(frame, recipe=original.recipe, time_limit=120)
    np.testing.assert_allclose(timed.predict_proba(frame), original.predict_proba(frame), atol=1e-5)


def test_pinned_weights_are_refitted_when_a_bag_hits_the_time_limit():
    slow = {"family": "lightgbm", "steps": 20_000, "settings": {"learning_rate": 1e-4}}
    portfolio = {"linear": {"family": "linear"}, "slow": slow}
    layer = {"portfolio": portfolio, "weights": {"linear": 0.1, "slow": 0.9}}
    recipe = Recipe(folds=2, layer={1: layer})
    predictor = fit_tiny(make_textless_frame("regression", 3000), recipe=recipe, time_limit=3)
    leaderboard = get_leaderboard(predictor)
    assert "weights were refitted" in leaderboard.loc["blend_L1", "note"]
    assert leaderboard.loc["linear_L1", "weight"] > 0.5


def test_change_to_a_pinned_recipe_takes_effect_or_raises():
    frame = make_textless_frame()
    numpy_setting = {"layer.1.portfolio.linear.settings.penalty": np.float32(8)}
    recipe = fit_tiny(frame, recipe=make_tiny_recipe(**numpy_setting)).recipe
    repeated = fit_tiny(frame, recipe=Recipe.load(recipe, repeats=2))
    assert repeated.leaderboard()["repeats"].max() == 2
    for change in ({"trials": 3}, {"families": "net"}, {"layer.1.portfolio.new.family": "net"}):
        with pytest.raises(InputError, match="weights to false"):
            Recipe.load(recipe, **change)
        assert not Recipe.load(recipe, **change, **{"layer.1.weights": False}).is_pinned


def test_cli_replays_a_saved_predictor(tmp_path):
    original = fit_tiny(make_textless_frame(), metric="auc", ignore=["noise"])
    original.save(tmp_path / "old")
    make_textless_frame(seed=1).to_csv(tmp_path / "new.csv", index=False)
    command = "-m autostack fit new.csv --label y --recipe old -o new --n-jobs 1"
    process = run_python(*command.split(), cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    replayed = autostack.load(tmp_path / "new")
    assert (replayed.metric, replayed.schema.kinds["noise"]) == ("roc_auc", "ignored")
    assert replayed.recipe == original.recipe


def test_replay_warns_about_columns_that_the_original_fit_did_not_use(tmp_path, caplog):
    frame = make_textless_frame()
    recipe = reload_recipe(fit_tiny(frame.assign(size=None)), tmp_path)
    fit_tiny(frame, recipe=recipe, ignore="size")
    assert "now needs" not in caplog.text
    fit_tiny(frame.assign(extra=frame["noise"] ** 2), recipe=recipe)
    assert "did not use: ['extra', 'size']" in caplog.text


@pytest.mark.parametrize("metric", ["roc_auc", "f1"])
def test_replay_keeps_an_assigned_threshold(metric, tmp_path):
    frame = make_textless_frame(row_count=150)
    original = fit_tiny(frame, metric=metric)
    assert original.recipe.threshold is None  # a tuned threshold is tuned again
    original.threshold = 0.13
    replayed = fit_tiny(frame, recipe=reload_recipe(original, tmp_path))
    assert replayed.threshold == replayed.recipe.threshold == 0.13
    assert get_leaderboard(replayed).loc["blend_L1", "score"] == replayed.evaluate(frame)[metric]


def test_recipe_threshold_follows_the_positive_class_and_needs_a_binary_label(tmp_path, caplog):
    path = tmp_path / "recipe.toml"
    keys = ['extends = "fast"', 'families = "linear"', "folds = 2", "threshold = 0.25"]
    path.write_text("\n".join(keys))
    frame = make_textless_frame(row_count=150)
    original = fit_tiny(frame, recipe=path)
    assert original.threshold == 0.25
    assert fit_tiny(frame, recipe=original.recipe, positive_class="no").threshold == 0.75
    assert fit_tiny(make_textless_frame("regression", 60), recipe=path).recipe.threshold is None
    assert "threshold of 0.25 is not used" in caplog.text


@pytest.mark.parametrize("keyword", ["recipe", "warm_start"])
@pytest.mark.parametrize("is_file", [True, False])
def test_na_values_of_the_original_file_are_inherited(keyword, is_file, tmp_path, capsys):
    frame = make_textless_frame("regression")[["size", "noise", "y"]].round(2).fillna(-999)
    frame.loc[:4, "y"] = -999
    path = tmp_path / "train.csv"
    frame.to_csv(path, index=False)
    file = autostack.File(path, na_values=-999)
    original = fit_tiny(file)
    options = {"recipe": reload_recipe(original, tmp_path)}
    if keyword == "warm_start":
        options = {"recipe": None, "warm_start": original}
    refitted = fit_tiny(path if is_file else frame, verbose=True, **options)
    pd.testing.assert_series_equal(
        refitted.predict(frame), fit_tiny(file, **options).predict(frame)
    )
    assert refitted.recipe.na_values == ("-999",)
    assert frame["y"][0] == -999
    reason = "warm_start" if keyword == "warm_start" else "the recipe"
    assert f"regression (set by {reason})" in capsys.readouterr().err


def test_na_values_of_the_new_file_take_precedence(tmp_path):
    make_textless_frame().to_csv(tmp_path / "train.csv", index=False)
    file = autostack.File(tmp_path / "train.csv", na_values="TBD")
    predictor = fit_tiny(file, recipe=make_tiny_recipe(na_values=["-999"]))
    assert predictor.recipe.na_values == ("TBD",)


def test_replay_warns_if_an_inferred_column_type_changes(caplog):
    frame = make_textless_frame()
    recipe = fit_tiny(frame).recipe
    changed = frame.assign(shop=frame["noise"] ** 2)
    fit_tiny(frame, recipe=recipe)
    fit_tiny(changed, recipe=recipe, column_kinds={"shop": "number"})
    fit_tiny(changed, recipe=Recipe.load(recipe, columns=list(recipe.columns)))  # as in format 1
    assert "types changed" not in caplog.text
    fit_tiny(changed, recipe=recipe)
    assert "'shop' from category to number" in caplog.text
    assert "column_kinds={'shop': 'category'}" in caplog.text
