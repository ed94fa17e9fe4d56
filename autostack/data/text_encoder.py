"""Free text: TF-IDF of words and word pairs, and its leading components. No label is involved."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import compress, count, pairwise
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from autostack.core import Array, get_strided_rows, record
from autostack.core.threads import ForkSafeLock, limit_blas_threads
from autostack.data import strings
from autostack.data.strings import ASCII_PUNCTUATION, Texts

if TYPE_CHECKING:
    from autostack.features.text_embedding import TextEmbedding

_SVD_LOCK = ForkSafeLock()  # each column's thread needs the BLAS limit until it ends
UNSPACED_SCRIPTS = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese: a character is a token
_WORD = re.compile(rf"[^\W{UNSPACED_SCRIPTS}]+|[^\s.,]")
_MAX_TERMS = 30_000
_COMPONENT_TERMS = 3_000
_COMPONENT_COUNT = 24
_SAMPLE_ROWS, _SAMPLE_BYTES = 30_000, 6_000_000
_COMPONENT_ROWS = 10_000
# Tokenizing takes about 20 times the size of the text in memory, so a column is split into chunks.
_CHUNK_COUNT = 40
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 400_000, 4_000_000
_MAX_CACHED_PIECES = 200_000  # a piece is a run of characters between whitespace


@record("text_column")
class TextEncoder:
    """A *term* is a word's index in `vocabulary`, from 1, or two indices in one 64-bit integer."""

    name: str
    vocabulary: tuple[str, ...]
    terms: Array  # by descending frequency
    idf: Array  # of each term
    components: Array  # SVD of the most frequent terms
    empty_is_missing: bool = False  # whether an empty text gives NaN; it gives 0 in format 1
    embedding: TextEmbedding | None = None

    kind: ClassVar[str] = "text"

    @cached_property
    def _word_indices(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.vocabulary, start=1)}

    @cached_property
    def _term_index(self) -> pd.Index:
        return pd.Index(self.terms)

    @property
    def is_category(self) -> list[bool]:
        embedding_count = len(self.embedding.offsets) if self.embedding else 0
        return [False] * (self.components.shape[1] + embedding_count + 1)

    def encode(self, column: pd.Series) -> tuple[Array, sparse.csr_array]:
        """Return the dense features and TF-IDF. No library upgrade can change the tokenizer."""
        indices, chunks = _deduplicate_in_chunks(strings.to_texts(column).fill_null(""))
        index_words = lru_cache(_MAX_CACHED_PIECES)(self._index_words)
        weights, columns = bytearray(), bytearray()  # they grow in place, without a second copy
        term_counts, dense_blocks = [], []
        for chunk in chunks:
            texts = pc.utf8_normalize(chunk, "NFC")
            rows, terms = _add_bigrams(*_tokenize(texts, index_words))
            term_indices = self._term_index.get_indexer(pd.Index(terms, copy=False))
            present = _build_presence(rows, term_indices, (len(texts), len(self.terms)))
            block = _compute_tfidf(present, self.idf)
            weights += block.data.tobytes()
            columns += block.indices.astype(np.int32).tobytes()
            term_counts.append(np.diff(block.indptr))
            features = self.build_features(block, pc.utf8_length(texts).to_numpy())
            dense_blocks.append(features.astype(np.float32))
        index_type = sparse.get_index_dtype(maxval=len(columns))
        offsets = np.concatenate([[0], *term_counts]).cumsum(dtype=index_type)
        arrays = np.frombuffer(weights, block.dtype), np.frombuffer(columns, np.int32), offsets
        tfidf = sparse.csr_array(arrays, (len(offsets) - 1, len(self.terms)))
        features = np.concatenate(dense_blocks)
        if len(features) < len(indices):
            features, tfidf = features[indices], tfidf[indices]
        if self.embedding:
            features = self.insert_embedding(features, self.embedding.encode(column))
        return features, tfidf

    @staticmethod
    def insert_embedding(features: Array, embedded: Array) -> Array:
        """Extend the result of `build_features`. The length remains the last feature."""
        return np.hstack([features[:, :-1], embedded, features[:, -1:]])

    def _index_words(self, piece: str) -> list[int]:
        """Look up each word of a piece or, since rare words are stored as hashes, its hash."""
        indices, unknown = self._word_indices, len(self.vocabulary) + 1
        words = _split_words(piece)
        return [
            indices.get(word) or indices.get(strings.hash_text(word), unknown) for word in words
        ]

    def build_features(self, tfidf: sparse.csr_array, lengths: Array) -> Array:
        """Return the SVD components of each text, followed by its length."""
        features = np.column_stack([tfidf[:, : len(self.components)] @ self.components, lengths])
        if self.empty_is_missing:
            features[~(lengths > 0)] = np.nan
        return features

    def shuffle_terms(
        self, tfidf: sparse.csr_array, rows: Array, rng: np.random.Generator
    ) -> sparse.csr_array:
        """Return synthetic TF-IDF with the term counts of `rows`, sampling terms from all rows."""
        row_indices = np.repeat(np.arange(len(rows)), np.diff(tfidf.indptr)[rows])
        terms = rng.choice(tfidf.indices, len(row_indices))
        present = _build_presence(row_indices, terms, (len(rows), len(self.terms)))
        return _compute_tfidf(present, self.idf)


