"""Rank model configs for the default portfolio by greedy forward selection.

python benchmarks/mine.py DIRECTORY --cache CACHE

Each config of the current portfolio, and each of a fixed random sample, is cross-validated once on
every dataset in DIRECTORY (see suite.py). Configs are then selected one at a time, by how much they
improve the blend of those already selected, relative to their fit time. Predictions are cached in
CACHE, so a second run fits only new configs.

A bag is the fold models of one config. A blend is a weighted average of the raw predictions of
bags: log-odds, or the standardized label in regression. OOF means out-of-fold.
"""

import argparse
import hashlib
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from suite import list_dataset_names, load_dataset

from autostack import Recipe
from autostack.core import Array, Target
from autostack.data import infer_label, infer_schema
from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate, CrossValidationPlan
from autostack.training.blending import fit_loss_blend
from autostack.training.fold import LayerDataset, fit_fold
from autostack.training.splits import create_splits

# Of FOLD_COUNT folds, only as many are fitted as give MIN_OOF_ROWS, and at least MIN_FOLD_COUNT.
FOLD_COUNT = 6
MIN_FOLD_COUNT = 2
MIN_OOF_ROWS = 3_000
BAG_BUDGET_SECONDS = 2.2
NEW_BAG_WEIGHTS = (0.0, 0.08, 0.16, 0.3, 0.5, 0.75, 1.0)  # Tried when a bag is added to a blend.
# Gains saturate at about this fraction of the loss, so that a large gain on one dataset does not
# outweigh small gains on all the others.
GAIN_SATURATION_FRACTION = 0.04
LINEAR_INIT_FAMILIES = ("lightgbm", "net", "kernel")
LINEAR_INIT_PROBABILITY = 0.2
LOG_LABEL_PROBABILITY = 0.5

# `features` names the feature generators, and `keep` is the number of generated features to select.
# An empty dict means the defaults. Repeating an option makes it more likely to be sampled.
ALL_GENERATORS = ["encoded", "crosses", "grids", "arithmetic", "groups", "text"]
TREE_FEATURE_OPTIONS = [
    {},
    {"features": ["encoded", "text"]},
    {"features": ["encoded", "crosses", "groups", "text"], "keep": 24},
    {"features": ["categories", "arithmetic", "text"], "keep": 16},
    {"features": ["categories", "arithmetic", "groups", "grids", "text"], "keep": 24},
    {"features": ALL_GENERATORS, "keep": 32},
]
DENSE_FEATURE_OPTIONS = [
    {},
    {},
    {"features": ["encoded", "text"]},
    {"features": ["encoded", "crosses", "text"]},
    {"features": ALL_GENERATORS, "keep": 16},
]
SELECTED_FEATURE_OPTIONS = [
    {"features": ["categories", "arithmetic", "text"], "keep": 12},
    {"features": ALL_GENERATORS, "keep": 16},
    {"features": ALL_GENERATORS, "keep": 32},
]
BOOSTER_PARAM_GRID = {"depth": [4, 6, 8], "feature_fraction": [0.4, 0.7], "learning_rate": [0.08]}


class SearchSpace(NamedTuple):
    """A grid from which the model configs of one family are sampled.

    Attributes:
        sample_count: The number of configs to sample.
        feature_options: The choices for a config's `features` and `keep`.
        param_grid: The choices for each hyperparameter.
    """

    sample_count: int
    feature_options: list[dict[str, Any]]
    param_grid: dict[str, list[Any]]


