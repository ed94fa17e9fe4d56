"""Continuing a finished fit from its predictor, its saved file or its checkpoint."""

import signal

import numpy as np
import pandas as pd
import pytest
from faulty import Faulty, read_fit_log
from helpers import (
    PROBLEM_TYPES,
    fit_tiny,
    get_leaderboard,
    make_boosting_recipe,
    make_mixed_frame,
    make_multi_label_frame,
    make_textless_frame,
    make_time_series_frame,
    make_tiny_recipe,
)
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import autostack
from autostack import InputError, Recipe
from autostack.cli.commands import app
from autostack.training import cost_model, tuning
from autostack.training.execution.deadline import Deadline

FRAME = make_textless_frame()
PENALTY_SPACE = {"layer.1.space.linear.penalty": {"low": 1.0, "high": 100.0}}


def continue_fit(predictor, frame=FRAME, label="y", **options):
    return fit_tiny(frame, label, **{"recipe": None, "warm_start": predictor} | options)


def assert_keeps_bags(continued, earlier):
    """Equal `fit_seconds` show that a bag was restored and not trained again."""
    bags = get_leaderboard(earlier).query("layer == 1 and source != 'blend'")
    columns = ["score", "fit_seconds", "repeats"]
    pd.testing.assert_frame_equal(
        get_leaderboard(continued).loc[bags.index, columns], bags[columns]
    )


@pytest.fixture(scope="module")
def predictor():
    return fit_tiny(FRAME, seed=3)


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_continuation_without_new_work_reproduces_the_predictor(problem_type, tmp_path):
    frame = make_mixed_frame(problem_type)
    first = fit_tiny(frame, recipe=make_boosting_recipe(layers=2, repeats=2, members=2))
    first.save(tmp_path / "model", full=True)
    continued = continue_fit(tmp_path / "model", frame)
    assert_keeps_bags(continued, first)
    pd.testing.assert_frame_equal(
        continued.predictions_by_model(frame), first.predictions_by_model(frame)
    )


def test_continuation_equals_one_fit_of_the_larger_recipe():
    recipe = make_boosting_recipe(repeats=2, layers=2)
    continued = continue_fit(fit_tiny(FRAME), recipe=recipe)
    expected = fit_tiny(FRAME, recipe=recipe).predict_proba(FRAME)
    pd.testing.assert_frame_equal(continued.predict_proba(FRAME), expected, atol=1e-4)


def test_each_run_adds_trials_to_the_studies(monkeypatch):
    monkeypatch.setattr(tuning, "_MIN_FIRST_LAYER_TRIALS", 3)
    recipe = make_tiny_recipe(**PENALTY_SPACE, **{"layer.1.trials": "auto"})
    first = fit_tiny(FRAME, recipe=recipe)
    continued = continue_fit(first)
    assert_keeps_bags(continued, first)
    assert (continued.leaderboard()["source"] == "tuned").sum() == 6
    penalties = [
        {trial.params["penalty"] for trial in item.studies["linear_L1"].trials}
        for item in (first, continued)
    ]
    assert penalties[0] < penalties[1]


def test_continuation_inherits_the_options_and_the_folds():
    frame = FRAME.assign(w=FRAME["count"] + 1, site=np.arange(len(FRAME)) % 30)
    options = {"metric": "f1", "weight": "w", "group": "site", "ignore": ["noise"], "seed": 5}
    first = fit_tiny(frame, recipe=make_tiny_recipe(folds=None), time_limit=30, **options)
    first.threshold = 0.3
    continued = continue_fit(first, frame, time_limit=3600)
    assert (continued.metric, continued.threshold) == ("f1", 0.3)
    assert continued.recipe.keywords == first.recipe.keywords
    pd.testing.assert_series_equal(continued.get_folds(), first.get_folds())


def test_timed_continuation_keeps_the_folds_of_an_untimed_fit():
    first = fit_tiny(FRAME, recipe=make_tiny_recipe(folds=None))
    assert_keeps_bags(continue_fit(first, time_limit=600), first)


