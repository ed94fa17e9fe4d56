"""Price motor policies with an exposure and a monotone constraint, on synthetic claims."""

import numpy as np
import pandas as pd

import autostack

rng = np.random.default_rng(0)
row_count = 12_000
policies = pd.DataFrame(
    {
        "driver_age": rng.integers(18, 85, row_count),
        "penalty_points": rng.poisson(1.5, row_count),
        "region": rng.choice(["city", "suburb", "country"], row_count),
        "years": rng.uniform(0.1, 1, row_count).round(2),
    }
)
frequency = 0.1 * 1.2 ** policies["penalty_points"] * np.where(policies["driver_age"] < 25, 2, 1)
frequency *= policies["region"].map({"city": 1.4, "suburb": 1.0, "country": 0.7})
policies["cost"] = rng.gamma(2 * rng.poisson(frequency * policies["years"]), 900).round()
train, test = policies[:9_000], policies[9_000:]

# The cost is proportional to the insured time, and a penalty point must never lower the price.
predictor = autostack.fit(
    train,
    "cost",
    metric="tweedie:1.5",
    exposure="years",
    monotone_constraints={"penalty_points": 1},
    time_limit=10,
)
print(f"test cost: {test['cost'].sum():,.0f}; predicted: {predictor.predict(test).sum():,.0f}")

quotes = pd.DataFrame({"penalty_points": range(7), "driver_age": 40, "region": "city", "years": 1})
print(quotes.assign(pure_premium=predictor.predict(quotes).round()).to_string(index=False))
