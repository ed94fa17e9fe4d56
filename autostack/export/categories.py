"""The codes of all categorical features of a schema, computed in one group of nodes.

A string that is spelled like a stored level is found in a hash table. Any other string, such as a
rare category, a variant or an unseen one, is normalized and hashed. That slower part of the graph
runs once per distinct string, and only if the batch has one.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autostack.data import strings
from autostack.data.categories import CategoricalEncoder
from autostack.export.category_keys import KEY_COUNT, hash_category_keys
from autostack.export.characters import find_distinct, match_regex
from autostack.export.graph import Tensor, add_all, concatenate
from autostack.export.lookups import find_keys, map_keys

_NOT_FOUND = -1.0  # differs from NaN, which is the code of a missing or ambiguous value
# Strings are hashed in groups of similar length, since each costs as much as its group's longest.
# A string that is longer than the last limit would take many seconds, and counts as unseen.
_GROUP_MAX_BYTES = (32, 256, 2_000, 10_000)
_MAX_REPEAT_COUNT = 1_000  # in an RE2 pattern


class CategoricalFeature(NamedTuple):
    """A feature that `encode_categories` has yet to compute from `texts`, of shape (rows, 1)."""

    encoder: CategoricalEncoder
    texts: Tensor


def encode_categories(features: Sequence[CategoricalFeature]) -> Tensor:
    """Apply `CategoricalEncoder.encode` to each feature. Shape (rows, features), float32."""
    encoders = [feature.encoder for feature in features]
    texts = concatenate([feature.texts for feature in features])
    tables = [_encode_texts(encoder, _list_plain_levels(encoder)) for encoder in encoders]
    vocabulary = {text: index for index, text in enumerate(sorted(set().union(*tables)))}
    known_texts = np.array(list(vocabulary), object)
    keys = map_keys(texts, known_texts, np.arange(len(vocabulary)), default=len(vocabulary))
    indexed = [{vocabulary[text]: code for text, code in table.items()} for table in tables]
    feature_indices = texts.graph.add_constant(np.arange(len(features)))
    codes = _find_codes(keys.cast(np.uint64), feature_indices, indexed)
    is_unmatched = codes.equals(_NOT_FOUND)

    def complete_codes() -> Tensor:
        groups = add_all(_is_longer(texts, limit).cast(np.int64) for limit in _GROUP_MAX_BYTES)

        def complete_group(index: Tensor, codes: Tensor) -> list[Tensor]:
            return [_replace_codes(codes, is_unmatched & groups.equals(index), texts, encoders)]

        unseen_codes = codes.replace(is_unmatched, np.nan)
        return texts.graph.add_loop(complete_group, [unseen_codes], len(_GROUP_MAX_BYTES))[0]

    return texts.graph.add_branch(is_unmatched.any(), complete_codes, default=codes)


def _is_longer(texts: Tensor, byte_count: int) -> Tensor:
    """Return whether each string has more than `byte_count` bytes in UTF-8."""
    block_count, remainder = divmod(byte_count, _MAX_REPEAT_COUNT)
    blocks = rf"\C{{{_MAX_REPEAT_COUNT}}}" * block_count
    return match_regex(texts, rf"{blocks}\C{{{remainder}}}\C+")


def _replace_codes(
    codes: Tensor, mask: Tensor, texts: Tensor, encoders: Sequence[CategoricalEncoder]
) -> Tensor:
    """Replace the `codes` at `mask` with those that the hashes of `texts` find."""

    def scatter_codes() -> Tensor:
        positions = mask.apply("NonZero", dtype=np.int64).apply("Transpose")
        selected = texts.apply("GatherND", positions)
        found = _find_by_hash(selected, positions.take(1, axis=1), encoders)
        return codes.apply("ScatterND", positions, found)

    return texts.graph.add_branch(mask.any(), scatter_codes, default=codes)


def _find_by_hash(
    texts: Tensor, feature_indices: Tensor, encoders: Sequence[CategoricalEncoder]
) -> Tensor:
    """Return the code of each string's first key that its encoder knows, or else NaN."""
    distinct, indices = find_distinct(texts)
    hashes = hash_category_keys(distinct).take(indices, axis=1)
    tables: list[dict[int, float]] = []
    for encoder in encoders:
        tokens = _encode_texts(encoder, sorted({*strings.MISSING_TOKENS, *strings.BOOLEANS}))
        tables += [_hash_keys(tokens), _hash_keys(encoder.exact_codes)]
        tables.append(_hash_keys(encoder.fuzzy_codes))
    table_indices = feature_indices * 3 + np.array([[0], [1], [1], [2]])  # for each of the keys
    codes = _find_codes(hashes, table_indices, tables)
    result = codes.convert(np.nan)
    for index in reversed(range(KEY_COUNT)):
        key_codes = codes.take(index)
        result = key_codes.replace(key_codes.equals(_NOT_FOUND), result)
    return result


def _find_codes(
    keys: Tensor, table_indices: Tensor, tables: Sequence[Mapping[int, float]]
) -> Tensor:
    known_keys = [np.fromiter(table, np.uint64) for table in tables]
    codes = [*(code for table in tables for code in table.values()), _NOT_FOUND]
    return find_keys(keys, table_indices, known_keys).look_up(codes, np.float32)


def _list_plain_levels(encoder: CategoricalEncoder) -> list[str]:
    return ["", *(level for level in encoder.levels if not level.startswith(strings.HASH_PREFIX))]


def _encode_texts(encoder: CategoricalEncoder, texts: Iterable[str]) -> dict[str, float]:
    texts = list(texts)
    codes = encoder.encode_texts(map(strings.format_value, texts))[:, 0]
    return dict(zip(texts, codes.tolist(), strict=True))


def _hash_keys(codes: Mapping[str, float]) -> dict[int, float]:
    """Key `codes` by the result of `hash_bytes`. A plain key overrides its stored hash."""
    hashed = {}
    for key in sorted(codes, key=lambda key: not key.startswith(strings.HASH_PREFIX)):
        digest = key if key.startswith(strings.HASH_PREFIX) else strings.hash_text(key)
        digest_bytes = bytes.fromhex(digest.removeprefix(strings.HASH_PREFIX))
        hashed[int.from_bytes(digest_bytes, "little")] = codes[key]
    return hashed
