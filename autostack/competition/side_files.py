"""Selecting and reading the files that may be side tables, as the `side_tables` option directs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from autostack.competition.file_discovery import get_stem, is_prediction_file, list_visible_paths
from autostack.competition.join_keys import Key
from autostack.competition.join_leakage import check_column_names
from autostack.competition.normalization import concatenate_tables, normalize_table
from autostack.competition.specification import CompetitionSpec
from autostack.data import LogCallback, match_columns, read_table
from autostack.data.io.options import File
from autostack.data.io.readers import TABLE_SUFFIX
from autostack.errors import InputError

type FilePath = str | os.PathLike[str]
type KeySource = str | Sequence[str] | Mapping[str, str] | None
type SideTableOption = bool | FilePath | Sequence[FilePath] | Mapping[FilePath, KeySource]

# The limit is independent of `time_limit` and of free memory, so that every call joins alike.
_MAX_FILE_BYTES = 250_000_000
_COMPRESSION_RATIO = 5  # assumed for every format but plain text
_PLAIN_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".arff")
_TRAIN_WORD = re.compile(r"(?<![a-z])train(?![a-z])")


@dataclass(eq=False)
class SideFile:
    """A candidate side table.

    Attributes:
        files: Its file, or a training and a test file that have the same columns.
        is_requested: Whether the user named it, so that leaving it out is an error.
        key: The key that the user specified, if any.
        key_error: The first error in finding the columns of `key`.
        frame: The normalized table, after `read_side_files`.
        first_row_count: With two files, the number of rows in `frame` from the training file.
        outcome: What was done with it, or why it was left out, as part of a sentence.
        is_joined: Whether its columns are in the joined tables.
    """

    files: list[File]
    is_requested: bool = False
    key: Key | None = None
    key_error: str = ""
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    first_row_count: int = 0
    outcome: str = ""
    is_joined: bool = False

    @property
    def name(self) -> str:
        """Its file names."""
        return " + ".join(Path(file).name for file in self.files)

    @property
    def stem(self) -> str:
        """The prefix of its joined columns."""
        stem = get_stem(Path(self.files[0]))
        return _TRAIN_WORD.sub("", stem).strip("_-. ") or stem if len(self.files) > 1 else stem


def parse_side_table_flags(texts: list[str]) -> dict[FilePath, KeySource]:
    """Convert arguments such as `airports.csv:dest=faa` to the value of `side_tables`."""
    keys: dict[FilePath, KeySource] = {}
    for text in texts:
        drive, rest = os.path.splitdrive(text)
        path, _, columns = rest.partition(":")
        pairs = (column.partition("=") for column in columns.split(",") if column)
        keys[drive + path] = {name: other or name for name, _, other in pairs} or None
    return keys


def list_side_files(
    directory: Path, option: SideTableOption, used_sources: Sequence[object]
) -> list[SideFile]:
    """List the files that `option` names, and then the other files of `directory`.

    Args:
        directory: The competition directory.
        option: The value of `side_tables`.
        used_sources: The sources that have another purpose, starting with the training table.
            Side tables are parsed with the options of that one, if it is a `File`.

    Returns:
        The candidates. One that must not be read has the reason as its `outcome`.

    Raises:
        InputError: `option` has an invalid type.
    """
    template = used_sources[0] if isinstance(used_sources[0], File) else File("")
    template = replace(template, sheet=None, header_line=None)
    candidates = []
    for source, key in _parse_option(option).items():
        path = Path(source).expanduser()
        path = directory / path if (directory / path).exists() else path
        file = replace(source if isinstance(source, File) else template, path=path)
        candidates.append(SideFile([file], is_requested=True, key=_parse_key(key)))
    sources = [*used_sources, *(candidate.files[0] for candidate in candidates)]
    used_paths = {
        Path(s).expanduser().resolve() for s in sources if isinstance(s, str | os.PathLike)
    }
    for path in list_visible_paths(directory):
        if path.resolve() not in used_paths:
            reason = _explain_skipping(path) if option is True else "side_tables does not name it"
            candidates.append(SideFile([replace(template, path=path)], outcome=reason))
    return candidates


def read_side_files(
    candidates: list[SideFile], spec: CompetitionSpec, log: LogCallback
) -> list[SideFile]:
    """Read each candidate that has no `outcome`, and set its `frame` or else its `outcome`.

    Returns:
        The candidates, with each pair such as `train_identity` and `test_identity` as one.
    """
    readable = [candidate for candidate in candidates if not candidate.outcome]
    by_name = {candidate.name.lower(): candidate for candidate in readable}
    merged = []
    for name, candidate in by_name.items():
        partner = by_name.get(_TRAIN_WORD.sub("test", name)) if _TRAIN_WORD.search(name) else None
        if partner:
            merged.append(_read_pair(candidate, partner, spec, log))
    paired = [file for pair in merged if pair for file in pair.files]
    remaining = [candidate for candidate in candidates if candidate.files[0] not in paired]
    for candidate in remaining:
        try:
            if not candidate.outcome:
                frame = read_table(candidate.files[0], log)
                check_column_names(frame, spec)
                if frame.empty:
                    raise InputError("it has no rows")
                candidate.frame = normalize_table(frame)
        except InputError as error:
            candidate.outcome = str(error).removesuffix(".")
    return [*filter(None, merged), *remaining]


def _read_pair(
    train: SideFile, test: SideFile, spec: CompetitionSpec, log: LogCallback
) -> SideFile | None:
    """Concatenate two halves of one table. Return None if they are not that, or are invalid."""
    try:
        first = read_table(train.files[0], log)
        second = match_columns(read_table(test.files[0], log), first.columns)
        check_column_names(first, spec)
        if set(first.columns) != set(second.columns) or first.empty or second.empty:
            return None
        first, second = normalize_table(first), normalize_table(second[first.columns])
    except InputError:  # each file is then read separately, and reports its error
        return None
    frame = concatenate_tables(first, second)
    # A row that both files have, such as a customer's profile, must not count twice.
    hashes = pd.util.hash_pandas_object(frame, index=False)
    is_repeated = hashes.isin(hashes.iloc[: len(first)]) & (frame.index >= len(first))
    frame = frame[~is_repeated].reset_index(drop=True)
    return replace(train, files=train.files + test.files, frame=frame, first_row_count=len(first))


def _parse_option(option: object) -> dict[FilePath, object]:
    """Return the key, or None, of each file that `side_tables` names."""
    if isinstance(option, bool):
        return {}
    sources = [option] if isinstance(option, str | os.PathLike) else option
    if not isinstance(sources, list | tuple | Mapping) or not all(
        isinstance(source, str | os.PathLike) for source in sources
    ):
        expected = "True, False, a list of files, or a dict of keys by file"
        raise InputError(f"side_tables must be {expected}; got {repr(option)[:80]}.")
    return dict(sources) if isinstance(sources, Mapping) else dict.fromkeys(sources)


def _parse_key(key: object) -> Key | None:
    if key is None:
        return None
    names = [key] if isinstance(key, str) else key
    pairs = []
    if isinstance(names, Iterable):
        pairs = list(names.items()) if isinstance(names, Mapping) else [(n, n) for n in names]
    if not pairs or not all(isinstance(name, str) for pair in pairs for name in pair):
        expected = "a column name, a list of them, or a dict of its columns by training column"
        raise InputError(f"A key in side_tables must be {expected}; got {key!r}.")
    return dict(pairs)


def _explain_skipping(path: Path) -> str:
    """Return why a file of the directory is not read, or "" if it is."""
    if not TABLE_SUFFIX.search(path.name.lower()) or not (path.is_file() or path.is_dir()):
        return "it is not a table file"
    if is_prediction_file(path):
        return "its name denotes a submission or a solution"
    size = sum(part.stat().st_size for part in (path, *path.rglob("*")) if part.is_file())
    max_size = _MAX_FILE_BYTES / (
        1 if path.suffix.lower() in _PLAIN_SUFFIXES else _COMPRESSION_RATIO
    )
    if size > max_size:
        hint = "To join it, name it in side_tables (--side-table)"
        return f"it is larger than {max_size / 1e6:.0f} MB. {hint}"
    return ""
