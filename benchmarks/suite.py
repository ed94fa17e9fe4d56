"""Load benchmark datasets from a directory and split them into training and test rows.

The directory has one of two layouts:

- CSV or Parquet files, one per dataset, whose last column is the label.
- Predefined splits: NAME/train.parquet and NAME/test.parquet for each dataset, and an `index.json`
  that lists an object per dataset with its `name`, its `label` column and its `problem` ("binary",
  "multiclass" or "regression").
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

READERS_BY_SUFFIX = {".csv": pd.read_csv, ".parquet": pd.read_parquet}
TEST_FRACTION = 1 / 3
MAX_NUMERIC_CLASS_COUNT = 10  # A numeric label with more distinct values means regression.


@dataclass(frozen=True)
class Dataset:
    """One train/test split of a benchmark dataset.

    Attributes:
        label: The name of the label column.
        problem_type: "binary", "multiclass" or "regression".
        train: The training rows, including the label column.
        test: The test rows, including the label column.
    """

    label: str
    problem_type: str
    train: pd.DataFrame
    test: pd.DataFrame


def list_dataset_names(directory: Path) -> list[str]:
    """List the datasets in a directory.

    Args:
        directory: A directory in either layout.

    Returns:
        The names in `index.json` if there are any, otherwise the stems of the data files.
    """
    return list(_read_index(directory) or _find_data_files(directory))


def load_dataset(directory: Path, name: str, split: int) -> Dataset:
    """Read a dataset and split it into training and test rows.

    Args:
        directory: A directory in either layout.
        name: The dataset's name.
        split: 0 selects the predefined split, if there is one. Otherwise this is the seed that
            samples `TEST_FRACTION` of the rows for testing, stratified by class.

    Returns:
        The split dataset.
    """
    metadata = _read_index(directory).get(name)
    if metadata:
        label = metadata["label"]
        problem_type = metadata["problem"]
        train = pd.read_parquet(directory / name / "train.parquet")
        test = pd.read_parquet(directory / name / "test.parquet")
        if split == 0:
            return Dataset(label, problem_type, train, test)
        frame = pd.concat([train, test], ignore_index=True)
    else:
        path = _find_data_files(directory)[name]
        frame = READERS_BY_SUFFIX[path.suffix](path)
        label = frame.columns[-1]
        frame = frame.dropna(subset=label)
        problem_type = _infer_problem_type(frame[label])
    strata = frame if problem_type == "regression" else frame.groupby(label, observed=True)
    test = strata.sample(frac=TEST_FRACTION, random_state=split)
    train = frame.drop(test.index).sample(frac=1, random_state=split)
    return Dataset(label, problem_type, train, test)


def _read_index(directory: Path) -> dict[str, dict[str, str]]:
    """Return the objects in `index.json` by dataset name, or an empty dict without that file."""
    path = directory / "index.json"
    if not path.exists():
        return {}
    return {metadata["name"]: metadata for metadata in json.loads(path.read_text())}


def _find_data_files(directory: Path) -> dict[str, Path]:
    paths = sorted(directory.iterdir())
    return {path.stem: path for path in paths if path.suffix in READERS_BY_SUFFIX}


def _infer_problem_type(labels: pd.Series) -> str:
    if labels.nunique() == 2:
        return "binary"
    if pd.api.types.is_numeric_dtype(labels) and labels.nunique() > MAX_NUMERIC_CLASS_COUNT:
        return "regression"
    return "multiclass"
