"""Unicode normalization (NFKC) of a character matrix; see `characters.py`.

In Unicode's terms, a *starter* is a character of combining class 0, such as a letter. The other
characters are combining marks, such as accents.
"""

import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np

from autostack.core import Array
from autostack.export.characters import PADDING, compact_rows, translate_characters
from autostack.export.graph import Tensor
from autostack.export.lookups import map_keys

_CODE_POINT_LIMIT = 0x30000  # no later character has a case, a combining class or a decomposition


def normalize_nfkc(characters: Tensor) -> Tensor:
    """Apply `unicodedata.normalize("NFKC", text)` to each row. The result is compact."""
    graph = characters.graph
    characters = translate_characters(characters, tabulate_replacements(_decompose_character))
    classes = _get_combining_classes(characters)
    # `TopK` is a stable sort, which orders the marks after each starter by their class.
    sort_keys = classes.equals(0).count_cumulatively() * 256 + classes
    inputs = [sort_keys, sort_keys.get_shape(start=1)]
    _, order = graph.add_node("TopK", inputs, [np.int64, np.int64], largest=0)
    characters, _ = graph.add_loop(
        lambda _, characters, __: _compose_pairs(characters),
        [characters.take_along_rows(order), graph.add_constant(np.True_)],
        should_continue=lambda _, has_changed: has_changed,
    )
    return characters


def _compose_pairs(characters: Tensor) -> list[Tensor]:
    """Compose each starter with one later character. Also return whether any starter changed."""
    classes = _get_combining_classes(characters)
    is_starter = classes.equals(0)
    indices = (classes >= 0).count_cumulatively(exclusive=True)
    starter_indices = compact_rows(indices.replace(~is_starter, PADDING)).take_along_rows(
        is_starter.count_cumulatively(exclusive=True) - 1
    )  # of the last starter before each character
    previous_classes = classes.take_along_rows(indices - 1)
    is_blocked = previous_classes >= classes.maximum(1)
    pairs = characters.take_along_rows(starter_indices) * 2**32 + characters
    composed = map_keys(pairs, *_tabulate_compositions(), default=PADDING)
    is_composable = (composed >= 0) & ~is_blocked
    counts = is_composable.count_cumulatively(exclusive=True)
    is_first = is_composable & counts.equals(counts.take_along_rows(starter_indices))
    starters = characters.minimum(PADDING).apply(
        "ScatterElements",
        starter_indices,
        composed.replace(~is_first, PADDING),
        axis=1,
        reduction="max",
    )
    characters = characters.replace(starters >= 0, starters).replace(is_first, PADDING)
    return [compact_rows(characters), is_first.any()]


def _get_combining_classes(characters: Tensor) -> Tensor:
    return map_keys(characters, *_tabulate_combining_classes(), default=0)


def _decompose_character(character: str) -> str:
    is_hangul_syllable = "\uac00" <= character <= "\ud7a3"  # which would be composed again
    return character if is_hangul_syllable else unicodedata.normalize("NFKD", character)


def list_characters() -> map[str]:
    """Return the characters that normalization or case folding can affect, among others."""
    return map(chr, range(_CODE_POINT_LIMIT))


@cache
def tabulate_replacements(function: Callable[[str], str]) -> dict[str, str]:
    """Return the result of `function` for each character that it changes."""
    return {char: result for char in list_characters() if (result := function(char)) != char}


@cache
def _tabulate_combining_classes() -> tuple[Array, Array]:
    """Return the code point of each combining mark, and its class."""
    classes = np.array(list(map(unicodedata.combining, list_characters())))
    return np.flatnonzero(classes), classes[classes > 0]


@cache
def _tabulate_compositions() -> tuple[Array, Array]:
    """Return each pair of code points that composes, packed into an int64, and its result."""
    compositions = {}
    for character in list_characters():
        parts = unicodedata.normalize("NFD", character)
        if len(parts) > 1 and unicodedata.is_normalized("NFC", character):
            starter = unicodedata.normalize("NFC", parts[:-1])
            compositions[ord(starter) << 32 | ord(parts[-1])] = ord(character)
    return np.array(list(compositions)), np.array(list(compositions.values()))
