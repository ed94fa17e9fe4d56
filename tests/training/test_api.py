"""`autostack.fit`: its defaults, its option validation and its side effects."""

import logging
import random
import warnings

import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import fit_tiny, make_boosting_recipe, make_mixed_frame
from threadpoolctl import threadpool_info

import autostack


def get_global_state():
    return {
        "numpy_rng": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "python_rng": random.getstate(),
        "root_log_level": logging.root.level,
        "root_log_handlers": list(logging.root.handlers),
        "optuna_verbosity": optuna.logging.get_verbosity(),
        "warning_filters": list(warnings.filters),
        "thread_pools": threadpool_info(),
    }


def test_fit_with_default_options_is_accurate():
    predictor = autostack.fit(make_mixed_frame(row_count=3000), "y")
    assert predictor.leaderboard()["repeats"].max() >= 1
    assert predictor.evaluate(make_mixed_frame(seed=1))["roc_auc"] > 0.96


def test_fit_modifies_neither_the_table_nor_global_state():
    frame = make_mixed_frame(row_count=150)
    recipe = make_boosting_recipe(trials=1, families=["lightgbm", "extra_trees"])
    fit_tiny(frame, recipe=recipe)  # libraries add warning filters when they are first imported
    expected_state = get_global_state()
    fit_tiny(frame, recipe=recipe).predict(frame)
    assert get_global_state() == expected_state
    pd.testing.assert_frame_equal(frame, make_mixed_frame(row_count=150))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": 0}, "time_limit"),
        ({"time_limit": "soon"}, "time_limit"),
        ({"ignore": 1}, "no feature column '1'"),
        ({"column_kinds": ["size"]}, "column_kinds must be a dict"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"seed": -1}, "seed"),
        ({"metric": "rmse", "problem_type": "binary"}, "'rmse' is for regression"),
        ({"problem_type": "binray"}, "Did you mean 'binary'"),
        ({"ignore": ["sise"]}, "Did you mean 'size'"),
        ({"column_kinds": {"size": "numbr"}}, "Did you mean 'number'"),
        ({"positive_class": "maybe"}, "not one of the classes"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(autostack.InputError, match=message):
        fit_tiny(make_mixed_frame(), **options)


@pytest.mark.parametrize(
    ("keyword", "expected_message"),
    [
        ("presets", "Use recipe"),
        ("eval_metric", "Use metric"),
        ("tuning_data", "Use validation"),
        ("hyperparameters", "Use recipe"),
        ("num_gpus", "n_jobs"),
        ("unknown", "unexpected keyword argument 'unknown'"),
    ],
)
def test_unknown_keyword_raises_type_error_that_names_any_equivalent(keyword, expected_message):
    with pytest.raises(TypeError, match=expected_message):
        autostack.fit("absent.csv", "y", **{keyword: 1})
