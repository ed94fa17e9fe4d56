"""Compare runs of arena.py with published losses on the same tables and splits.

python benchmarks/tabarena.py published.csv development.jsonl confirmation.jsonl --plot elo.png

`published.csv` has the columns `dataset`, `method` and `loss`, where the loss is 1 - AUC, log loss
or RMSE. Each result file is reported apart, and then all together. Only the tables of the runs are
compared, so the Elo ratings are not the leaderboard's.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from report import TIE_TOLERANCE, load_results

ELO_ANCHOR = "RF (default)"  # Rated 1000, as on TabArena's leaderboard.
ELO_ITERATIONS = 2_000
ALL_TABLES = "all"
PLOTTED_METHOD_COUNT = 18
DEFAULT_PEERS = [
    "TA-TABPFN-3 (default)",
    "TABICLV2 (default)",
    "AutoGluon 1.5 (extreme, 4h)",
    "AutoGluon 1.4 (best, 4h)",
    "REALMLP_GPU (tuned + ensemble)",
    "(Prep)LightGBM (tuned + ensemble)",
]


def compute_elo(losses: pd.DataFrame) -> pd.Series:
    """Fit Bradley-Terry ratings to every pairwise comparison on every table.

    Args:
        losses: One row per table, and one column per method.

    Returns:
        The rating of each method.
    """
    values = losses.to_numpy()
    wins = (0.5 + 0.5 * np.sign(values[:, None, :] - values[:, :, None])).sum(axis=0)
    np.fill_diagonal(wins, 0)
    strengths = np.ones(len(wins))
    for _ in range(ELO_ITERATIONS):
        strengths = wins.sum(1) / ((wins + wins.T) / (strengths + strengths[:, None])).sum(1)
    ratings = pd.Series(400 * np.log10(strengths), losses.columns)
    return ratings - ratings[ELO_ANCHOR] + 1000


def print_comparison(
    losses: pd.DataFrame, ratings: pd.Series, run_names: list[str], peers: list[str]
) -> None:
    """Print each run's loss ratios to `peers`, and its rank among the published methods."""
    published_ratings = ratings.drop(run_names)
    for run_name in run_names:
        ratios = losses[peers].rdiv(losses[run_name], axis=0)
        print(ratios.rename(columns=lambda name: name[:14]).round(3).to_string(), end="\n\n")
        summary = {
            "elo": ratings[peers],
            "wins": (ratios < 1 - TIE_TOLERANCE).sum(),
            "median_ratio": ratios.median(),
            "max_ratio": ratios.max(),
        }
        print(pd.DataFrame(summary).round(3).to_string(), end="\n\n")
        rating = ratings[run_name]
        rank = f"rank {(published_ratings > rating).sum() + 1} of {len(published_ratings) + 1}"
        print(f"{run_name}: Elo {rating:.0f} on {len(losses)} tables, {rank}")


def plot_ratings(ratings: pd.DataFrame, run_names: list[str], path: Path) -> None:
    """Save a dot plot of the highest-rated methods, with one marker per column of `ratings`."""
    from matplotlib.figure import Figure

    ratings = ratings.sort_values(ALL_TABLES)
    ratings = ratings.loc[ratings.index.isin([*ratings.index[-PLOTTED_METHOD_COUNT:], *run_names])]
    figure = Figure(figsize=(7.5, 5.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Elo (default random forest: 1000)")
    for group in ratings.columns.drop(ALL_TABLES):
        axes.scatter(ratings[group], ratings.index, marker="|", s=70, label=f"{group} tables")
    axes.scatter(ratings[ALL_TABLES], ratings.index, color="black", s=22, label="all tables")
    for position in ratings.index.get_indexer(run_names):
        axes.axhspan(position - 0.5, position + 0.5, color="gold", alpha=0.3, zorder=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    """Print the comparison for each result file, and then for all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("published", type=Path)
    parser.add_argument("results", nargs="+", help="result files of arena.py")
    parser.add_argument("--runs", nargs="+", help="`entry` keys; by default, all in the files")
    parser.add_argument("--peers", nargs="+", default=DEFAULT_PEERS, metavar="METHOD")
    parser.add_argument("--plot", type=Path, help="an image file for the ratings")
    args = parser.parse_args()

    published = pd.read_csv(args.published).pivot(index="dataset", columns="method", values="loss")
    paths_by_group = {Path(path).stem: [path] for path in args.results} | {ALL_TABLES: args.results}
    ratings = {}
    for group, paths in paths_by_group.items():
        run_losses = load_results(paths)["loss"].xs(0, level="split").unstack("entry")
        run_names = args.runs or list(run_losses)
        losses = published.join(run_losses[run_names].dropna(), how="inner")
        ratings[group] = compute_elo(losses).round()
        print(f"\n# {group}")
        print_comparison(losses, ratings[group], run_names, args.peers)
    if args.plot:
        plot_ratings(pd.DataFrame(ratings), run_names, args.plot)


if __name__ == "__main__":
    main()
