"""Rows that repeat a training row or a training entity, beside new rows."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, get_reported_score, make_boosting_recipe

import autostack
from autostack.core import FeatureMatrix
from autostack.models.row_filter import RowFilter


def make_noisy_frame(row_count, seed):
    """Return rows in which `y` has a noise of 1, which only a repeat of the row can predict."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 4))).add_prefix("x")
    return frame.assign(y=np.sin(2 * frame["x0"]) + rng.normal(size=row_count))


@pytest.mark.parametrize(("measurement_noise", "max_known_rmse"), [(0.01, 0.3), (0.7, 1.0)])
def test_repeated_measurements_give_honest_scores_for_new_and_known_rows(
    measurement_noise, max_known_rmse, tmp_path
):
    rng = np.random.default_rng(0)

    def measure(frame):
        return frame.assign(y=frame["y"] + rng.normal(0, measurement_noise, len(frame)))

    samples = make_noisy_frame(250, seed=0)
    fit_tiny(measure(pd.concat([samples] * 3)), recipe=make_boosting_recipe()).save(tmp_path / "m")
    predictor = autostack.load(tmp_path / "m")
    new_rmse = predictor.evaluate(measure(make_noisy_frame(2_000, seed=1)))["rmse"]
    known_rmse = predictor.evaluate(measure(samples))["rmse"]
    assert new_rmse < 1.12 * np.hypot(1, measurement_noise)
    assert known_rmse < max_known_rmse
    assert get_reported_score(predictor) == pytest.approx(new_rmse, rel=0.15)
    (known_score,) = re.findall(r"for new rows, (\S+) for known rows", predictor.summary())
    assert float(known_score) == pytest.approx(known_rmse, abs=0.15)
    predictor.report(tmp_path / "report.html")
    assert "repeat a training row" in (tmp_path / "report.html").read_text()


def test_repeat_of_a_row_that_occurred_once_is_known_too():
    samples = make_noisy_frame(400, seed=0)
    samples["y"] = samples["y"] > 0
    predictor = fit_tiny(pd.concat([samples, samples[:200]]), recipe=make_boosting_recipe())
    assert predictor.evaluate(samples[200:])["accuracy"] > 0.95
    new = make_noisy_frame(2_000, seed=1)
    assert predictor.evaluate(new.assign(y=new["y"] > 0))["log_loss"] < 0.63
    mixed = pd.concat([samples[:5], new[:5]], ignore_index=True)
    alone = pd.concat([predictor.predict_proba(mixed[i : i + 1]) for i in range(10)])
    pd.testing.assert_frame_equal(alone, predictor.predict_proba(mixed), atol=1e-5)


@pytest.mark.parametrize("has_numeric_codes", [False, True])
def test_category_that_decides_the_label_is_used_for_known_values(has_numeric_codes):
    rng = np.random.default_rng(0)
    codes = rng.integers(150, size=2_000)
    frame = pd.DataFrame(
        {"product": codes if has_numeric_codes else [f"p{code}" for code in codes]}
    )
    frame = frame.assign(x=rng.normal(size=2_000), y=rng.choice(list("abc"), 150)[codes])
    predictor = fit_tiny(frame[:1_500], recipe=make_boosting_recipe())
    assert get_reported_score(predictor) > 1
    assert predictor.evaluate(frame[1_500:])["log_loss"] < 0.1
    new = frame[1_500:].assign(product=1_000 if has_numeric_codes else "new")
    assert predictor.evaluate(new)["log_loss"] < 1.25


def test_table_with_few_duplicates_stores_no_row_filter():
    samples = make_noisy_frame(400, seed=0)
    predictor = fit_tiny(pd.concat([samples, samples[:5]]), recipe=make_boosting_recipe())
    assert predictor._state.stack.known_rows is None


@pytest.mark.parametrize("row_count", [64, 1_000, 20_000])
def test_row_filter_has_every_training_row_and_few_others(row_count):
    values = np.random.default_rng(0).integers(10**4, size=(row_count + 50_000, 3))
    matrix = FeatureMatrix(values.astype(np.float32), np.zeros(3, bool))
    is_member = RowFilter.from_matrix(matrix[:row_count], np.arange(3)).contains(matrix)
    assert is_member[:row_count].all()
    assert is_member[row_count:].mean() < 0.0015


def test_duplicates_do_not_make_an_ordinary_column_an_entity(caplog):
    samples = make_noisy_frame(200, seed=0).assign(
        price=np.random.default_rng(0).permutation(200) * 7
    )
    fit_tiny(pd.concat([samples] * 2))
    assert "200 duplicate rows" in caplog.text
    assert "entity" not in caplog.text


@pytest.mark.parametrize(("sample_count", "has_replicate_number"), [(200, True), (40, False)])
def test_replicates_share_a_fold(sample_count, has_replicate_number, caplog):
    frame = pd.concat([make_noisy_frame(sample_count, seed=0)] * 3, ignore_index=True)
    frame["y"] += np.random.default_rng(0).normal(0, 0.1, len(frame))
    fit_tiny(frame.assign(replicate=frame.index // sample_count * has_replicate_number))
    assert f"{2 * sample_count} duplicate rows" in caplog.text
    assert "set the recipe's group_similar_rows to false" in caplog.text  # the recipe is linear


def test_ordinary_category_with_a_rare_class_is_no_entity(caplog):
    rng = np.random.default_rng(2)
    stores = [f"s{code}x" for code in rng.integers(100, size=10_000)]
    fit_tiny(
        pd.DataFrame(
            {"store": stores, "x": rng.normal(size=10_000), "y": rng.random(10_000) < 0.003}
        )
    )
    assert "entity" not in caplog.text


def test_deployed_models_predict_known_rows_too():
    samples = make_noisy_frame(150, seed=0)
    predictor = fit_tiny(pd.concat([samples] * 2), recipe=make_boosting_recipe(deploy=True))
    assert predictor.evaluate(samples)["rmse"] < 0.2


def test_finished_checkpoint_restores_the_layer_without_remaining_time(tmp_path):
    frame = pd.concat([make_noisy_frame(150, seed=0)] * 2)
    options = {"recipe": make_boosting_recipe(), "checkpoint": tmp_path}
    expected = fit_tiny(frame, time_limit=600, **options)
    resumed = fit_tiny(frame, time_limit=0.001, **options)
    assert "for known rows" in resumed.summary()
    pd.testing.assert_series_equal(resumed.predict(frame), expected.predict(frame))
