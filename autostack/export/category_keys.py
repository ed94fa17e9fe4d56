"""The keys by which `data/categories.py` finds a text's category, computed in a graph.

docs/onnx.md lists the texts that get another key than in `predict`.
"""

from autostack.data import strings
from autostack.data.categories import GROUPED_INTEGER
from autostack.export.blake2b import hash_bytes
from autostack.export.characters import (
    PADDING,
    decode_utf8,
    encode_utf8,
    is_between,
    join_ascii,
    match_regex,
    read_bytes,
    shift_left,
    strip_characters,
    translate_characters,
)
from autostack.export.graph import Tensor, concatenate
from autostack.export.number_notation import NUMBER_PATTERN, format_numbers
from autostack.export.unicode import list_characters, normalize_nfkc, tabulate_replacements

KEY_COUNT = 4
_BYTES_LITERAL = r"""b'[^'\\\n\r\x00\x7f]*'|b"[^"\\\n\r\x00\x7f]*\x22"""


def hash_category_keys(texts: Tensor) -> Tensor:
    """Hash the keys of strings of shape (texts,).

    Returns:
        Shape (`KEY_COUNT`, texts), uint64. The hashes of the normalized text in ASCII lowercase,
        of that text itself, of the text with normalized separators, and of its fuzzy key.
    """
    whitespace = "".join(filter(str.isspace, list_characters()))
    level = normalize_nfkc(strip_characters(decode_utf8(read_bytes(texts)), whitespace))
    ascii_level = join_ascii(level)
    lowercase = level.replace(is_between(level, "A", "Z"), level + (ord("a") - ord("A")))
    is_separator = match_regex(ascii_level, GROUPED_INTEGER.pattern) & ~is_between(level, "0", "9")
    ungrouped = level.replace(level.equals(ord(",")), ord(".")).replace(is_separator, PADDING)
    fuzzy = _compute_fuzzy_key(level, ascii_level)
    # Each key is padded by the width of the other kind, so that all can be hashed at once.
    keys = [concatenate([key, fuzzy.minimum(PADDING)]) for key in (lowercase, level, ungrouped)]
    keys.append(concatenate([fuzzy, level.minimum(PADDING)]))
    return hash_bytes(encode_utf8(concatenate(keys, axis=0))).reshape(KEY_COUNT, -1)


def _compute_fuzzy_key(level: Tensor, ascii_level: Tensor) -> Tensor:
    """Compute `get_fuzzy_key`. The result is not compact."""
    is_first_two = (level >= 0).count_cumulatively() <= 2
    is_quote = match_regex(ascii_level, _BYTES_LITERAL) & (is_first_two | _is_suffix(level, 1))
    replacements = tabulate_replacements(_fold_character)
    key = translate_characters(level.replace(is_quote, PADDING), replacements)
    is_repeated_space = key.equals(ord(" ")) & shift_left(key).equals(ord(" "))
    key = strip_characters(key.replace(is_repeated_space, PADDING), " ")
    key = key.replace(key.equals(ord(".")) & _is_suffix(key, 1), PADDING)
    is_empty, ascii_key = key.slice_columns(0, 1) < 0, join_ascii(key)
    is_number = match_regex(ascii_key, NUMBER_PATTERN) & ~match_regex(ascii_level, r"(?s).*,\d{3}")
    is_zero_suffix = match_regex(ascii_key, r"(?s).*\.0") & _is_suffix(key, 2)
    alternatives = [  # in each row, two of them are only padding
        format_numbers(key, ascii_key).replace(~is_number, PADDING),
        key.replace(is_number | is_zero_suffix, PADDING),
        level.replace(~is_empty, PADDING),
    ]
    return concatenate(alternatives)


def _is_suffix(characters: Tensor, length: int) -> Tensor:
    """Mark the last `length` characters of each row of a compact matrix, and its padding."""
    return shift_left(characters, length) < 0


def _fold_character(character: str) -> str:
    if character.isspace() or character == "\0":
        return " "
    return character.casefold().translate(strings.ASCII_PUNCTUATION).replace(",", ".")
