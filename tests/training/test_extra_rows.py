"""`extra_train`: rows that train and are never validated."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    PROBLEM_TYPES,
    fit_tiny,
    get_reported_score,
    make_customer_frame,
    make_mixed_frame,
    make_textless_frame,
    make_time_series_frame,
    make_tiny_recipe,
)
from sklearn.model_selection import TimeSeriesSplit
from typer.testing import CliRunner

import autostack
from autostack import InputError, Recipe
from autostack.cli.commands import app

MEMORIZING_RECIPE = Recipe(
    folds=3,
    keep_single_rows=True,
    layer={1: {"portfolio": {"trees": {"family": "extra_trees", "settings": {"trees": 20}}}}},
)


def make_noise_frame(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    return frame.assign(y=rng.integers(2, size=row_count))


def compute_oof_auc(frame, **options):
    options = {"recipe": MEMORIZING_RECIPE, "metric": "auc"} | options
    return get_reported_score(fit_tiny(frame, **options))


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_extra_rows_lower_the_loss_and_are_not_reported(problem_type, tmp_path):
    train, extra, test = (
        make_mixed_frame(problem_type, count, seed) for seed, count in enumerate((90, 1500, 500))
    )
    recipe = make_tiny_recipe(layers=2)
    plain = fit_tiny(train, recipe=recipe)
    fit_tiny(train, recipe=recipe, extra_train=extra).save(tmp_path / "model", full=True)
    extended = autostack.load(tmp_path / "model")
    metric = plain.metric
    assert extended.evaluate(test)[metric] < 0.95 * plain.evaluate(test)[metric]
    assert len(extended.oof_predictions().dropna()) == len(train)
    assert extended.evaluate(train)[metric] == pytest.approx(get_reported_score(extended))
    pd.testing.assert_series_equal(extended.get_folds(), plain.get_folds())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("copy_count", [1, 4])
def test_copies_of_training_rows_do_not_reveal_their_labels(seed, copy_count):
    frame = make_noise_frame(seed=seed)
    extra = pd.concat([frame] * copy_count + [make_noise_frame(100, seed=9)])
    assert compute_oof_auc(frame, extra_train=extra.sample(frac=1, random_state=seed)) < 0.62


def test_oversampled_class_and_copies_of_the_validation_table_reveal_no_labels():
    frame, validation = make_noise_frame(), make_noise_frame(seed=1)
    assert compute_oof_auc(frame, extra_train=pd.concat([frame[frame["y"] == 1]] * 5)) < 0.62
    assert compute_oof_auc(frame, extra_train=validation, validation=validation) < 0.62


def test_coincidentally_equal_extra_rows_still_train():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(6, size=(9000, 3)), columns=list("abc"))
    probabilities = rng.choice([0.2, 0.8], (6, 6, 6))[frame["a"], frame["b"], frame["c"]]
    frame["y"] = rng.random(len(frame)) < probabilities
    assert compute_oof_auc(frame[:300], extra_train=frame[300:]) > 0.72  # 0.8 is the optimum


@pytest.mark.parametrize("group", ["customer", None])
def test_rows_of_a_validated_group_do_not_train(group):
    frame = make_customer_frame(rows_per_customer=6)
    is_extra = frame.groupby("customer").cumcount() >= 4
    assert compute_oof_auc(frame[~is_extra], extra_train=frame[is_extra], group=group) < 0.62


def test_extra_rows_from_the_validation_period_do_not_train():
    frame = make_time_series_frame(1800)
    options = {"recipe": MEMORIZING_RECIPE, "timestamp": "when"}
    plain = get_reported_score(fit_tiny(frame[:600], **options))
    extended = get_reported_score(fit_tiny(frame[:600], extra_train=frame[600:], **options))
    assert extended > 0.85 * plain  # the effects of the days would reduce it by far more
    with pytest.raises(InputError, match="time-ordered folds"):
        fit_tiny(frame[:600], extra_train=frame[600:], folds=TimeSeriesSplit(3))


@pytest.mark.parametrize(("weight", "expected_mean"), [(1e-4, 0), (1, 5), (1e4, 10)])
def test_weights_of_both_tables_share_one_scale(weight, expected_mean):
    frame = make_noise_frame().assign(y=lambda rows: rows["a"], w=1.0)
    extra = make_noise_frame(200, seed=1).assign(y=lambda rows: rows["a"] + 10, w=weight)
    predictor = fit_tiny(frame, extra_train=extra, weight="w")
    bag = predictor.leaderboard().query("source == 'portfolio'")["model"].iloc[0]
    assert predictor.predict(frame, model=bag).mean() == pytest.approx(expected_mean, abs=0.5)


def test_extra_rows_combine_with_validation_quantiles_and_deploy():
    train, extra, validation = (make_textless_frame("regression", 200, seed) for seed in range(3))
    predictor = fit_tiny(train, extra_train=extra, validation=validation, quantiles=[0.8])
    assert get_reported_score(predictor) == pytest.approx(
        predictor.evaluate(validation)["rmse"], rel=0.05
    )
    assert predictor.evaluate(validation)["coverage:0.8"] == pytest.approx(0.8, abs=0.08)
    plain, extended = (
        fit_tiny(train, extra_train=table, recipe=make_tiny_recipe(deploy=True)).evaluate(
            validation
        )
        for table in (None, extra)
    )
    assert extended["rmse"] < plain["rmse"]


def test_file_in_another_format_gives_the_same_predictor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, extra = make_textless_frame(), make_textless_frame(seed=1)
    train.to_csv("train.csv", index=False)
    extra.iloc[:, ::-1].rename(columns=str.upper).to_csv("extra.csv", sep=";", decimal=",")
    arguments = "fit train.csv --label y --extra-train extra.csv --time-limit none --n-jobs 1"
    settings = "--recipe fast --set folds=3 --set families=linear"
    result = CliRunner().invoke(app, f"{arguments} {settings}".split())
    assert result.exit_code == 0, result.output
    expected = fit_tiny(train, extra_train=extra).predict_proba(train)
    pd.testing.assert_frame_equal(autostack.load("model.autostack").predict_proba(train), expected)


@pytest.mark.parametrize(
    ("column", "message"), [("y", "no label column 'y'"), ("size", r"lacks columns.*'size'")]
)
def test_table_without_a_needed_column_is_rejected(column, message):
    frame = make_textless_frame()
    with pytest.raises(InputError, match=f"Cannot use the extra_train table: .*{message}"):
        fit_tiny(frame, extra_train=frame.drop(columns=column))
