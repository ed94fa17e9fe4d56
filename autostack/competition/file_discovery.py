"""Finding a competition's training, test and sample submission files by their names.

A competition is a Kaggle-style task. Its sample submission is the example output that shows the
required rows and columns. Files are matched by their stem: the lowercase name without the table
suffix, such as `.csv.gz`. Each table tries these rules in order, until one matches a file:

    table    the stem                                     example
    train    1. is "train" or "training"                  train.csv
             2. contains "train", but not "sample"        sales_train_v2.csv
             3. contains "train"                          train_sample.csv
    test     as for train, with "test"                    test.csv
    sample   1. has "sample" or "example", then "submi"   sample_submission.csv
             2. is not exactly "submission"               gender_submission.csv
             3. is anything                               submission.csv

A stem is tried for the sample if it contains "submi", or contains "sample" and does not name the
training or test table. Only the other stems are tried for train and test. `submission` is last
because it is probably the output of an earlier run.
"""

import re
from pathlib import Path
from typing import Any

from autostack.data.io.readers import TABLE_SUFFIX
from autostack.errors import InputError

# `train_sample` and `sampletest` are subsets of the data; `contest_sample` is a sample submission.
_SAMPLE_STEM = re.compile(r".*submi|(?!(.*([^a-z]|sample))?(train|test)).*sample")
_PREDICTION_STEM = re.compile(
    r"submi(ssion|t)(?![a-z])|(?<![a-z])solution|ground.?truth|answer.?key"
)


def find_files(directory: Path, **overrides: object) -> dict[str, Any]:
    """Find the three input tables of a competition.

    Args:
        directory: The directory to search, without its subdirectories.
        **overrides: Table sources for `train`, `test` or `sample`, used instead of searching
            unless None. A path is taken relative to `directory` if it exists there.

    Returns:
        Maps the table names "train", "test" and "sample", in this order, to a path or an override.

    Raises:
        InputError: `directory` does not exist, or no file or several files match one table.
    """
    if not directory.is_dir():
        raise InputError(f"The competition directory {directory} does not exist.")
    visible = list_visible_paths(directory)
    table_paths = [path for path in visible if TABLE_SUFFIX.search(path.name.lower())]
    stems = {path: get_stem(path) for path in table_paths}
    sample_paths = [path for path, stem in stems.items() if _SAMPLE_STEM.match(stem)]
    data_paths = [path for path in stems if path not in sample_paths]

    def find_file(name: str, paths: list[Path], *patterns: str) -> object:
        """Return table `name`'s override, or the only match of the first pattern that has any."""
        if (source := overrides.get(name)) is not None:
            is_in_directory = isinstance(source, str | Path) and (directory / source).exists()
            return directory / str(source) if is_in_directory else source
        for pattern in patterns:
            matches = [path for path in paths if re.fullmatch(pattern, stems[path])]
            if len(matches) == 1:
                return matches[0]
            if matches:
                listing = ", ".join(path.name for path in matches)
                raise InputError(f"Found several {name} files: {listing}. Pass one as --{name}.")
        raise InputError(f"Found no {name} file in {directory}. Specify it with --{name}.")

    train = find_file("train", data_paths, "train(ing)?", "(?!.*sample).*train.*", ".*train.*")
    test = find_file("test", data_paths, "test(ing)?", "(?!.*sample).*test.*", ".*test.*")
    sample_patterns = (".*(sample|example).*submi.*", "(?!submission$).*", ".*")
    sample = find_file("sample", sample_paths, *sample_patterns)
    return {"train": train, "test": test, "sample": sample}


def list_visible_paths(directory: Path) -> list[Path]:
    """List a directory, without hidden files and Excel's lock files (`~$train.xlsx`)."""
    return [path for path in sorted(directory.iterdir()) if not path.name.startswith((".", "~"))]


def get_stem(path: Path) -> str:
    """Return a file's lowercase name without its table suffix."""
    return TABLE_SUFFIX.sub("", path.name.lower())


def is_prediction_file(path: Path) -> bool:
    """Return whether a file's name denotes a submission or the test rows' labels."""
    return bool(_PREDICTION_STEM.search(get_stem(path)))
