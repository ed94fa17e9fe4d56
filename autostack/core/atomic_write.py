"""Atomic file writes: the destination holds either its old content or all of the new content."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from autostack.errors import OutputError


def check_writable(path: Path) -> None:
    """Check that `write_atomically` can write `path`, so that a long job fails before it starts.

    Args:
        path: The destination file, which is neither created nor modified.

    Raises:
        OutputError: If `path` is not a regular file, or no file can be created in its directory.
    """
    with _create_temporary_path(path) as temporary_path:
        temporary_path.touch()


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write `content` with `write_atomically`. A leading `~` in `path` is the home directory."""
    with write_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Provide a temporary path, and rename it to `path` if the `with` block succeeds.

    The file is flushed to disk before the rename. An existing destination keeps its permission
    bits, and a symbolic link is followed.

    Args:
        path: The destination file.

    Yields:
        The path to write to, which has the same file name as `path`.

    Raises:
        OutputError: If `path` is not a regular file, or the block or the rename raises `OSError`.
    """
    with _create_temporary_path(path) as temporary_path:
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path.resolve())


@contextmanager
def _create_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a path in a temporary directory next to `path`, and so on the same file system."""
    try:
        if path.exists() and not path.is_file():
            raise OutputError(f"Cannot write {path}: it is a directory or a device, not a file.")
        with TemporaryDirectory(prefix=".autostack-", dir=path.resolve().parent) as directory:
            yield Path(directory) / path.name
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
