"""Create a submission from a Kaggle-style directory, built here from scikit-learn's wine dataset.

On the command line: autostack compete DIRECTORY --metric log_loss
"""

import tempfile
from pathlib import Path

from sklearn.datasets import load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import autostack

wine = load_wine(as_frame=True).frame.sample(frac=1, random_state=0, ignore_index=True)
wine.insert(0, "Id", [f"W{row_index:03}" for row_index in wine.index])
train, test = train_test_split(wine, random_state=0)

with tempfile.TemporaryDirectory() as directory_name:
    directory = Path(directory_name)
    train.to_csv(directory / "train.csv", index=False)
    test.drop(columns="target").to_csv(directory / "test.csv", index=False)
    sample_submission = test[["Id"]].assign(class_0=1, class_1=0, class_2=0)
    sample_submission.to_csv(directory / "sample_submission.csv", index=False)

    submission = autostack.compete(directory, metric="log_loss", recipe="fast", time_limit=5)
    submission.save(directory / "submission.csv")

print(submission.table.head())
print(f"test log loss: {log_loss(test['target'], submission.table.drop(columns='Id')):.3f}")
