"""The files of pretrained models, from the Hugging Face Hub or from a local directory.

A saved predictor holds no pretrained weights and no path. It holds a `PretrainedModel`, whose
checksum ensures that it is only ever used with the weights that it was fitted with.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

from autostack.core.records import record
from autostack.core.threads import LAZY_IMPORT_LOCK
from autostack.errors import PretrainedModelError, describe_error

DIRECTORY_VARIABLE = "AUTOSTACK_MODEL_DIRECTORY"
DOWNLOAD_TIMEOUT_SECONDS = 300.0
# `name` or `owner/name`, then an optional `@revision`. No part starts with a dot, so a name from a
# saved file cannot lead out of the model directory.
REFERENCE_PATTERN = r"^(\w[\w.-]*/)?\w[\w.-]*(@\w[\w.-]*)?$"


@record("pretrained_model")
class PretrainedModel:
    """The identity of a pretrained model.

    Attributes:
        name: Its repository on the Hub, which is also its path within the model directory.
        revision: Its commit, or None if it came from the model directory and none was requested.
        checksum: The SHA-256 digest of its files' SHA-256 digests, in hexadecimal.
    """

    name: str
    revision: str | None
    checksum: str

    @property
    def reference(self) -> str:
        """`name@revision`, or the name alone if there is no revision."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def locate_files(self, file_names: Sequence[str]) -> Path:
        """Return the directory with the model's files, after downloading them if necessary.

        Args:
            file_names: The files that were passed to `find_model`.

        Raises:
            PretrainedModelError: The files are unavailable, or do not match `checksum`.
        """
        directory, _ = _get_directory(self.reference, file_names, DOWNLOAD_TIMEOUT_SECONDS)
        if _compute_checksum(directory, file_names) != self.checksum:
            raise PretrainedModelError(
                f"The files in {directory} differ from those of {self.reference} that the "
                f"predictor was fitted with. Set {DIRECTORY_VARIABLE} to a directory with the "
                "original model, or fit again."
            )
        return directory


def find_model(
    reference: str, file_names: Sequence[str], timeout_seconds: float = DOWNLOAD_TIMEOUT_SECONDS
) -> PretrainedModel:
    """Identify a model for a new fit, after downloading its files if necessary.

    Args:
        reference: A name, optionally followed by `@revision`.
        file_names: The files that the caller needs.
        timeout_seconds: The maximum time to wait for a download.

    Returns:
        The model's identity.

    Raises:
        PretrainedModelError: The files are unavailable.
    """
    directory, revision = _get_directory(reference, file_names, timeout_seconds)
    name = reference.partition("@")[0]
    return PretrainedModel(name, revision, _compute_checksum(directory, file_names))


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or raise a `PretrainedModelError` that names its extra."""
    try:
        with LAZY_IMPORT_LOCK:
            return import_module(module)
    except ImportError as error:
        fix = f"Install autostack's {extra!r} extra, or: pip install {module}"
        raise PretrainedModelError(f"{module} cannot be imported ({error}). {fix}") from error


def _get_directory(
    reference: str, file_names: Sequence[str], timeout_seconds: float
) -> tuple[Path, str | None]:
    """Return the directory that holds the files, and their revision if it is known."""
    if not re.fullmatch(REFERENCE_PATTERN, reference):
        raise ValueError(f"{reference!r} is not a model name")
    name, _, revision = reference.partition("@")
    if root := os.environ.get(DIRECTORY_VARIABLE):
        directory = Path(root).expanduser() / name
        if missing := [file for file in file_names if not (directory / file).is_file()]:
            raise PretrainedModelError(
                f"{DIRECTORY_VARIABLE} is set, but its subdirectory {name} lacks {missing}."
            )
        return directory, revision or None
    try:
        directory = _download_files(name, revision or None, file_names, timeout_seconds)
    except Exception as error:  # the Hub client also raises the errors of its HTTP library
        raise PretrainedModelError(
            f"{name} could not be downloaded ({describe_error(error)}). To use a local copy, set "
            f"{DIRECTORY_VARIABLE} to a directory that has it in the subdirectory {name}."
        ) from error
    return directory, directory.name  # the cache names a snapshot after its commit


def _download_files(
    name: str, revision: str | None, file_names: Sequence[str], timeout_seconds: float
) -> Path:
    """Return the snapshot in the Hub's cache. If it has all files, it sends no request."""
    with LAZY_IMPORT_LOCK:
        from huggingface_hub import hf_hub_download

    def fetch_files(*, local_files_only: bool) -> Path:
        commit = revision
        for file_name in file_names:
            path = hf_hub_download(
                name, file_name, revision=commit, local_files_only=local_files_only
            )
            commit = Path(path).parent.name  # a branch may move between two requests
        return Path(path).parent

    def run_download() -> None:
        try:
            result.set_result(fetch_files(local_files_only=False))
        except Exception as error:
            result.set_exception(error)

    try:
        return fetch_files(local_files_only=True)
    except FileNotFoundError:
        result: Future[Path] = Future()
    # The client's retries have no overall timeout. An executor's thread would delay the exit.
    Thread(target=run_download, daemon=True).start()
    if not wait([result], timeout_seconds).done:
        raise TimeoutError(f"not finished after {timeout_seconds:.3g} s")
    return result.result()


def _compute_checksum(directory: Path, file_names: Sequence[str]) -> str:
    paths = (directory / file_name for file_name in file_names)
    digests = (_hash_file(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@lru_cache
def _hash_file(path: Path, _modified_ns: int, _size: int) -> bytes:
    """Return the file's digest. Every fold needs it, so it is cached until the file changes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
