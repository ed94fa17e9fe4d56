"""The categorical encoder, and the rules by which two texts are the same category.

`export/category_keys.py` expresses the same rules in ONNX operators.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from autostack.core import Array, record
from autostack.data import strings
from autostack.data.strings import BOOLEAN_TOKENS, sort_by_frequency

_MAX_ALIAS_FRACTION = 0.05  # of a level's rows; a more frequent variant may mean something else
GROUPED_INTEGER = re.compile(r"\d{1,3}(([ ']\d{3})+|(,\d{3}){2,}|(\.\d{3}){4,})")  # no IP address
_MAX_SYMBOL_LENGTH = 2  # case distinguishes `Aa` from `aa`, and `mW` from `MW`


@record("category_column")
class CategoricalEncoder:
    """Encodes a value as the index of its level, or as NaN if it matches none."""

    name: str
    levels: tuple[str, ...]  # by descending frequency; "" is the missing value
    aliases: tuple[str, ...] = ()  # rare variants that were merged into a level
    missing_code: int | None = None  # for a missing value, if "" is no level

    kind: ClassVar[str] = "category"
    is_category: ClassVar[list[bool]] = [True]

    @cached_property
    def exact_codes(self) -> dict[str, int]:
        """The code of each level, by its text or, for a rare level, by its hash."""
        codes = {_get_keys(level)[0]: code for code, level in enumerate(self.levels)}
        return codes if self.missing_code is None else codes | {"": self.missing_code}

    @cached_property
    def fuzzy_codes(self) -> dict[str, float]:
        """The code by `get_fuzzy_key` or its hash. It is NaN for a key that levels share."""
        codes: dict[str, float] = {}
        for code, level in enumerate(self.levels):
            key = _get_keys(level)[1]
            codes[key] = np.nan if key in codes else code
        keys = codes.keys() - {""}
        has_word = {"yes", "no", "true", "false"} & keys and not any(map(str.isdigit, keys))
        if has_word or any(keys <= set(pair) for pair in BOOLEAN_TOKENS):  # no count or alphabet
            for tokens in zip(*BOOLEAN_TOKENS, strict=True):  # JSON's `true` for a sheet's `Yes`
                if len(matches := codes.keys() & tokens) == 1:
                    codes |= dict.fromkeys(tokens, codes[matches.pop()])
        return codes

    def encode(self, column: pd.Series) -> Array:
        indices, texts = strings.factorize_text(column, allow_unused=True)
        return self.encode_texts(texts).take(indices, axis=0)

    def encode_texts(self, texts: Iterable[str]) -> Array:
        return np.array([self._find_code(_normalize_level(text)) for text in texts], float)[:, None]

    def _find_code(self, level: str) -> float:
        exact, fuzzy = self.exact_codes, self.fuzzy_codes
        lookups = (exact, str), (exact, _normalize_separators), (fuzzy, get_fuzzy_key)
        for codes, get_key in lookups:
            if (key := get_key(level)) in codes or (key := strings.hash_text(key)) in codes:
                return codes[key]
        return np.nan


def fit_categorical(name: str, text_counts: dict[str, int]) -> CategoricalEncoder:
    """Fit on each text's row count. Rare variants of a word are merged; numbers never are."""
    counts: Counter[str] = Counter()
    for text, count in text_counts.items():
        counts[_normalize_level(text.strip())] += count
    variants = defaultdict(list)
    alias_counts: dict[str, int] = {}
    for level in sort_by_frequency(counts):
        variants[get_fuzzy_key(level)].append(level)
    for key, (level, *others) in variants.items():
        row_count = sum(counts[other] for other in others)
        is_rare = 0 < row_count <= _MAX_ALIAS_FRACTION * (counts[level] + row_count)
        if is_rare and len(key) > _MAX_SYMBOL_LENGTH and strings.parse_float(key) is None:
            counts[level] += row_count
            alias_counts |= {other: counts.pop(other) for other in others}
    return CategoricalEncoder(name, sort_by_frequency(counts), sort_by_frequency(alias_counts)[:5])


def hash_level(level: str) -> str:
    """Replace a level with the hashes of its two keys. "" and yes/no words identify nobody."""
    key = get_fuzzy_key(level)
    is_generic = not level or key in strings.BOOLEAN_VALUES
    return level if is_generic else f"{strings.hash_text(level)} {strings.hash_text(key)}"


def _get_keys(level: str) -> list[str]:
    """Return the keys of a stored level for exact and for fuzzy matching."""
    is_hashed = level.startswith(strings.HASH_PREFIX)
    return level.split(" ") if is_hashed else [level, get_fuzzy_key(level)]


def _normalize_level(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)  # converts no-break spaces and full-width letters
    return "" if strings.is_missing(text) else str(strings.BOOLEANS.get(text.lower(), text))


def _normalize_separators(level: str) -> str:
    """Undo a spreadsheet's number formatting: `3,10` is `3.10`, and `1,234,567` is `1234567`."""
    is_grouped = GROUPED_INTEGER.fullmatch(level)
    return re.sub(r"\D", "", level) if is_grouped else level.replace(",", ".")


def get_fuzzy_key(level: str) -> str:
    """Normalize case, spacing, punctuation, a final period, and the notation of a number."""
    key = strings.decode_bytes_literal(level).casefold().translate(strings.ASCII_PUNCTUATION)
    key = " ".join(key.replace(",", ".").replace("\0", " ").split()).removesuffix(".") or level
    is_number = key[-1:].isdigit() and not re.search(r",\d{3}$", level)
    value = strings.parse_value(key) if is_number else key
    is_overflow = value in (np.inf, -np.inf)  # a hexadecimal ID such as `12e4567`
    return str(value).removesuffix(".0") if is_number and not is_overflow else key