def fit_text(name: str, column: pd.Series) -> TextEncoder | None:
    """Fit on a sample of the distinct texts. Return None if no term occurs in two of them."""
    texts = strings.to_texts(column.iloc[get_strided_rows(len(column), _SAMPLE_ROWS)])
    texts = pc.utf8_normalize(texts.fill_null(""), "NFC").unique().sort()
    texts = texts[:: texts.nbytes // _SAMPLE_BYTES + 1]
    words: dict[str, int] = defaultdict(count().__next__)
    rows, tokens = _tokenize(texts, lambda piece: [words[word] for word in _split_words(piece)])
    # A word that occurs once is in no shared term, so the vocabulary omits it.
    is_repeated = np.bincount(tokens, minlength=len(words)) > 1
    word_indices = np.where(
        is_repeated, is_repeated.cumsum(), len(words) + 1 + np.arange(len(words))
    )
    rows, terms = _add_bigrams(rows, word_indices[tokens])
    columns, terms = pd.factorize(terms)
    present = _build_presence(rows, columns, (len(texts), len(terms)))
    counts = np.bincount(present.indices, minlength=len(terms))
    shared = np.flatnonzero(counts > 1)
    common = shared[np.argsort(-counts[shared], kind="stable")[:_MAX_TERMS]]
    if not len(common):
        return None
    idf = 1 + np.log(len(texts) / counts[common], dtype=np.float32)
    sample = _compute_tfidf(present[get_strided_rows(len(texts), _COMPONENT_ROWS)][:, common], idf)
    components = _fit_svd(sample[:, :_COMPONENT_TERMS])
    vocabulary = tuple(compress(words, is_repeated))
    return TextEncoder(name, vocabulary, terms[common], idf, components, empty_is_missing=True)


def _tokenize(texts: Texts, index_words: Callable[[str], list[int]]) -> tuple[Array, Array]:
    """Return each token's row index and word index. Python sees each distinct piece only once."""
    split = pc.ascii_split_whitespace(texts)
    indices, pieces = strings.dictionary_encode(split.flatten())
    tokens = pa.array(map(index_words, pieces.to_pylist()), pa.list_(pa.int64())).take(indices)
    rows = pc.list_parent_indices(split).take(pc.list_parent_indices(tokens))
    return rows.to_numpy(), tokens.flatten().to_numpy()


def _split_words(piece: str) -> list[str]:
    return _WORD.findall(piece.lower().translate(ASCII_PUNCTUATION))


def _deduplicate_in_chunks(texts: Texts) -> tuple[Array, Iterator[Texts]]:
    """Return each row's index among the distinct texts, and those texts in one or more chunks.

    Chunks are compared by 64-bit hashes: `dictionary_encode` takes 4 times its input in memory.
    """
    sizes = pc.binary_length(texts).to_numpy()
    chunk_bytes = min(max(sizes.sum() // _CHUNK_COUNT, _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES)
    if sizes.sum() <= chunk_bytes:
        indices, distinct = strings.dictionary_encode(texts)
        return indices, iter([distinct])

    def split_rows(row_sizes: Array) -> list[slice]:
        starts = np.flatnonzero(np.diff(row_sizes.cumsum() // chunk_bytes)) + 1
        return [slice(start, end) for start, end in pairwise([0, *starts, len(row_sizes)])]

    hashes = np.empty(len(texts), np.int64)
    for rows in split_rows(sizes):
        indices, distinct = strings.dictionary_encode(texts[rows])
        hashes[rows] = np.fromiter(map(hash, np.asarray(distinct)), np.int64)[indices]
    is_first = ~pd.Index(hashes).duplicated()
    texts = texts if isinstance(texts, pa.ChunkedArray) else pa.chunked_array([texts])
    chunks = (texts[rows].filter(is_first[rows]) for rows in split_rows(sizes * is_first))
    return pd.factorize(hashes)[0], (chunk.combine_chunks() for chunk in chunks)


def _add_bigrams(rows: Array, word_indices: Array) -> tuple[Array, Array]:
    starts = np.flatnonzero(rows[1:] == rows[:-1])
    pairs = word_indices[starts] << 32 | word_indices[starts + 1]
    return np.r_[rows, rows[starts]], np.r_[word_indices, pairs]


def _build_presence(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a boolean matrix of the term occurrences. Column -1 is an unknown term."""
    indices = tuple(axis[columns >= 0].astype(np.int32) for axis in (rows, columns))
    return sparse.csr_array((np.ones(len(indices[0]), bool), indices), shape)


def _compute_tfidf(present: sparse.csr_array, idf: Array) -> sparse.csr_array:
    rows = np.repeat(np.arange(present.shape[0]), np.diff(present.indptr))
    weights = idf[present.indices]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return sparse.csr_array((weights, present.indices, present.indptr), present.shape)


def _fit_svd(tfidf: sparse.csr_array) -> Array:
    rank = min(_COMPONENT_COUNT, *tfidf.shape)
    with _SVD_LOCK:
        from sklearn.utils.extmath import randomized_svd

        with limit_blas_threads():  # on matrices this narrow, more threads are slower
            components = randomized_svd(tfidf, rank, n_iter=3, random_state=0)[2]
    return np.ascontiguousarray(components.T, np.float32)
