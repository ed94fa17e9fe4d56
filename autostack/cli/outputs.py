"""Validating and writing output files, so that no error, Ctrl-C or full disk loses a fit."""

import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import autostack
from autostack.errors import (
    IncompleteFitError,
    InputError,
    Interrupted,
    OutputError,
    SubmissionError,
    UndefinedScoreError,
    describe_error,
)
from autostack.training.execution.deadline import Deadline, defer_interrupt

if TYPE_CHECKING:
    from autostack.multi_label import MultiLabelPredictor
    from autostack.predictor import Predictor

type Writer = Callable[[Path], None]
type Paths = Sequence[Path | None]

_SIGINT_EXIT_STATUS = 130  # the shell convention: 128 + the signal number


def resolve_output(output: Path | None, default: Path) -> Path:
    """Choose the output path. Only an explicit `--output` may overwrite an existing file.

    Args:
        output: The value of `--output`, or None if the flag is absent.
        default: The command's default output path.

    Returns:
        `output` if it is set, otherwise `default`.

    Raises:
        InputError: `output` is None and `default` exists.
    """
    if output is None and default.exists():
        raise InputError(f"{default} exists. Pass -o {default} to overwrite it, or another path.")
    return output or default


def check_outputs(*, inputs: Paths, tables: Paths = (), non_tables: Paths = ()) -> None:
    """Validate a command's output paths before it does any work. None entries are skipped.

    Args:
        inputs: The files that the command reads.
        tables: The outputs that are tables, whose suffix selects the file format.
        non_tables: The outputs that may have any suffix: a saved predictor or a report.

    Raises:
        InputError: An output is repeated, is also an input, or is a table with a workbook suffix.
        OutputError: An output cannot be written.
    """
    from autostack.core.atomic_write import check_writable
    from autostack.data.io.writers import check_table_suffix

    for table in tables:
        check_table_suffix(table)
    outputs = [path for path in (*non_tables, *tables) if path]
    existing_inputs = [path for path in inputs if path and path.exists()]
    for output in outputs:
        if sum(path.resolve() == output.resolve() for path in outputs) > 1:
            raise InputError(f"Two outputs have the same path, {output}. Use distinct paths.")
        if output.exists() and any(map(output.samefile, existing_inputs)):
            raise InputError(f"Cannot write {output}: it is one of this command's inputs.")
        check_writable(output)


def write_outputs(
    writers: Mapping[Path | None, Writer], on_failure: Callable[[], None] = lambda: None
) -> None:
    """Write each requested output, in a fallback location if its own path cannot be written.

    The failure of one output does not prevent the others.

    Args:
        writers: Maps an output path to the function that writes it. The key None is skipped.
        on_failure: Called after the last output, if any output was not written in any location.

    Raises:
        typer.Exit: With status 1, after all outputs are written, if any used a fallback location.
        Exception: The error of the first output that was not written. Later errors are printed.
    """
    requested = {path.resolve() for path in writers if path}
    errors = []
    used_fallback = False
    for path, write in writers.items():
        try:
            if path:
                used_fallback |= _write_with_fallback(write, path, requested) != path
        except Exception as error:
            errors.append(error)
    if errors:
        on_failure()
        for later_error in errors[1:]:
            print(f"Error: {describe_error(later_error)}", file=sys.stderr)
        raise errors[0]
    if used_fallback:
        raise typer.Exit(1)


def save_predictors(
    predictors: Iterable[Predictor | MultiLabelPredictor],
    path: Path,
    reason: str,
    *,
    full: bool = False,
) -> None:
    """Save the predictors of a command that cannot finish, and print each path or error.

    Args:
        predictors: The predictors to save.
        path: Where to save. An existing file is never overwritten: the name gets a number instead.
        reason: The sentence that begins each message.
        full: Whether to save the unused models and the out-of-fold predictions too.
    """
    for predictor in predictors:
        try:
            save = partial(predictor.save, full=full)
            saved_path = _write_with_fallback(save, _find_unused_path(path))
        except Exception as error:
            print(f"Error: {describe_error(error)}", file=sys.stderr)
        else:
            summary = predictor.summary()  # with several labels, it names them
            if isinstance(predictor, autostack.Predictor):
                summary += f"; label: {predictor.label}"
            with suppress(OSError):  # after SIGHUP, the terminal is closed
                print(f"{reason} Saved {saved_path}: {summary}.", file=sys.stderr)


