"""Use autostack with scikit-learn and Optuna.

This cross-validates a stack as a scikit-learn estimator, adds an SVC to a stack and tunes it, logs
progress through a callback, and reads the resulting Optuna study.
"""

from optuna.distributions import FloatDistribution
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.svm import SVC

import autostack

cancer = load_breast_cancer(as_frame=True)
recipe = autostack.Recipe.load("fast", families=["linear"])

classifier = autostack.StackClassifier(recipe=recipe, time_limit=None)
scores = cross_val_score(classifier, cancer.data, cancer.target, cv=3, scoring="roc_auc")
print(f"test AUC by fold: {scores}")


def log_score(bag):
    """Print the out-of-fold score of `bag`, the fold models of one model configuration."""
    # With MLflow: mlflow.log_metric(f"{bag.model}.{bag.metric}", bag.score, step=bag.repeats)
    print(f"{bag.elapsed:.1f} s: {bag.model} has a {bag.metric} of {bag.score:.4f}")


train, test = train_test_split(cancer.frame, random_state=0)
recipe = recipe.with_estimator(SVC(), {"C": FloatDistribution(0.1, 100, log=True)})
predictor = autostack.fit(train, "target", recipe=recipe, callback=log_score, verbose=False)
print(predictor.studies["svc_L1"].best_params)  # The suffix L1 means layer 1.
print(f"test AUC: {predictor.evaluate(test)['roc_auc']:.4f}")