def test_time_series_continuation_is_refitted_on_all_rows():
    frame = make_time_series_frame(600)
    first = fit_tiny(frame, timestamp="when", gap="3D")
    continued = continue_fit(first, frame)
    pd.testing.assert_series_equal(continued.predict(frame), first.predict(frame))


def test_saved_estimator_is_not_fitted_again(tmp_path):
    recipe = make_tiny_recipe().with_estimator(Faulty(log=str(tmp_path / "log")))
    fit_tiny(FRAME, recipe=recipe).save(tmp_path / "model", full=True)
    continue_fit(autostack.load(tmp_path / "model", trusted=[Faulty]), time_limit=600)
    assert len(read_fit_log(tmp_path / "log")) == 3


def test_changed_config_is_trained_beside_the_earlier_bag():
    def make_recipe(penalty):
        return make_tiny_recipe().with_estimator(LogisticRegression(alpha=penalty), name="logit")

    first = fit_tiny(FRAME, recipe=make_recipe(0.01))
    continued = continue_fit(first, recipe=make_recipe(1.0))
    assert continued.get_model_info("logit_L1")["hyperparameters"]["alpha"] == 1.0
    assert continued.get_model_info("logit_run1_L1")["hyperparameters"]["alpha"] == 0.01
    assert_keeps_bags(continue_fit(continued, recipe=make_recipe(1.0)), continued)


@pytest.mark.parametrize(("time_limit", "is_retrained"), [(100, False), (6000, True)])
def test_time_limited_bag_is_retrained_with_a_larger_budget(time_limit, is_retrained, monkeypatch):
    recipe = Recipe(folds=3, layer={1: {"portfolio": {"only": {"family": "lightgbm"}}}})
    with monkeypatch.context() as patch:
        patch.setattr(cost_model, "_CONVERGENCE_FACTOR", 1e9)  # raises the learning rate
        first = fit_tiny(FRAME, recipe=recipe, time_limit=600)
    continued = continue_fit(first, time_limit=time_limit)
    rates = [
        item.get_model_info("only_L1")["hyperparameters"]["learning_rate"]
        for item in (first, continued)
    ]
    assert (rates[1] < rates[0]) == is_retrained
    assert ("only_run1_L1" in get_leaderboard(continued).index) == is_retrained


def test_continuation_without_time_loses_no_bag(predictor):
    continued = continue_fit(predictor, time_limit=0.001)
    assert_keeps_bags(continued, predictor)
    assert "baseline_L1" not in get_leaderboard(continued).index


def test_baseline_and_holdout_fits_continue_with_cross_validation(monkeypatch):
    recipe = make_tiny_recipe(folds=None)
    baseline = fit_tiny(FRAME, recipe=recipe, time_limit=0.001)
    with monkeypatch.context() as patch:
        patch.setattr(cost_model, "_MAX_FINALIZATION_FRACTION", 0)
        holdout = fit_tiny(FRAME, recipe=recipe, time_limit=600)
    for first in (baseline, holdout):
        assert first.get_folds().isna().any()
        assert continue_fit(first, time_limit=600).get_folds().notna().all()


def test_interrupted_fit_continues(monkeypatch):
    recipe = make_tiny_recipe(families=["linear", "extra_trees"], repeats=2)
    finished = []
    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "was_interrupted", property(lambda _: bool(finished)))
        with pytest.raises(autostack.Interrupted) as error_info:
            fit_tiny(FRAME, recipe=recipe, callback=finished.append)
    continued = continue_fit(error_info.value.predictor)
    assert "interrupted" not in continued.summary()
    expected = fit_tiny(FRAME, recipe=recipe).predict_proba(FRAME)
    pd.testing.assert_frame_equal(continued.predict_proba(FRAME), expected, atol=0.02)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"frame": FRAME[1:]}, "different training data"),
        ({"frame": FRAME[::-1]}, "different training data"),
        ({"frame": FRAME.assign(size=FRAME["size"].shift())}, "different training data"),
        ({"frame": FRAME.assign(added=FRAME["noise"] ** 2)}, "different training data"),
        ({"frame": FRAME.assign(y=np.roll(FRAME["y"], 1))}, "different training data"),
        ({"extra_train": make_textless_frame(seed=1)}, "different training data"),
        ({"label": "member"}, r"predicts \['y'\], and not 'member'"),
        ({"seed": 4}, "needs the seed of its fit, 3"),
        ({"recipe": make_tiny_recipe(folds=4)}, "folds = 3"),
        ({"recipe": make_tiny_recipe(keep_single_rows=True)}, "keep_single_rows = False"),
        ({"warm_start": 7}, "must be a predictor"),
    ],
)
def test_other_table_or_splits_are_rejected(overrides, message, predictor):
    with pytest.raises(InputError, match=message):
        continue_fit(predictor, **overrides)


