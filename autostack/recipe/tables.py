"""Recipes as nested dicts, before validation: reading TOML files, and merging overrides."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autostack.errors import InputError, suggest_name

BUILTIN_DIRECTORY = Path(__file__).parents[1] / "recipes"  # in a wheel
if not BUILTIN_DIRECTORY.is_dir():
    BUILTIN_DIRECTORY = Path(__file__).parents[2] / "recipes"  # in a source checkout


def read_recipe_file(source: object, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return a recipe, given by name or path, as nested dicts merged over what it `extends`.

    `extended_by` is the chain of files that led here. A relative path is resolved against the
    directory of the last one.
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"recipe must be a name, a file path or a Recipe; got {source!r}.")
    builtin_paths = {path.stem: path for path in sorted(BUILTIN_DIRECTORY.glob("*.toml"))}
    directory = extended_by[-1].parent if extended_by else Path()
    path = builtin_paths.get(str(source), directory / Path(source).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"Recipe {str(source)!r} not found. {suggest_name(source, builtin_paths)}")
    if path in extended_by:
        raise InputError(f"Invalid recipe: extends: {path} extends itself; remove the cycle.")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}") from error
    base = table.pop("extends", None)
    return merge_tables({} if base is None else read_recipe_file(base, (*extended_by, path)), table)


def expand_dotted_key(key: str, value: Any) -> dict[str, Any]:
    """Convert `("layer.2.trials", 5)` to `{"layer": {"2": {"trials": 5}}}`."""
    first_key, _, remaining_keys = key.partition(".")
    return {first_key: expand_dotted_key(remaining_keys, value) if remaining_keys else value}


def merge_tables(base: Any, changes: Mapping[Any, Any], table_name: str = "") -> dict[str, Any]:
    """Merge `changes` into a copy of `base` recursively, converting their keys to strings.

    A `base` that is not a dict counts as empty. In a portfolio, `false` removes a model config,
    so that config must exist in `base`.
    """
    base = base if isinstance(base, dict) else {}
    merged = dict(base)
    for key, value in changes.items():
        if table_name == "portfolio" and value is False and key not in base:
            hint = suggest_name(key, base)
            raise InputError(f"Invalid recipe: no portfolio.{key} to remove. {hint}")
        is_table = isinstance(value, dict)
        merged[str(key)] = merge_tables(merged.get(str(key)), value, key) if is_table else value
    return merged
