"""Fit, evaluate, save and reload a predictor, on scikit-learn's breast cancer dataset."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import autostack

cancer = load_breast_cancer(as_frame=True)
table = cancer.data.assign(diagnosis=cancer.target_names[cancer.target])
train, test = train_test_split(table, stratify=table["diagnosis"], random_state=0)

predictor = autostack.fit(train, label="diagnosis", time_limit=10)

print(predictor.leaderboard(test).drop(columns="note").head(8).to_string())
for metric, score in predictor.evaluate(test).items():
    print(f"test {metric}: {score:.4f}")

with tempfile.TemporaryDirectory() as directory:
    path = Path(directory) / "cancer.autostack"
    predictor.save(path)
    print(autostack.load(path).predict_proba(test).head())
