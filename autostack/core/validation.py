"""Validation of the options that do not depend on the training table."""

import math
import os
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Literal, TypeGuard

from autostack.errors import InputError

_MIN_MEMORY_LIMIT_BYTES = 100_000_000


def is_number(value: object) -> TypeGuard[float]:
    """Return whether `value` is a Python or NumPy real number other than a bool."""
    return isinstance(value, Real) and not isinstance(value, bool)


def is_integer(value: object) -> TypeGuard[int]:
    """Return whether `value` is a Python or NumPy integer other than a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_time_limit(value: object) -> float | Literal["auto"] | None:
    """Validate the `time_limit` option.

    Args:
        value: A positive number of seconds, "auto" for the default limit, or None for no limit.

    Returns:
        The number of seconds as a float, "auto" or None.

    Raises:
        InputError: If `value` is anything else.
    """
    if is_number(value) and value > 0:
        return float(value)
    if value is None or value == "auto":
        return None if value is None else "auto"
    raise InputError(f"time_limit must be a number of seconds above 0; got {value!r}.")


def check_seed(value: object) -> int:
    """Validate the `seed` option.

    Args:
        value: An integer in [0, 2**32 - 1].

    Returns:
        `value` as an int.

    Raises:
        InputError: If `value` is anything else.
    """
    if is_integer(value) and 0 <= value < 2**32:
        return int(value)
    raise InputError(f"seed must be an integer in [0, 2**32 - 1]; got {value!r}.")


def check_n_jobs(value: object) -> int:
    """Validate the `n_jobs` option.

    Args:
        value: A nonzero integer. As in joblib, -1 means all cores.

    Returns:
        `value` as an int.

    Raises:
        InputError: If `value` is anything else.
    """
    if is_integer(value) and value:
        return int(value)
    raise InputError(f"n_jobs must be a number of workers, or -1 for all cores; got {value!r}.")


def check_memory_limit(value: object) -> float:
    """Validate the `memory_limit` option.

    Args:
        value: A number of bytes, a string with a unit such as "4GB", or None for no limit.

    Returns:
        The limit in bytes, or infinity for None.

    Raises:
        InputError: If `value` is not a size or is below 100 MB. Such a small number was probably
            meant in another unit, which cannot be inferred.
    """
    if value is None:
        return math.inf
    from pydantic import ByteSize, TypeAdapter

    with suppress(ValueError):
        limit_bytes = TypeAdapter(ByteSize).validate_python(str(value))
        if limit_bytes >= _MIN_MEMORY_LIMIT_BYTES:
            return limit_bytes
    expected = "at least 100 MB, as a number of bytes or a string such as '4GB'"
    raise InputError(f"memory_limit must be {expected}; got {value!r}.")


def check_checkpoint(value: object) -> Path | None:
    """Validate the `checkpoint` option.

    Args:
        value: The path of the checkpoint directory, or None to disable checkpoints.

    Returns:
        The path with `~` expanded, or None.

    Raises:
        InputError: If `value` is an empty string, or is neither a path nor None.
    """
    if value is not None and not (value and isinstance(value, str | os.PathLike)):
        raise InputError(f"checkpoint must be the path of a directory; got {value!r}.")
    return Path(value).expanduser() if value else None


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """Validate an integer argument.

    Args:
        name: The parameter's name, for the error message.
        value: The argument.
        minimum: The lowest valid value.

    Returns:
        `value` as an int.

    Raises:
        InputError: If `value` is not an integer, or is less than `minimum`.
    """
    if is_integer(value) and value >= minimum:
        return int(value)
    raise InputError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
