"""Override a built-in recipe's model families, folds and layers, on the diabetes dataset."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import autostack

train, test = train_test_split(load_diabetes(as_frame=True).frame, random_state=0)

recipes = {
    "bootstrap": autostack.Recipe.load("bagging", families=["extra_trees"]),
    "three layers": autostack.Recipe.load(
        layers=3, folds=4, trials=0, families=["linear", "kernel"]
    ),
}
for name, recipe in recipes.items():
    # Without a time limit the whole recipe runs, and the result is deterministic.
    predictor = autostack.fit(train, "target", recipe=recipe, time_limit=None, verbose=False)
    print(f"{name}: test rmse {predictor.evaluate(test)['rmse']:.1f}")
