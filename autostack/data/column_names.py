"""Column names: normalization, fuzzy matching, and what a name says about its column."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable

import pandas as pd

from autostack.data import strings
from autostack.errors import InputError, suggest_name

# `id`, `idx` or `imageid`, but not an English word that ends in "id".
_ID_WORD = re.compile(r"idx|(?!.*(aid|acid|grid|humid|lipid|valid|[lq]uid|solid)$|[bm]id$).*ids?")


def normalize_column_name(name: object) -> str:
    return strings.format_value(name)


def find_column(columns: Iterable[Hashable], name: Hashable, role: str = "") -> str:
    """Return the name in `columns`, a dataframe or its column names, that matches `name`.

    Raises:
        InputError: No column matches. The message mentions the `role`, such as "label".
    """
    if not isinstance(name, Hashable):
        raise InputError(f"The {role} must be a column's name, not a {type(name).__name__}.")
    expected, names = normalize_column_name(name), list(map(str, columns))
    matched = match_names(names, [expected])
    if expected not in matched:
        hint = suggest_name(expected, names)
        raise InputError(f"The table has no {role or 'such'} column {expected!r}. {hint}")
    return names[matched.index(expected)]


def match_columns(frame: pd.DataFrame, expected_names: Iterable[str]) -> pd.DataFrame:
    """Rename the columns of `frame` with `match_names`."""
    matched = match_names(names := frame.columns.tolist(), expected_names)
    return frame if matched == names else frame.set_axis(matched, axis=1)


def match_names(names: Iterable[str], expected_names: Iterable[str]) -> list[str]:
    """Replace each name by its unambiguous match, if any: `Unit Price` by `unit_price`."""
    names = list(names)
    expected, present = set(expected_names), set(names)
    if expected <= present:
        return names
    missing, extra = _group_names(expected - present), _group_names(present - expected)
    unambiguous = [key for key in missing if len(missing[key]) == len(extra[key]) == 1]
    renames = {extra[key][0]: missing[key][0] for key in unambiguous}
    return [renames.get(name, name) for name in names]


def _group_names(names: Iterable[str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        key = unicodedata.normalize("NFKC", str(name)).casefold().strip()
        # A hyphen before a digit may be a sign, as in `lag-1`.
        groups[re.sub(r"[\s_]|-(?!\d)", "", key)].append(name)
    return groups


def split_words(name: str) -> set[str]:
    """Return the lowercase words of a name such as `userId` or `order_date`."""
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_id_name(name: str) -> bool:
    """Return whether a word of a column name denotes an ID: true for `RowId`, false for `width`."""
    return any(map(_ID_WORD.fullmatch, split_words(name)))