# A key starts with the model family, and is also the random seed of its space. The narrower spaces
# surround the best configs of the wide ones.
SEARCH_SPACES = {
    "lightgbm": SearchSpace(
        sample_count=26,
        feature_options=TREE_FEATURE_OPTIONS,
        param_grid={
            "learning_rate": [0.05, 0.08],
            "num_leaves": [3, 5, 8, 14, 24, 32, 64],
            "min_data_in_leaf": [2, 5, 12, 30],
            "feature_fraction": [0.15, 0.25, 0.4, 0.6],
            "bagging_fraction": [0.6, 0.85, 1.0],
            "lambda_l2": [0.1, 1.0, 8.0],
            "path_smooth": [0.0, 0.0, 10.0],
            "extra_trees": [True, False],
            "max_bin": [63, 255],
            "max_cat_to_onehot": [4, 16, 64],
        },
    ),
    "net": SearchSpace(
        sample_count=20,
        feature_options=DENSE_FEATURE_OPTIONS,
        param_grid={
            "width": [48, 96, 128],
            "depth": [2, 3, 3],
            "bins": [0, 0, 6, 20],
            "learning_rate": [0.005, 0.01, 0.02],
            "weight_decay": [0.03, 0.1, 0.3],
            "dropout": [0.0, 0.1, 0.3],
            "batch_size": [128, 256],
            "whiten": [True, False],
        },
    ),
    "kernel": SearchSpace(
        sample_count=5,
        feature_options=DENSE_FEATURE_OPTIONS,
        param_grid={
            "centres": [400, 800],
            "bandwidth": [0.7, 2.0, 6.0],
            "bins": [0, 4],
            "passes": [0, 1, 2],
        },
    ),
    "gaussian_process": SearchSpace(
        sample_count=6,
        feature_options=[{}, {}, *SELECTED_FEATURE_OPTIONS[:2]],
        param_grid={
            "bins": [4, 8, 20],
            "iterations": [50, 80, 160],
            "batch_size": [160, 256, 384],
            "mixing_rate": [0.0, 0.3, 1.0],
        },
    ),
    "linear": SearchSpace(
        sample_count=3, feature_options=DENSE_FEATURE_OPTIONS, param_grid={"bins": [0, 4, 16]}
    ),
    "extra_trees": SearchSpace(
        sample_count=2,
        feature_options=TREE_FEATURE_OPTIONS,
        param_grid={"max_features": [0.15, 0.4], "min_samples_leaf": [1, 4]},
    ),
    "xgboost": SearchSpace(
        sample_count=2, feature_options=TREE_FEATURE_OPTIONS[1:], param_grid=BOOSTER_PARAM_GRID
    ),
    "catboost": SearchSpace(
        sample_count=2, feature_options=TREE_FEATURE_OPTIONS[1:], param_grid=BOOSTER_PARAM_GRID
    ),
    "lightgbm narrower": SearchSpace(
        sample_count=6,
        feature_options=SELECTED_FEATURE_OPTIONS,
        param_grid={
            "learning_rate": [0.08],
            "num_leaves": [10, 24, 48],
            "min_data_in_leaf": [2, 8],
            "feature_fraction": [0.35, 0.6],
            "lambda_l2": [1.0, 8.0],
            "extra_trees": [True, False],
            "max_bin": [63],
            "max_cat_to_onehot": [16],
        },
    ),
    "net narrower": SearchSpace(
        sample_count=16,
        feature_options=[{}, {}, *SELECTED_FEATURE_OPTIONS],
        param_grid={
            "width": [64, 96, 128],
            "depth": [2, 3],
            "bins": [0, 6, 12, 32],
            "learning_rate": [0.003, 0.006],
            "weight_decay": [0.03, 0.15],
            "dropout": [0.0, 0.08, 0.2],
            "batch_size": [128],
            "whiten": [True, False],
        },
    ),
    "kernel narrower": SearchSpace(
        sample_count=3,
        feature_options=SELECTED_FEATURE_OPTIONS,
        param_grid={"centres": [500], "bandwidth": [1.5, 5.0], "bins": [0, 4], "passes": [1, 2]},
    ),
    "linear narrower": SearchSpace(
        sample_count=1, feature_options=SELECTED_FEATURE_OPTIONS[2:], param_grid={"bins": [4]}
    ),
}


class BagResult(NamedTuple):
    """The predictions of one bag on one dataset, for its OOF rows followed by its test rows.

    Attributes:
        raw_predictions: Shape (OOF rows + test rows, outputs).
        target: The labels of the same rows.
        oof_row_count: The number of OOF rows.
        fold_seconds: The mean time to fit one fold.
    """

    raw_predictions: Array
    target: Target
    oof_row_count: int
    fold_seconds: float


