"""Stress-test the time limit and the memory use of `fit`, with each case in a new process.

python benchmarks/pressure.py classes wide text stuck cold TABLE.parquet --seconds 5 30 120
python benchmarks/pressure.py large --rows 3000000 --seconds 300
python benchmarks/pressure.py large --rows 100000 1000000 --seconds 0

The cases are: `classes`, 300 classes; `wide`, 5,000 columns; `text`, long documents; `large`, 30
numeric columns; `stuck`, the same with an estimator that never returns; `cold`, the same with an
empty Numba cache; and the path of a Parquet file whose last column is a class label.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from arena import compute_loss, run_child_process, time_call
from contenders import FitJob, fit_lightgbm

import autostack

TEST_ROWS = 5_000
# The model configs that are fitted when there is no time limit.
FIXED_PORTFOLIO = {
    "lightgbm": {"family": "lightgbm", "features": ["encoded"], "steps": 100},
    "net": {"family": "net", "steps": 2_000},
    "linear": {"family": "linear", "steps": 3},
}
# A fit meets its time limit if it overruns by at most this fraction plus these seconds.
OVERRUN_TOLERANCE_FRACTION = 0.02
OVERRUN_TOLERANCE_SECONDS = 0.5


class HangingClassifier:
    """A minimal scikit-learn classifier whose `fit` never returns and never releases the GIL."""

    def get_params(self, deep=True):
        """Return an empty dict regardless of `deep`, since there are no parameters."""
        return {}

    def set_params(self):
        """Return the classifier unchanged."""
        return self

    def __sklearn_tags__(self):
        from sklearn.dummy import DummyClassifier

        return DummyClassifier().__sklearn_tags__()

    def fit(self, *_):
        """Ignore the data and block in a single C call."""
        sum(range(10**18))


def _generate_numeric_table(row_count, column_count, rng):
    """Return a binary problem whose label depends nonlinearly on 11 of the first 12 columns.

    Every third one of the first 30 columns holds low-cardinality integers; the others are normal.
    """
    x = rng.standard_normal((column_count, row_count))
    for column_index in range(2, min(column_count, 30), 3):
        x[column_index] = rng.integers(4 * column_index, size=row_count)
    signal = x[0] + x[1] * x[3] + np.sin(2 * x[4]) + np.sin(x[2] + x[5]) + (x[6] > x[7])
    signal += 0.5 * np.cos(x[11] ** 2) * x[9] - 0.3 * x[10] ** 2
    frame = pd.DataFrame(x.T, copy=False).add_prefix("x")
    return frame.assign(y=signal + rng.logistic(size=row_count) / 2 > 0)


def _generate_multiclass_table(row_count, rng, class_count=300, column_count=30):
    """Return a multiclass problem with one Gaussian cluster per class."""
    labels = rng.integers(class_count, size=row_count)
    centers = rng.normal(size=(class_count, column_count))
    frame = pd.DataFrame(centers[labels] + rng.normal(size=(row_count, column_count)))
    return frame.add_prefix("x").assign(y=[f"class {label}" for label in labels])


def _generate_text_table(row_count, rng):
    """Return a binary problem with 800 Zipf-distributed words per row (about 5,000 characters)."""
    word_letters = rng.choice(list("aeioubdgklmnrst"), (50_000, 5))
    vocabulary = np.array(["".join(letters) for letters in word_letters])
    word_indices = rng.zipf(1.2, (row_count, 800)) % len(vocabulary)
    word_weights = rng.normal(size=len(vocabulary))
    # The words up to index 20, which are the most frequent, all have the same weight.
    signal = word_weights[word_indices.clip(20)].mean(axis=1)
    texts = [" ".join(vocabulary[indices].tolist()) for indices in word_indices]
    return pd.DataFrame({"text": texts, "y": signal > np.median(signal)})


def _create_table(case, train_row_count):
    """Return the test rows and then the training rows of `case`; a count of 0 means its default."""
    rng = np.random.default_rng(0)
    match case:
        case "classes":
            return _generate_multiclass_table((train_row_count or 30_000) + TEST_ROWS, rng)
        case "wide":
            row_count = (train_row_count or 2_000) + TEST_ROWS
            return _generate_numeric_table(row_count, column_count=5_000, rng=rng)
        case "text":
            return _generate_text_table((train_row_count or 10_000) + TEST_ROWS, rng)
        case "large" | "stuck" | "cold":
            row_count = (train_row_count or 10_000) + TEST_ROWS
            return _generate_numeric_table(row_count, column_count=30, rng=rng)
    return pd.read_parquet(case)


def _benchmark_autostack(case, train_row_count, time_limit, memory_limit):
    """Fit autostack on `case`, print its leaderboard, and return its measurements.

    The measurements are the fit time, whether it met `time_limit`, the number of completed bags (a
    bag is the fold models of one model config), and the test loss.
    """
    table = _create_table(case, train_row_count)
    train, test = table[TEST_ROWS:], table[:TEST_ROWS]
    label = table.columns[-1]
    problem_type = "binary" if table[label].nunique() == 2 else "multiclass"

    options = {"time_limit": time_limit or None, "memory_limit": memory_limit}
    if case == "stuck":
        options["recipe"] = autostack.Recipe.load().with_estimator(HangingClassifier())
    elif not time_limit:
        options["recipe"] = autostack.Recipe(folds=4, layer={1: {"portfolio": FIXED_PORTFOLIO}})
    predictor, fit_seconds = time_call(lambda: autostack.fit(train, label, **options))
    leaderboard = predictor.leaderboard()
    print(leaderboard.to_string())
    max_seconds = (1 + OVERRUN_TOLERANCE_FRACTION) * time_limit + OVERRUN_TOLERANCE_SECONDS
    return {
        "fit_s": round(fit_seconds, 2),
        "in_time": not time_limit or fit_seconds <= max_seconds,
        "bags": int((leaderboard["repeats"] > 0).sum()),
        "loss": round(compute_loss(problem_type, test[label], predictor.predict_proba(test)), 5),
    }


def _benchmark_lightgbm(case, train_row_count):
    """Return the fit time and test loss of a default LightGBM on a case with a binary label `y`."""
    table = _create_table(case, train_row_count)
    train, test = table[TEST_ROWS:], table[:TEST_ROWS]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        job = FitJob(
            train=train, label="y", problem_type="binary", time_limit=0, work_directory=directory
        )
        export_model, fit_seconds = time_call(lambda: fit_lightgbm(job))
        predict = export_model(directory)
        loss = compute_loss("binary", test["y"], predict(test.drop(columns="y")))
    return {"fit_s": round(fit_seconds, 2), "loss": round(loss, 5)}


def main():
    """Start a child process per case, row count and time limit or, with `--child`, run one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument(
        "--seconds", type=float, nargs="+", default=[5], help="0: a fixed recipe with no time limit"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[0], help="0: the case's default")
    parser.add_argument("--memory-limit")
    parser.add_argument("--lightgbm", action="store_true", help="fit a default LightGBM instead")
    parser.add_argument(
        "--child", type=Path, help="run in this process, show progress, and write JSON to this path"
    )
    args = parser.parse_args()

    if args.child:
        case = args.cases[0]
        if args.lightgbm:
            result = _benchmark_lightgbm(case, args.rows[0])
        else:
            result = _benchmark_autostack(case, args.rows[0], args.seconds[0], args.memory_limit)
        args.child.write_text(json.dumps(result))
        return
    forwarded_flags = ["--lightgbm"] if args.lightgbm else []
    if args.memory_limit:
        forwarded_flags += ["--memory-limit", args.memory_limit]
    for case, row_count, time_limit in itertools.product(args.cases, args.rows, args.seconds):
        arguments = [sys.argv[0], case, "--rows", str(row_count), "--seconds", str(time_limit)]
        with tempfile.TemporaryDirectory() as empty_directory:
            env_overrides = {"NUMBA_CACHE_DIR": empty_directory} if case == "cold" else {}
            result = run_child_process(
                arguments + forwarded_flags, time_limit, env=os.environ | env_overrides
            )
        run_key = {"case": Path(case).stem, "rows": row_count, "seconds": time_limit}
        print(json.dumps(run_key | result), flush=True)


if __name__ == "__main__":
    main()
