"""Text processing in a graph, on matrices of characters.

A *character matrix* has one row of int64 code points (or bytes) per text. `PADDING` marks the
absence of a character, so writing it deletes one. A matrix is *compact* if each row has its
characters first, followed by at least one `PADDING`.
"""

from collections.abc import Mapping

import numpy as np

from autostack.export.graph import Tensor, concatenate
from autostack.export.lookups import map_keys

PADDING = -1
_NON_ASCII = 0x7F  # stands for any other character in `join_ascii`
# Index `PADDING` selects the last element of these tables.
_BYTE_STRINGS = np.array([*(bytes([value]) for value in range(256)), b""], object)
_LENGTHS_BY_LEAD_BYTE = np.repeat([1, 0, 2, 3, 4, 0], [0x80, 0x40, 0x20, 0x10, 0x10, 1])
# By the length of a UTF-8 sequence: the fixed bits of its first byte, and its lowest code point.
_LEAD_PREFIXES = np.array([0, 0, 0xC0, 0xE0, 0xF0])
_MIN_CODE_POINTS = [0, 0x80, 0x800, 0x10000]


def read_bytes(texts: Tensor) -> Tensor:
    """Convert strings of shape (texts,) to a compact matrix of their UTF-8 bytes.

    No ONNX operator reads the bytes of a string, but `Unique` sorts strings. The next byte of a
    text is the highest one that, appended to the bytes found so far, does not sort after the text.
    Each iteration finds that byte by a search of two bits per step. It copies the strings, so the
    time is quadratic in their length.
    """
    texts = texts.expand_dims()

    def append_byte(_: Tensor, prefixes: Tensor) -> list[Tensor]:
        values = texts.repeat_per_row([0], np.int64)
        for step in (64, 16, 4, 1):
            candidates = (values + step * np.arange(1, 4)).look_up(_BYTE_STRINGS)
            strings = concatenate([texts, prefixes.apply("StringConcat", candidates)])
            ranks = find_distinct(strings)[1].reshape(-1, 4)
            is_below = ranks.slice_columns(1) <= ranks.slice_columns(0, 1)
            values = values + is_below.count_nonzero() * step
        values = values.replace(prefixes.equals(texts), PADDING)
        prefixes = prefixes.apply("StringConcat", values.look_up(_BYTE_STRINGS))
        return [prefixes, values.reshape(-1)]

    states = [texts.repeat_per_row([""], object)]
    _, data = texts.graph.add_loop(
        append_byte, states, should_continue=lambda prefixes, _: (~prefixes.equals(texts)).any()
    )
    return compact_rows(data.apply("Transpose"))


def find_distinct(texts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted distinct strings, and the index in them of each flattened element."""
    distinct, _, indices = texts.graph.add_node("Unique", [texts], [object, np.int64, np.int64])
    return distinct, indices


def decode_utf8(data: Tensor) -> Tensor:
    """Convert a compact matrix of bytes to a compact matrix of code points."""
    lengths = data.look_up(_LENGTHS_BY_LEAD_BYTE)
    characters = data - lengths.look_up(_LEAD_PREFIXES)
    for offset in range(1, 4):
        extended = characters * 64 + (shift_left(data, offset) - 0x80)
        characters = characters.replace(lengths > offset, extended)
    return compact_rows(characters.replace(lengths.equals(0), PADDING))


def encode_utf8(characters: Tensor) -> Tensor:
    """Convert a matrix of code points to a compact matrix of bytes."""
    characters = compact_rows(characters).expand_dims()
    lengths = (characters >= _MIN_CODE_POINTS).count_nonzero(axis=2)
    exponents = lengths - np.arange(1, 5)  # of 64, for each of four bytes
    digits = characters / exponents.maximum(0).look_up(64 ** np.arange(4))
    data = (digits % 64 + 0x80).replace(np.arange(4) == 0, digits + lengths.look_up(_LEAD_PREFIXES))
    return compact_rows(data.replace(exponents < 0, PADDING).reshape(0, -1))


def compact_rows(characters: Tensor) -> Tensor:
    """Move the characters of each row to its start, and remove surplus columns of padding."""
    is_present = (characters >= 0).cast(np.int64)
    positions = is_present.apply("CumSum", 1) * is_present  # padding goes to a spare column 0
    width = positions.apply("ReduceMax").reshape(1) + 2
    shape = concatenate([characters.get_shape(end=1), width], axis=0)
    result = characters.convert(PADDING).apply("Expand", shape)
    result = result.apply("ScatterElements", positions, characters, axis=1, reduction="max")
    return result.slice_columns(1)


def shift_left(characters: Tensor, count: int = 1) -> Tensor:
    """Return, for each position, the character that is `count` positions later."""
    return characters.apply("Pad", [0, 0, 0, count], PADDING).slice_columns(count)


def accumulate_any(mask: Tensor, *, reverse: bool = False) -> Tensor:
    """Return whether `mask` is true at or before each position; with `reverse`, at or after it."""
    return mask.count_cumulatively(reverse=reverse) > 0


def is_between(characters: Tensor, first: str, last: str) -> Tensor:
    """Return whether each character is in the inclusive range from `first` to `last`."""
    return (characters >= ord(first)) & (characters <= ord(last))


def strip_characters(characters: Tensor, stripped: str) -> Tensor:
    """Apply `str.strip(stripped)` to each row. The result is compact."""
    known = np.array([PADDING, *map(ord, stripped)])
    is_kept = map_keys(characters, known, np.zeros_like(known), default=1)
    is_inside = accumulate_any(is_kept) & accumulate_any(is_kept, reverse=True)
    return compact_rows(characters.replace(~is_inside, PADDING))


def translate_characters(characters: Tensor, replacements: Mapping[str, str]) -> Tensor:
    """Replace single characters with texts, like `str.translate`. The result is compact."""
    lengths = np.array([*map(len, replacements.values()), 0], np.int32)
    known = np.array(list(map(ord, replacements)))
    indices = map_keys(characters, known, np.arange(len(known)), default=-1).expand_dims()
    offsets = np.arange(lengths.max())
    positions = indices.look_up(lengths.cumsum() - lengths, np.int32) + offsets
    positions = positions.replace(indices.look_up(lengths) <= offsets, -1)
    table = [*map(ord, "".join(replacements.values())), PADDING]
    unchanged = characters.expand_dims().replace(indices >= 0, PADDING)
    expanded = concatenate([unchanged, positions.look_up(table, np.int32).cast(np.int64)], axis=2)
    return compact_rows(expanded.reshape(0, -1))


def join_ascii(characters: Tensor) -> Tensor:
    """Convert each row to a string, with DEL for each non-ASCII character. Shape (texts, 1)."""
    strings = characters.minimum(_NON_ASCII).look_up(_BYTE_STRINGS)

    def append_column(index: Tensor, texts: Tensor) -> list[Tensor]:
        return [texts.apply("StringConcat", strings.take(index, axis=1).expand_dims())]

    empty = characters.repeat_per_row([""], object)
    return characters.graph.add_loop(append_column, [empty], characters.get_shape().take(1))[0]


def match_regex(texts: Tensor, pattern: str) -> Tensor:
    """Return whether each whole string matches an RE2 pattern."""
    return texts.apply("RegexFullMatch", dtype=bool, pattern=pattern)
