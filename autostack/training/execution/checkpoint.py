"""A directory that stores the completed work of a fit, so that a killed fit can resume.

The directory holds a JSON manifest with hashes of the fit's inputs, and one pickle file for each
record, named `<sequence number>-<milliseconds spent>-<topic>.pickle`. A record is any picklable
object, and a topic is the name of an ordered list of records, such as "folds". A recipe is the
configuration of a fit: its models, cross-validation and stack layers.
"""

import json
import math
import pickle
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import joblib

from autostack.core import write_atomically
from autostack.errors import InputError, OutputError
from autostack.training.progress import Progress

_MANIFEST_NAME = "autostack-checkpoint.json"
_MISMATCH_DESCRIPTIONS = {
    "autostack": "a different autostack version",
    "is_timed": "a different kind of time_limit (None or a number)",
    "warm_start": "a different warm_start",
    "data": "different training data",
    "recipe": "a different recipe",
    "options": "a different metric or seed",
    "quantiles": "different quantiles",
}


class Checkpoint:
    """The records of one fit, grouped by topic.

    Args:
        directory: The checkpoint directory, which is created if it does not exist. If it is None,
            nothing is written and there are no records.
        time_limit: The current `fit` call's time limit in seconds, or infinity.
        progress: Provides that call's elapsed time, and logs messages.

    Attributes:
        spent_seconds: The time that earlier `fit` calls spent. `validate_and_resume` sets it.
        initial_time_limit: The time limit of the call that created the checkpoint. It determined
            how many rows were sampled, so a resumed call must sample with the same value.

    Raises:
        InputError: `directory` is not accessible, or is neither empty nor a checkpoint.
    """

    def __init__(self, directory: Path | None, time_limit: float, progress: Progress) -> None:
        self._directory = directory
        self._progress = progress
        self._has_write_failed = False
        self._is_timed = math.isfinite(time_limit)
        self._sequence_number = 0
        self._manifest = _read_manifest(directory) if directory else {}
        self.spent_seconds = 0.0
        self.initial_time_limit: float = self._manifest.get("time_limit", time_limit)

    def validate_and_resume(self, get_inputs: Callable[[], dict[str, object]]) -> None:
        """Write a new checkpoint's manifest, or check an existing one and read `spent_seconds`.

        Args:
            get_inputs: Returns all that the fit's result depends on, by key of
                `_MISMATCH_DESCRIPTIONS`. It is called only if there is a directory.

        Raises:
            InputError: The checkpoint was created with other inputs or another autostack version.
            OutputError: The manifest cannot be written.
        """
        if self._directory is None:
            return
        expected = {key: joblib.hash(item, coerce_mmap=True) for key, item in get_inputs().items()}
        expected |= {"autostack": version("autostack"), "is_timed": self._is_timed}
        if not self._manifest:
            self._manifest = expected | {"time_limit": self.initial_time_limit}
            with write_atomically(self._directory / _MANIFEST_NAME) as temporary_path:
                temporary_path.write_text(json.dumps(self._manifest))
        for key, mismatch in _MISMATCH_DESCRIPTIONS.items():
            if self._manifest.get(key) != expected[key]:
                cause = f"checkpoint {self._directory} was created with {mismatch}"
                raise InputError(f"{cause}. Delete it, or pass another directory.")
        if paths := sorted(self._directory.glob("*.pickle")):
            sequence_number, milliseconds, _ = paths[-1].name.split("-", 2)
            self._sequence_number = int(sequence_number)
            self.spent_seconds = int(milliseconds) / 1000
            message = f"Resuming from {self._directory}, after {self.spent_seconds:.0f} s of work."
            self._progress.log_info(message)

    def write_record(self, topic: str, record: object) -> bool:
        """Append a record to a topic. A failed write logs a warning and disables later writes.

        Args:
            topic: The topic, which becomes part of the file name.
            record: An object that cloudpickle can serialize.

        Returns:
            Whether the record was written.
        """
        if self._directory is None or self._has_write_failed:
            return False
        self._sequence_number += 1
        milliseconds = 1000 * (self.spent_seconds + self._progress.elapsed_seconds)
        path = self._directory / f"{self._sequence_number:07}-{milliseconds:.0f}-{topic}.pickle"
        try:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                cloudpickle.dump(record, file)
        except OutputError as error:
            self._has_write_failed = True
            self._progress.log_warning(f"The fit continues without checkpointing. {error}")
            return False
        return True

    def read_records(self, topic: str) -> Iterator[Any]:
        """Read the stored records of one topic.

        Args:
            topic: The name under which the records were written.

        Yields:
            Each record, oldest first.

        Raises:
            InputError: A record's file cannot be read or unpickled.
        """
        yield from map(_read_record, self._list_files(topic))

    def read_last_record(self, topic: str) -> Any:
        """Read the newest record of one topic.

        Args:
            topic: The name under which the records were written.

        Returns:
            The record, or None if the topic has none.

        Raises:
            InputError: A record's file cannot be read or unpickled.
        """
        paths = self._list_files(topic)
        return _read_record(paths[-1]) if paths else None

    def remove_records(self, topic: str) -> None:
        """Delete all records of `topic`.

        Args:
            topic: The name under which the records were written, or a glob pattern of names.
        """
        for path in self._list_files(topic):
            path.unlink()

    def _list_files(self, topic: str) -> list[Path]:
        """Return the paths of the records of `topic`, oldest first."""
        return sorted(self._directory.glob(f"*-{topic}.pickle")) if self._directory else []


def _read_record(path: Path) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except Exception as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to resume.") from error


def _read_manifest(directory: Path) -> dict[str, Any]:
    """Create `directory` if needed, and return its manifest, or {} if it has no visible files."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if not any(directory.glob("[!.]*")):
            return {}
        return dict(json.loads((directory / _MANIFEST_NAME).read_bytes()))
    except (FileExistsError, FileNotFoundError, json.JSONDecodeError) as error:
        message = f"{directory} is not a checkpoint. Pass a new or empty directory as checkpoint."
        raise InputError(message) from error
    except OSError as error:
        raise InputError(f"Cannot use checkpoint {directory}: {error.strerror}.") from error
