"""Run the model search once, then refit the selected stack each month, on synthetic sales data."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import autostack

rng = np.random.default_rng(0)
days = pd.date_range("2024-01-01", "2024-12-31").repeat(4)
sales = pd.DataFrame({"day": days, "price": rng.uniform(2, 9, len(days))})
weekend_factor = np.where(days.day_of_week > 4, 1.5, 1)
sales["sold"] = rng.poisson(200 / sales["price"] * weekend_factor)
months = sales["day"].dt.month

with tempfile.TemporaryDirectory() as directory:
    path = Path(directory) / "sales.autostack"
    train = sales[months < 10]
    predictor = autostack.fit(train, "sold", timestamp="day", metric="mae", time_limit=5)
    predictor.save(path)

    for month in (11, 12):
        # A predictor's recipe holds its selected models, its metric and its timestamp column.
        recipe = autostack.load(path).recipe
        predictor = autostack.fit(sales[months < month], "sold", recipe=recipe, verbose=False)
        predictor.save(path)
        print(f"test mae in month {month}: {predictor.evaluate(sales[months == month])['mae']:.2f}")
