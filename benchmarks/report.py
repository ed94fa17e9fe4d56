"""Compare one run with every other run in the result files of arena.py, dataset by dataset.

python benchmarks/report.py autostack@30 runs.jsonl

A run is one tool with one time limit. Its name is the `entry` key of the result files.
"""

import argparse

import numpy as np
import pandas as pd

TIE_TOLERANCE = 0.001  # Losses within 0.1 % of each other are a tie.
ROUNDING_TOLERANCE = 1e-6
INDEX_COLUMNS = ["entry", "dataset", "split"]
COST_COLUMNS = ["fit_s", "row_ms", "rows_per_s", "size_mb", "peak_mb"]
DIAGNOSTIC_COLUMNS = ["reported_loss", "layer1_loss", "busy", "is_auc"]


def load_results(paths: list[str]) -> pd.DataFrame:
    """Return the results averaged over seeds, indexed by run name, dataset and split.

    The last result for a seed replaces earlier ones, and a failed fit has infinite loss.
    """
    results = pd.concat((pd.read_json(path, lines=True) for path in paths), ignore_index=True)
    key_columns = [*INDEX_COLUMNS, "seed"]
    results = results.reindex(columns=[*key_columns, "loss", *COST_COLUMNS, *DIAGNOSTIC_COLUMNS])
    results = results.fillna({"loss": np.inf, "split": 0})
    results = results.drop_duplicates(key_columns, keep="last").drop(columns="seed")
    return results.set_index(INDEX_COLUMNS).astype(float).groupby(INDEX_COLUMNS).mean()


def _compute_ratios(results: pd.DataFrame, run_name: str, reference_name: str) -> pd.DataFrame:
    """Divide a run's loss and costs by a reference run's, per dataset, averaging common splits."""
    run, reference = results.loc[run_name].align(results.loc[reference_name], join="inner")
    return (run / reference)[["loss", *COST_COLUMNS]].groupby("dataset").mean()


def _summarize_ratios(ratios: pd.DataFrame) -> dict[str, float]:
    """Return the win, loss and dataset counts, the worst loss ratio, and the median ratios."""
    return {
        "wins": int((ratios["loss"] < 1 - TIE_TOLERANCE).sum()),
        "losses": int((ratios["loss"] > 1 + TIE_TOLERANCE).sum()),
        "of": len(ratios),
        "worst_loss": ratios["loss"].max(),
        **ratios.median(),
    }


def _format_diagnostics(run: pd.DataFrame) -> str:
    """Describe an autostack run's gain from upper layers, out-of-fold bias and CPU utilization."""
    layer_ratios = (run["loss"] / run["layer1_loss"]).groupby("dataset").mean()
    better_count = (layer_ratios < 1 - ROUNDING_TOLERANCE).sum()
    worse_count = (layer_ratios > 1 + ROUNDING_TOLERANCE).sum()

    oof_bias = run["reported_loss"] - run["loss"]
    test_score = run["loss"].where(run["is_auc"] == 0, 1 - run["loss"])  # AUC, not 1 - AUC
    bias_over_score = (oof_bias / test_score).groupby("dataset").mean().median()
    bias_over_loss = (oof_bias / run["loss"]).groupby("dataset").mean().median()
    return (
        f"Upper layers: better on {better_count}, worse on {worse_count} of {len(layer_ratios)}; "
        f"median {layer_ratios.median():.4f}, worst {layer_ratios.max():.4f}.\n"
        f"The reported score is worse than the test score by a median {bias_over_score:.1%} of "
        f"it, or {bias_over_loss:.1%} of the loss.\n"
        f"Cores' time in learners: median {run['busy'].median():.0%}."
    )


def main() -> None:
    """Print the losses and costs of all runs, and the chosen run's ratios to each other run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the name of a run, such as autostack@30")
    parser.add_argument("files", nargs="+")
    args = parser.parse_args()

    results = load_results(args.files)
    print("Test loss\n", results["loss"].unstack("entry").to_string(float_format="{:.5g}".format))
    print("\nMedian costs\n", results[COST_COLUMNS].groupby("entry").median().round(2).to_string())
    run = results.loc[args.run]
    print(f"\nLongest fit of {args.run}: {run['fit_s'].max()} s")
    if run["busy"].notna().any():  # Only autostack runs have diagnostics.
        print(_format_diagnostics(run))
    summaries = {
        name: _summarize_ratios(_compute_ratios(results, args.run, name))
        for name in results.index.unique("entry").drop(args.run)
    }
    comparison = pd.DataFrame(summaries).T.to_string(float_format="{:.3g}".format)
    print(f"\n{args.run} over each other entry\n", comparison)


if __name__ == "__main__":
    main()