def _sample_configs() -> Iterator[ModelConfig]:
    """Yield a sample of configs from `SEARCH_SPACES`, which is the same on every run."""
    for space_name, space in SEARCH_SPACES.items():
        family = space_name.split()[0]
        rng = random.Random(space_name)
        for _ in range(space.sample_count):
            has_init = family in LINEAR_INIT_FAMILIES and rng.random() < LINEAR_INIT_PROBABILITY
            yield ModelConfig(
                family=family,
                start="linear" if has_init else "scratch",
                log_label=rng.random() < LOG_LABEL_PROBABILITY,
                settings={name: rng.choice(choices) for name, choices in space.param_grid.items()},
                **rng.choice(space.feature_options),
            )


def _get_cache_path(cache_directory: Path, dataset_name: str, config: ModelConfig) -> Path:
    # `timeless` affects only time-series splits, which are not used here.
    config_json = config.model_dump_json(exclude={"timeless"}, exclude_defaults=True)
    config_hash = hashlib.sha1(config_json.encode()).hexdigest()[:10]
    return cache_directory / f"{dataset_name}-{config_hash}.joblib"


def _fit_bags(
    directory: Path, dataset_name: str, split: int, configs_by_path: dict[Path, ModelConfig]
) -> None:
    """Cross-validate each config whose cache path does not exist, and save its result there."""
    uncached = {path: config for path, config in configs_by_path.items() if not path.exists()}
    if not uncached:
        return
    dataset = load_dataset(directory, dataset_name, split)
    train_labels = dataset.train[dataset.label]
    codec, _ = infer_label(
        train_labels, dataset.problem_type, positive_class=None, is_classification=None
    )
    schema = infer_schema(dataset.train.drop(columns=dataset.label), {})
    labeled_rows, train_target = codec.encode(train_labels)
    train_matrix = schema.transform(dataset.train)[labeled_rows]
    labeled_test_rows, test_target = codec.encode(dataset.test[dataset.label])
    test_matrix = schema.transform(dataset.test)[labeled_test_rows]
    problem = train_target.problem

    splits = create_splits(Recipe.load(folds=FOLD_COUNT), train_target, layer_number=1, seed=0)
    cv_plan = CrossValidationPlan(LayerDataset(train_matrix, train_target), splits)
    required_fold_count = math.ceil(FOLD_COUNT * MIN_OOF_ROWS / len(train_matrix))
    fold_count = int(np.clip(required_fold_count, MIN_FOLD_COUNT, FOLD_COUNT))
    oof_rows = cv_plan.get_validated_rows(fold_count)
    target = Target.from_values(problem, np.r_[train_target.values[oof_rows], test_target.values])

    for path, config in uncached.items():
        candidate = Candidate(
            config.family, config, cv_plan, fold_budget_seconds=BAG_BUDGET_SECONDS / fold_count
        )
        tasks = map(candidate.create_task, range(fold_count))
        candidate.add_results(0, [fit_fold(cv_plan.dataset, task) for task in tasks])
        oof_predictions = problem.inverse_link(candidate.compute_oof_raw()[oof_rows])
        test_predictions = candidate.build_bag().predict(test_matrix, problem)
        raw_predictions = problem.link(np.vstack([oof_predictions, test_predictions]))
        # A plain tuple, because a class defined in __main__ cannot be pickled in a worker.
        joblib.dump((raw_predictions, target, len(oof_rows), candidate.fold_seconds), path)


def _compute_log_error(target: Target, raw_predictions: Array) -> float:
    """Return the logarithm of the log loss or, up to an additive constant, of the RMSE."""
    problem = target.problem
    loss = target.compute_loss(problem.inverse_link(raw_predictions))
    # The regression loss is a squared error, so halving its logarithm takes the square root.
    return math.log(loss) / (1 if problem.is_classification else 2)


def _blend_bags(bags: Sequence[BagResult]) -> Array:
    """Fit blend weights on the OOF rows of one dataset, and return raw predictions for all rows."""
    oof_row_count = bags[0].oof_row_count
    inputs = {str(index): bag.raw_predictions for index, bag in enumerate(bags)}
    oof_inputs = {name: raw_predictions[:oof_row_count] for name, raw_predictions in inputs.items()}
    blend = fit_loss_blend(oof_inputs, bags[0].target[np.arange(oof_row_count)])
    return blend.predict_raw(inputs)


