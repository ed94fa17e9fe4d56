"""Measure the false alarms and the detection rate of `Predictor.detect_drift`.

Each dataset is split at random and gets a trivial fit. Its unchanged test rows give the false
alarms. Then one column at a time is changed: a numeric one is multiplied by a factor, and a
categorical one has its categories renamed or permuted. Every figure is given for the whole test
split and for 100 of its rows.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from suite import Dataset, list_dataset_names, load_dataset

import autostack

FACTORS = (1000, 2.2, 1.1)
SAMPLE_ROW_COUNT = 100
UNCHANGED = "unchanged"


def fit_predictor(dataset: Dataset) -> autostack.Predictor:
    """Fit one step of a linear model, since the column summaries do not depend on the models."""
    layer = {"portfolio": {"linear": {"family": "linear", "steps": 1}}}
    return autostack.fit(
        dataset.train,
        dataset.label,
        problem_type=dataset.problem_type,
        recipe=autostack.Recipe(folds=2, layer={1: layer}, group_similar_rows=False),
        time_limit=None,
        n_jobs=1,
        verbose=False,
    )


def generate_changes(
    frame: pd.DataFrame, kinds: dict[str, str], rng: np.random.Generator
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name of each change, and the columns to which it applies with their new values."""
    numbers = frame[[name for name in frame if kinds.get(name) == "number"]].select_dtypes("number")
    for factor in FACTORS:
        yield f"scaled by {factor}", numbers.astype(float) * factor
    categories = frame[[name for name in frame if kinds.get(name) == "category"]].astype("str")
    yield "categories renamed", "new " + categories
    permuted = {}
    for name, column in categories.items():
        levels = rng.permutation(column.dropna().unique())
        permuted[name] = column.map(dict(zip(levels, np.roll(levels, 1), strict=True)))
    yield "categories permuted", pd.DataFrame(permuted)


def count_flags(dataset: Dataset, seed: int) -> Iterator[dict[str, object]]:
    """Yield the number of tested and of flagged columns, for each change and table size.

    A column's result does not depend on the values of the others, so one call tests a change in
    every column to which it applies.
    """
    predictor = fit_predictor(dataset)
    changes = generate_changes(dataset.test, predictor.schema.kinds, np.random.default_rng(seed))
    for change, columns in [(UNCHANGED, dataset.test[list(predictor.schema.needed)]), *changes]:
        frame = dataset.test.assign(**columns)
        sample = frame.sample(min(len(frame), SAMPLE_ROW_COUNT), random_state=seed)
        for size, rows in {"all rows": frame, f"{SAMPLE_ROW_COUNT} rows": sample}.items():
            flags = predictor.detect_drift(rows)["is_drifted"][list(columns)]
            if change == UNCHANGED and flags.any():
                print(f"False alarm on {size}: {flags.index[flags].tolist()}")
            yield {"change": change, "size": size, "tested": len(flags), "flagged": flags.sum()}


def main() -> None:
    """Print a Markdown table of the flagged columns, summed over datasets and splits."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--splits", type=int, default=3, help="random splits of each dataset")
    parser.add_argument("--only", nargs="+", metavar="DATASET", help="run only these datasets")
    arguments = parser.parse_args()
    results = []
    for name in arguments.only or list_dataset_names(arguments.directory):
        print(name, flush=True)
        for split in range(1, arguments.splits + 1):
            results += count_flags(load_dataset(arguments.directory, name, split), seed=split)
    totals = pd.DataFrame(results).groupby(["change", "size"], sort=False).sum()
    print(f"| Change | Columns | Flagged, all rows | Flagged, {SAMPLE_ROW_COUNT} rows |")
    print("|---|---|---|---|")
    for change, rows in totals.groupby("change", sort=False):
        tested_count = rows["tested"].iloc[0]
        cells = (f"{count:,} ({count / max(tested_count, 1):.1%})" for count in rows["flagged"])
        print(f"| {change} | {tested_count:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
