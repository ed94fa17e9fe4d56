"""Compare the bias, variance and cost of one tree, bagging, a forest, boosting and stacking.

python examples/bias_variance.py [RESAMPLES]

The labels are sampled from known probabilities, so the Brier score decomposes into squared bias,
variance and noise. The plot, bias_variance.png, needs matplotlib.
"""

import sys
import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import ensemble
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

import autostack

RESAMPLE_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 3


def compute_true_probability(frame):
    """Return the probability of class 1 for each row of `frame`, from its columns a to d."""
    logits = 2 * (frame["a"] + frame["b"] * frame["c"] + np.sin(2 * frame["d"]))
    return 1 / (1 + np.exp(-logits))


def generate_table(rng, row_count=1000):
    """Sample `row_count` rows of six normal features and a binary label `y` with `rng`."""
    features = pd.DataFrame(rng.normal(size=(row_count, 6)), columns=list("abcdef"))
    is_positive = rng.random(row_count) < compute_true_probability(features)
    return features.assign(y=is_positive.astype(int))


class HardVotingTree(DecisionTreeClassifier):
    """A decision tree without `predict_proba`, which makes `BaggingClassifier` count votes."""

    @property
    def predict_proba(self):
        """Raise AttributeError, so that `hasattr` reports the method as absent."""
        raise AttributeError


def measure_fit_seconds(model, table, n_jobs):
    """Return the time to fit `model`, a recipe or an estimator, on `table` with `n_jobs` cores."""
    start_time = time.perf_counter()
    if isinstance(model, autostack.Recipe):
        autostack.fit(table, "y", recipe=model, time_limit=None, n_jobs=n_jobs, verbose=False)
    else:
        clone(model).set_params(n_jobs=n_jobs).fit(table.drop(columns="y"), table["y"])
    return time.perf_counter() - start_time


def measure_speedup(model, table):
    """Return the time to fit `model` on `table` with one core, divided by that with all cores."""
    if not isinstance(model, autostack.Recipe) and "n_jobs" not in model.get_params():
        return 1.0  # A single tree and boosting are sequential.
    measure_fit_seconds(model, table[:100], n_jobs=-1)  # Start the workers before timing.
    serial_seconds = measure_fit_seconds(model, table, n_jobs=1)
    return serial_seconds / measure_fit_seconds(model, table, n_jobs=-1)


tree = DecisionTreeClassifier(min_samples_leaf=5)
voting_tree = HardVotingTree(min_samples_leaf=5)
recipe = autostack.Recipe.load("fast", families=["lightgbm", "net"], folds=4)
models = {
    "one tree": tree,
    "bagging, averaged": ensemble.BaggingClassifier(tree, n_estimators=100, n_jobs=1),
    "bagging, voting": ensemble.BaggingClassifier(voting_tree, n_estimators=100, n_jobs=1),
    "random forest": ensemble.RandomForestClassifier(100, min_samples_leaf=5, n_jobs=1),
    "gradient boosting": ensemble.GradientBoostingClassifier(max_depth=4),
    "AdaBoost": ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=100),
    "stack, one layer": recipe,
    "stack, three layers": autostack.Recipe.load(recipe, layers=3),
}

test = generate_table(np.random.default_rng(1), row_count=5000)
positive_probability = compute_true_probability(test)
true_probabilities = pd.DataFrame({0: 1 - positive_probability, 1: positive_probability})
results_by_model = {}
for name, model in models.items():
    decomposition = autostack.bias_variance(
        model,
        train=generate_table,
        label="y",
        test=test,
        truth=true_probabilities,
        resamples=RESAMPLE_COUNT,
        n_jobs=1,
    )
    results_by_model[name] = decomposition | {"speed_up": measure_speedup(model, test[:1000])}
results = pd.DataFrame(results_by_model).T
print(results.rename(columns={"error": "test error"}).round(4).to_string())

figure = Figure(figsize=(9, 3.4), layout="constrained")
error_axes, time_axes, speedup_axes = figure.subplots(1, 3, sharey=True, width_ratios=[2, 1, 1])
# Horizontal bars are drawn from the bottom up, so reverse the rows.
plot_data = results[::-1].rename(columns={"squared_bias": "squared bias"})
plot_data[["squared bias", "variance"]].plot.barh(
    ax=error_axes, stacked=True, xlabel="Brier score above the noise"
)
plot_data["fit_seconds"].plot.barh(ax=time_axes, color="grey", xlabel="seconds on one core")
plot_data["speed_up"].plot.barh(ax=speedup_axes, color="grey", xlabel="speed-up on all cores")
figure.savefig("bias_variance.png", dpi=110)
