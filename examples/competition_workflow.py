"""Take a competition from a short fit, through a continuation and another model, to a submission.

The synthetic competition asks for each customer's spending. Its directory has a side table of
orders, and labeled customers from outside the training file.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import autostack

rng = np.random.default_rng(0)
customers = pd.DataFrame(rng.uniform(0, 1, (1500, 2)), columns=["latitude", "longitude"])
customers.insert(0, "customer_id", [f"C{index:04}" for index in customers.index])
orders = customers[["customer_id"]].sample(6000, replace=True, random_state=0)
orders["amount"] = rng.gamma(2, 5, len(orders)).round(2)
totals = customers["customer_id"].map(orders.groupby("customer_id")["amount"].sum()).fillna(0)
regional_effect = 20 * np.sin(14 * customers["latitude"]) * np.cos(11 * customers["longitude"])
customers["spending"] = 0.5 * totals + regional_effect + rng.normal(0, 5, len(customers))
train, extra, test = customers[:600], customers[600:1000], customers[1000:]


def print_score(step, submission):
    error = root_mean_squared_error(test["spending"], submission.table["spending"])
    print(f"test RMSE after {step}: {error:.2f}")


with tempfile.TemporaryDirectory() as directory_name:
    directory = Path(directory_name)
    train.to_csv(directory / "train.csv", index=False)
    extra.to_csv(directory / "original.csv", index=False)
    orders.to_csv(directory / "orders.csv", index=False)
    test.drop(columns="spending").to_csv(directory / "test.csv", index=False)
    sample_submission = test[["customer_id"]].assign(spending=0)
    sample_submission.to_csv(directory / "sample_submission.csv", index=False)

    options = {"metric": "rmse", "extra_train": directory / "original.csv", "verbose": False}
    submission = autostack.compete(directory, time_limit=6, **options)
    print(submission.joined.report)
    print_score("a short fit", submission)

    submission = autostack.compete(directory, warm_start=submission, time_limit=6, **options)
    print_score("a continuation", submission)

    # The competitor's model uses the joined columns, and the same folds as the stack.
    columns = ["latitude", "longitude", "orders.amount.sum"]
    features, test_features = (
        table[columns].astype(float).fillna(0)
        for table in (submission.joined.train, submission.joined.test)
    )
    model = GaussianProcessRegressor(RBF([0.1, 0.1, 100]), alpha=0.05, optimizer=None)
    model.set_params(normalize_y=True)
    folds = PredefinedSplit(submission.get_folds()["spending/fold"])
    oof = cross_val_predict(model, features, train["spending"], cv=folds)
    predictions = model.fit(features, train["spending"]).predict(test_features)

    options["external_predictions"] = {"kriging": (oof, predictions)}
    submission = autostack.compete(directory, warm_start=submission, time_limit=4, **options)
    print_score("adding another model", submission)
    submission.save(directory / "submission.csv")