def _compute_gain(blend_raw: Array, bag: BagResult) -> float:
    """Return the decrease in log error from adding `bag` to a blend's raw predictions.

    The bag's weight is chosen on the OOF rows, and the gain is measured on the OOF and test rows.
    """
    oof_rows = np.arange(bag.oof_row_count)
    oof_target = bag.target[oof_rows]
    mixtures = [
        blend_raw + weight * (bag.raw_predictions - blend_raw) for weight in NEW_BAG_WEIGHTS
    ]
    best_raw = min(mixtures, key=lambda raw: _compute_log_error(oof_target, raw[oof_rows]))
    return _compute_log_error(bag.target, blend_raw) - _compute_log_error(bag.target, best_raw)


def _select_configs(
    bags_by_config: list[list[BagResult]], config_count: int
) -> Iterator[tuple[int, float, float]]:
    """Select the config with the lowest error, then greedily add those with the best gain per cost.

    Args:
        bags_by_config: The results, indexed by config and then by dataset.
        config_count: The number of configs to select.

    Yields:
        For each selected config, its index, its mean gain over the datasets (NaN for the first),
        and its mean seconds per fold.
    """
    fold_seconds = np.array(
        [np.mean([bag.fold_seconds for bag in bags]) for bags in bags_by_config]
    )
    # Adding the mean keeps a very fast config from being selected for a negligible gain.
    costs = fold_seconds + fold_seconds.mean()
    total_errors = [
        sum(_compute_log_error(bag.target, bag.raw_predictions) for bag in bags)
        for bags in bags_by_config
    ]
    best_index = int(np.argmin(total_errors))
    selected_indices = [best_index]
    yield best_index, math.nan, fold_seconds[best_index]
    while len(selected_indices) < config_count:
        selected_by_dataset = zip(*(bags_by_config[i] for i in selected_indices), strict=True)
        blends = [_blend_bags(bags) for bags in selected_by_dataset]
        gains = np.array(
            [list(map(_compute_gain, blends, bags, strict=True)) for bags in bags_by_config]
        )
        gain_per_cost = np.tanh(gains / GAIN_SATURATION_FRACTION).mean(axis=1) / costs
        gain_per_cost[selected_indices] = -np.inf
        best_index = int(gain_per_cost.argmax())
        selected_indices.append(best_index)
        yield best_index, gains[best_index].mean(), fold_seconds[best_index]


def main() -> None:
    """Cross-validate the uncached configs, and print the selected configs in order."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="a directory for predictions")
    parser.add_argument("--split", type=int, default=1, help="the seed of the train/test split")
    parser.add_argument("--count", type=int, default=14, help="the number of configs to select")
    args = parser.parse_args()

    cache_directory = args.cache / f"split{args.split}"
    cache_directory.mkdir(parents=True, exist_ok=True)
    dataset_names = list_dataset_names(args.directory)
    configs = [*Recipe.load().get_layer_config(1).portfolio.values(), *_sample_configs()]
    jobs = []
    for name in dataset_names:
        configs_by_path = {_get_cache_path(cache_directory, name, c): c for c in configs}
        jobs.append(joblib.delayed(_fit_bags)(args.directory, name, args.split, configs_by_path))
    with joblib.parallel_config("loky", n_jobs=-1, inner_max_num_threads=1):
        joblib.Parallel()(jobs)

    bags_by_config = []
    for config in configs:
        paths = [_get_cache_path(cache_directory, name, config) for name in dataset_names]
        bags_by_config.append([BagResult(*joblib.load(path)) for path in paths])
    for config_index, mean_gain, fold_seconds in _select_configs(bags_by_config, args.count):
        config_json = configs[config_index].model_dump_json(exclude_defaults=True)
        print(f"{mean_gain:6.2%} for {fold_seconds:.2f} s a fold: {config_json}", flush=True)


if __name__ == "__main__":
    main()