def test_predictor_without_a_search_to_continue_is_rejected(predictor, tmp_path):
    predictor.save(tmp_path / "model")
    with pytest.raises(InputError, match="saved with full=True"):
        continue_fit(tmp_path / "model")
    with pytest.raises(InputError, match="fixes all weights"):
        continue_fit(predictor, recipe=predictor.recipe)


def test_each_label_continues(tmp_path):
    frame, labels = make_multi_label_frame(), ["y", "amount"]
    first = fit_tiny(frame, labels)
    first.save(tmp_path / "model", full=True)
    continued = continue_fit(tmp_path / "model", frame, labels)
    for label in labels:
        assert_keeps_bags(continued[label], first[label])
    assert_keeps_bags(continue_fit(first, frame, "y"), first["y"])


def test_finished_checkpoint_continues_only_with_a_higher_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_MIN_FIRST_LAYER_TRIALS", 2)
    monkeypatch.setattr(tuning, "_MAX_NEW_TRIALS", 2)
    recipe = make_tiny_recipe(layers=2, **PENALTY_SPACE, **{"layer.1.trials": "auto"})
    results = [
        fit_tiny(FRAME, recipe=recipe, checkpoint=tmp_path, time_limit=time_limit)
        for time_limit in (600, 600, 900, 900, 1200)
    ]
    trial_counts = [(item.leaderboard()["source"] == "tuned").sum() for item in results]
    assert trial_counts == [2, 2, 4, 4, 6]
    assert_keeps_bags(results[-1], results[0])
    assert get_leaderboard(results[-1])["layer"].max() == 2
    with pytest.raises(InputError, match="a different warm_start"):
        fit_tiny(FRAME, recipe=recipe, checkpoint=tmp_path, time_limit=600, warm_start=results[0])


def test_continued_checkpoint_discards_the_folds_of_an_unfinished_upper_layer(tmp_path):
    def interrupt_upper_layer(bag):
        if bag.layer == 2:
            signal.raise_signal(signal.SIGINT)

    options = {"recipe": make_tiny_recipe(layers=2), "checkpoint": tmp_path}
    with pytest.raises(autostack.Interrupted) as error_info:
        fit_tiny(FRAME, time_limit=600, callback=interrupt_upper_layer, **options)
    predictors = (error_info.value.predictor, fit_tiny(FRAME, time_limit=900, **options))
    assert len({get_leaderboard(item)["fit_seconds"]["linear_L2"] for item in predictors}) == 2


def test_replayed_trial_keeps_a_distinct_name():
    layer = {"portfolio": {"linear_trial1": {"family": "linear"}}, "weights": {"linear_trial1": 1}}
    replayed = fit_tiny(FRAME, recipe=Recipe(folds=3, layer={1: layer}))
    continued = continue_fit(replayed, recipe=make_tiny_recipe(trials=2, **PENALTY_SPACE))
    names = get_leaderboard(continued).index
    assert names.is_unique
    assert {"linear_trial1_L1", "linear_trial1_run1_L1"} <= set(names)


def test_command_continues_a_saved_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("train.csv", index=False)
    fit_tiny("train.csv", metric="auc").save("model", full=True)
    arguments = "fit train.csv --label y --warm-start model --set repeats=2 -o model --n-jobs 1"
    result = CliRunner().invoke(app, [*arguments.split(), "--time-limit", "none"])
    assert result.exit_code == 0, result.output
    continued = autostack.load("model")
    assert continued.metric == "roc_auc"
    assert set(continued.leaderboard().query("source != 'blend'")["repeats"]) == {2}
