"""Removal of rare training values from a fitted schema, which every saved file contains.

A category or word that occurs in one training row is dropped, and is then treated like one that was
never seen. One that occurs in fewer than `MIN_PLAINTEXT_ROWS` rows is replaced with a hash, by
which it is still recognized.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from autostack.core import Array, FeatureMatrix
from autostack.data import strings
from autostack.data.categories import CategoricalEncoder, hash_level
from autostack.data.encoders import MIN_PLAINTEXT_ROWS, CompoundEncoder, NumericEncoder
from autostack.data.schema import Schema
from autostack.data.text_encoder import TextEncoder


def redact_schema(schema: Schema, matrix: FeatureMatrix, min_row_count: int) -> Schema:
    """Drop the categories of under `min_row_count` rows, and hash the other rare values.

    `matrix` holds the encoded training rows. It is updated in place, to match the returned schema.
    """
    blocks = schema.split_by_column(matrix)

    def redact_encoder(encoder: Any, features: Array) -> Any:
        match encoder:
            case CategoricalEncoder():
                return _redact_levels(encoder, features[:, 0], min_row_count)
            case TextEncoder():
                return _redact_vocabulary(encoder, blocks[encoder.name])
            case NumericEncoder(unparsed_encoder=categories):
                return replace(
                    encoder, unparsed_encoder=redact_encoder(categories, features[:, 1:])
                )
            case CompoundEncoder():
                columns = iter(features.T[:, :, None])
                parts = tuple(
                    part and redact_encoder(part, next(columns)) for part in encoder.parts
                )
                return replace(
                    encoder, parts=parts, whole=redact_encoder(encoder.whole, features[:, -1:])
                )
        return encoder

    columns = (
        redact_encoder(c, blocks[c.name].values) if c.name in blocks else c for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def _redact_levels(encoder: CategoricalEncoder, codes: Array, min_count: int) -> CategoricalEncoder:
    """Return the redacted encoder, and replace `codes` in place with those that it assigns."""
    is_known = ~np.isnan(codes)
    old_codes = codes[is_known].astype(np.intp)
    counts = np.bincount(old_codes, minlength=len(encoder.levels))
    levels = [
        level if count >= MIN_PLAINTEXT_ROWS else hash_level(level)
        for level, count in zip(encoder.levels, counts, strict=True)
        if count >= min_count or not level
    ]
    redacted = CategoricalEncoder(encoder.name, tuple(levels))
    if len(levels) < len(encoder.levels):
        codes[is_known] = redacted.encode_texts(encoder.levels)[old_codes, 0]
    return redacted


def _redact_vocabulary(encoder: TextEncoder, block: FeatureMatrix) -> TextEncoder:
    """Hash the rare words, and blank those in no term. Every term occurs in two or more rows."""
    assert block.tfidf is not None
    term_counts = np.bincount(block.tfidf.indices, minlength=len(encoder.terms))
    word_counts = np.zeros(1 + len(encoder.vocabulary), int)  # words are numbered from 1
    for word_indices in divmod(encoder.terms, 2**32):  # a term is one word or a pair
        np.maximum.at(word_counts, word_indices, term_counts)
    vocabulary = [
        word if count >= MIN_PLAINTEXT_ROWS else strings.hash_text(word) if count else ""
        for word, count in zip(encoder.vocabulary, word_counts[1:], strict=True)
    ]
    return replace(encoder, vocabulary=tuple(vocabulary))
