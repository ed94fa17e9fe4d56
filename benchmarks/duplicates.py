"""Compare the default recipe with `group_similar_rows = false` on datasets that have duplicates.

The test loss is given separately for *known* rows, whose features equal a training row's, and for
new rows. The loss is 1 - AUC, log loss or RMSE, depending on the problem type.
"""

import argparse
from pathlib import Path

import pandas as pd
from arena import compute_loss
from suite import Dataset, list_dataset_names, load_dataset

import autostack

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}


def measure_losses(dataset: Dataset, time_limit: float, *, is_grouped: bool) -> list[float]:
    """Fit a predictor, and score it on the test rows.

    Args:
        dataset: The training and test rows.
        time_limit: Seconds for the fit.
        is_grouped: The recipe's `group_similar_rows`.

    Returns:
        The loss on all test rows, on the new ones and on the known ones.
    """
    predictor = autostack.fit(
        dataset.train,
        dataset.label,
        problem_type=dataset.problem_type,
        metric=METRICS[dataset.problem_type],
        recipe=autostack.Recipe.load("default", group_similar_rows=is_grouped),
        time_limit=time_limit,
        verbose=False,
    )
    print(predictor.summary())
    is_regression = dataset.problem_type == "regression"
    predictions = (predictor.predict if is_regression else predictor.predict_proba)(dataset.test)
    train_hashes, test_hashes = (
        pd.util.hash_pandas_object(frame.drop(columns=dataset.label), index=False)
        for frame in (dataset.train, dataset.test)
    )
    is_known = test_hashes.isin(train_hashes)
    labels = dataset.test[dataset.label]
    masks = (labels.notna(), ~is_known, is_known)
    return [compute_loss(dataset.problem_type, labels[mask], predictions[mask]) for mask in masks]


def main() -> None:
    """Print one row of a Markdown table for each dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--only", nargs="+", metavar="DATASET", help="run only these datasets")
    arguments = parser.parse_args()
    for name in arguments.only or list_dataset_names(arguments.directory):
        dataset = load_dataset(arguments.directory, name, split=0)
        grouped = measure_losses(dataset, arguments.seconds, is_grouped=True)
        ungrouped = measure_losses(dataset, arguments.seconds, is_grouped=False)
        cells = (
            f"{first:.4f} / {second:.4f}" for first, second in zip(grouped, ungrouped, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
