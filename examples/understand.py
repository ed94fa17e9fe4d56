"""Inspect fitted predictors, on scikit-learn's diabetes and wine datasets.

This shows permutation feature importance, Shapley values, conformal prediction intervals and sets,
and the HTML report.
"""

from sklearn.datasets import load_diabetes, load_wine
from sklearn.model_selection import train_test_split

import autostack

train, test = train_test_split(load_diabetes(as_frame=True, scaled=False).frame, random_state=0)
predictor = autostack.fit(train, "target", recipe="fast", verbose=False)

print(predictor.feature_importance(test).head(3))
print(predictor.explain(test.head(2)).round(1).to_string())

intervals = predictor.predict_interval(test, coverage=0.9)
is_covered = test["target"].between(intervals["lower"], intervals["upper"])
print(f"test coverage: {is_covered.mean():.0%}")

predictor.report("diabetes.html", test)

train, test = train_test_split(load_wine(as_frame=True).frame, random_state=0)
predictor = autostack.fit(train, "target", recipe="fast", verbose=False)
print(predictor.predict_set(test.head(3), coverage=0.99))
