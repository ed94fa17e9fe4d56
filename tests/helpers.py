"""Seeded tables, small recipes and other helpers that several test modules share."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import autostack
from autostack.core import Problem, Target
from autostack.data import infer_label, infer_schema
from autostack.learners import FAMILIES
from autostack.training.bagging import Candidate, CrossValidationPlan
from autostack.training.fold import fit_fold
from autostack.training.splits import create_splits, filter_splits

ROOT = Path(__file__).parents[1]
PROBLEM_TYPES = ["binary", "multiclass", "regression"]
INSTALLED_FAMILIES = [  # tests/pretrained covers those that need weights
    name
    for name, family in FAMILIES.items()
    if find_spec(family.module) and not family.is_pretrained
]
INSTALLED_FAMILIES.remove("external")  # it does not learn from the features
_FILLERS = ["parcel", "arrived", "the", "today", "box", "order", "driver", "was", "again", "very"]


def make_mixed_frame(problem_type="binary", row_count=400, seed=0):
    """Return a table with numeric, categorical, boolean, date and text features, and the label `y`.

    Each feature type carries part of the signal; `noise` and `count` carry none. About 3% of the
    values of `size`, `shop`, `when` and `review` are missing.
    """
    rng = np.random.default_rng(seed)
    size, noise = rng.normal(size=(2, row_count))
    shop_codes = rng.integers(20, size=row_count)
    is_member = rng.random(row_count) < 0.4
    is_happy = rng.random(row_count) < 0.5
    hours = rng.integers(24, size=row_count)
    days = pd.to_timedelta(rng.integers(700, size=row_count), "D")
    frame = pd.DataFrame(
        {
            "size": size.round(3),
            "noise": noise.round(3),
            "count": rng.integers(6, size=row_count),
            "shop": [f"shop {code}" for code in shop_codes],
            "member": is_member,
            "when": pd.Timestamp("2022-01-01") + days + pd.to_timedelta(hours, "h"),
            "review": [
                " ".join([*rng.choice(_FILLERS, 5), sentiment])
                for sentiment in np.where(is_happy, "lovely", "awful")
            ],
        }
    )
    signal = 1.5 * size + np.sin(shop_codes) + is_member + hours / 12 + 1.5 * is_happy
    signal += rng.normal(0, 0.4, row_count)
    for name in ("size", "shop", "when", "review"):
        frame.loc[rng.random(row_count) < 0.03, name] = None
    if problem_type == "regression":
        return frame.assign(y=100 + 10 * signal)
    if problem_type == "binary":
        return frame.assign(y=np.where(signal > 2.6, "yes", "no"))
    return frame.assign(y=np.array(["low", "mid", "top"])[np.digitize(signal, [1.3, 3.0])])


def make_textless_frame(problem_type="binary", row_count=400, seed=0):
    """Return `make_mixed_frame` without the text column, which takes half of a tiny fit's time."""
    return make_mixed_frame(problem_type, row_count, seed).drop(columns="review")


def make_multi_label_frame(seed=0):
    """Return 300 rows with the labels `y` (binary), `amount` (regression) and `level` (multiclass).

    Each label almost determines the others. `y` and `amount` are missing in different rows.
    """
    frame, amounts, levels = (
        make_textless_frame(name, 300, seed) for name in ("binary", "regression", "multiclass")
    )
    return frame.assign(
        y=frame["y"].mask(frame.index % 10 == 0),
        amount=amounts["y"].mask(frame.index % 7 == 0),
        level=levels["y"],
    )


def make_customer_frame(customer_count=200, rows_per_customer=5):
    """Return a table in which the rows of one `customer` have similar features and one label.

    The labels are random, so only a split that separates a customer's rows scores above chance.
    """
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.repeat(np.arange(customer_count), rows_per_customer))
    values = rng.normal(size=(customer_count, 3))[codes] + rng.normal(0, 0.01, (len(codes), 3))
    labels = rng.integers(2, size=customer_count)[codes]
    frame = pd.DataFrame(values, columns=list("abc"))
    return frame.assign(customer=[f"c{code}" for code in codes], y=labels)


def make_time_series_frame(row_count=2400):
    """Return an unsorted table of 360 days, in which `y` is `x` plus a random effect of the day.

    A shuffled split can learn the effects from `when`, but they do not generalize to later days.
    """
    rng = np.random.default_rng(0)
    days = rng.integers(360, size=row_count)
    x = rng.normal(size=row_count)
    when = pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")
    shops = [f"s{code}" for code in rng.integers(20, size=row_count)]
    return pd.DataFrame({"when": when, "x": x, "shop": shops, "y": x + rng.normal(size=360)[days]})


def encode_frame(frame):
    """Return the `FeatureMatrix` and the `Target` of a table whose label is `y`."""
    label, _ = infer_label(frame["y"], None, None, None)
    _, target = label.encode(frame["y"])
    return infer_schema(frame.drop(columns="y"), {}).transform(frame), target


def make_binary_target(values):
    """Return a binary `Target` from booleans, or from zeros and ones."""
    return Target.from_values(Problem("binary"), np.asarray(values, np.intp))


def make_tiny_recipe(**changes):
    """Return a recipe of one linear model on 3 folds, with `changes` applied."""
    return autostack.Recipe.load("fast", **{"folds": 3, "families": ["linear"]} | changes)


def make_boosting_recipe(**changes):
    """Return the tiny recipe plus one LightGBM model that converges in few rounds, as do trials."""
    defaults = {
        "families": ["lightgbm", "linear"],
        "layer.1.portfolio.lightgbm": False,
        "layer.1.portfolio.lightgbm_arithmetic": False,
        "layer.1.portfolio.lightgbm_screened.settings.learning_rate": 0.3,
        "layer.1.space.lightgbm.learning_rate": {"low": 0.2, "high": 0.3},
    }
    return make_tiny_recipe(**defaults | changes)


def fit_tiny(frame, label="y", **options):
    """Call `autostack.fit`; by default quietly, in process, untimed and with the tiny recipe."""
    defaults = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1, "verbose": False}
    return autostack.fit(frame, label, **defaults | options)


def get_leaderboard(predictor):
    """Return the predictor's leaderboard, indexed by model name."""
    return predictor.leaderboard().set_index("model")


def get_reported_score(predictor):
    """Return the out-of-fold score of the predictor's top layer."""
    blends = predictor.leaderboard().query("source == 'blend'")
    return blends.sort_values("layer")["score"].iloc[-1]


def make_splits(target, layer_number=1, **changes):
    """Return one list of splits per repeat, for the tiny recipe with `changes` applied."""
    repeats = create_splits(make_tiny_recipe(**changes), target, layer_number, seed=0)
    return filter_splits(repeats, np.ones(len(target), bool))


def fit_bag(dataset, config, repeats, *, uses_voting=False):
    """Fit `config` on every split of `repeats` in this process, and return the `Candidate`.

    Generated features are cached by dataset and fold index, so a `LayerDataset` must always get the
    same splits.
    """
    cv_plan = CrossValidationPlan(dataset, repeats, uses_voting=uses_voting)
    candidate = Candidate("bag", config, cv_plan)
    for _ in repeats:
        fold_indices = candidate.next_folds
        results = [fit_fold(dataset, candidate.create_task(index)) for index in fold_indices]
        candidate.add_results(fold_indices.start, results)
    return candidate


def run_python(*arguments, **options):
    """Run the interpreter with `arguments` and capture its output; `options` go to `subprocess`."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, encoding="utf-8", **options)