@contextmanager
def save_on_error(path: Path) -> Iterator[None]:
    """Save the finished predictors if `compete` fails inside the `with` block.

    Args:
        path: Where to save. An existing file is never overwritten: the name gets a number instead.

    Raises:
        SubmissionError: The failure, after saving.
    """
    try:
        yield
    except SubmissionError as error:
        save_predictors(error.predictors.values(), path, "The submission failed.")
        raise


@contextmanager
def save_on_interrupt(path: Path, *, full: bool = False) -> Iterator[None]:
    """Save the predictors trained so far if Ctrl-C interrupts a fit inside the `with` block.

    `interruption.predictor` is the best predictor of the interrupted fit. `autostack compete` can
    run several fits in sequence, one per column to predict; `interruption.earlier` then holds the
    predictors of the fits that had finished.

    Args:
        path: Where to save. An existing file is never overwritten: the name gets a number instead.
        full: Whether to save the unused models and the out-of-fold predictions too.

    Raises:
        typer.Exit: With status 130, after saving.
        UndefinedScoreError: The fit raised it. Its predictor is saved first.
        IncompleteFitError: Likewise.
    """
    try:
        yield
    except Interrupted as interruption:
        predictors = (*interruption.earlier, interruption.predictor)
        save_predictors(predictors, path, "Interrupted.", full=full)
        raise typer.Exit(_SIGINT_EXIT_STATUS) from None
    except UndefinedScoreError as error:
        save_predictors([error.predictor], path, "The score is undefined.", full=full)
        raise
    except IncompleteFitError as error:
        save_predictors([error.predictor], path, "A label failed.", full=full)
        raise


def _write_with_fallback(write: Writer, path: Path, reserved: Collection[Path] = ()) -> Path:
    """Call `write(path)`, retry in other locations on `OutputError`, and return the path written.

    Any other error would recur in every location, so it propagates at once. A retry avoids the
    `reserved` paths, which later outputs would overwrite. `defer_interrupt` protects the write from
    Ctrl-C:

    - The first Ctrl-C only marks the `Deadline` as interrupted, and the write continues.
    - A second Ctrl-C raises `KeyboardInterrupt`.
    """
    with defer_interrupt(Deadline()):
        try:
            write(path)
        except OutputError as error:
            for candidate in _iterate_fallback_paths(path.name, error):
                fallback = _find_unused_path(candidate, reserved)
                with suppress(OutputError):
                    write(fallback)
                    print(f"Error: {error} Saved to {fallback} instead.", file=sys.stderr)
                    return fallback
            raise
    return path


def _iterate_fallback_paths(file_name: str, error: OutputError) -> Iterator[Path]:
    """Yield paths in the current, home and temporary directories, then prompt for more.

    The prompt appears only in a terminal, and repeats for as long as the caller iterates.
    """
    for get_directory in (Path.cwd, Path.home, tempfile.gettempdir):
        with suppress(OSError, RuntimeError):  # the directory cannot be determined
            yield Path(get_directory(), file_name)
    while sys.stdin and sys.stdin.isatty():
        prompt = f"{error} Free disk space, or enter a path on another disk"
        yield Path(typer.prompt(prompt, file_name, err=True)).expanduser()


def _find_unused_path(path: Path, reserved: Collection[Path] = ()) -> Path:
    """Return the first of `name.ext`, `name.2.ext`, ... that neither exists nor is `reserved`."""
    numbered_paths = (path.with_stem(f"{path.stem}.{number}") for number in count(2))
    candidates = chain([path], numbered_paths)
    return next(item for item in candidates if not item.exists() and item.resolve() not in reserved)
