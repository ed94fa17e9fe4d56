"""The encoder for free text: tokenization, and TF-IDF of unigrams and bigrams."""

import re
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny

from autostack.data import infer_schema, text_encoder
from autostack.data.text_encoder import fit_text


def compute_reference_tfidf(texts):
    """Return L2-normalized binary TF-IDF of the unigrams and bigrams in two or more texts."""
    token_lists = [re.findall(r"\w+|[^\w\s.,]", text.lower()) for text in texts]
    terms_by_text = [dict.fromkeys([*tokens, *pairwise(tokens)], 1.0) for tokens in token_lists]
    presence = pd.DataFrame(terms_by_text).fillna(0)
    presence = presence.loc[:, presence.sum() > 1]
    tfidf = (presence * (1 + np.log(len(texts) / presence.sum()))).to_numpy()
    return tfidf / np.linalg.norm(tfidf, axis=1, keepdims=True).clip(1e-9)


def test_tfidf_matches_reference_implementation():
    rng = np.random.default_rng(0)
    words = ["Good", "bad!", "don't", "x.y", "ÉTÉ", "1,5", "?", "a\u00a0b", *map(str, range(300))]
    texts = pd.Series(sorted({" ".join(rng.choice(words, rng.integers(7))) for _ in range(300)}))
    _, tfidf = fit_text("note", texts).encode(texts)
    actual = tfidf.toarray()
    expected = compute_reference_tfidf(texts)
    assert actual.shape == expected.shape
    # Gram matrices are invariant to the order of the term columns.
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-5)


def test_typographic_quotes_and_dashes_are_normalized_to_ascii():
    encoder = fit_text("note", pd.Series(["can't go - ever", "can't stay - here"]))
    _, tfidf = encoder.encode(pd.Series(["can't -", "can\u2019t \u2013"]))
    ascii_row, typographic_row = tfidf.toarray()
    assert ascii_row.any()
    np.testing.assert_array_equal(ascii_row, typographic_row)


def test_text_without_spaces_is_predictive():
    rng = np.random.default_rng(0)
    fillers = list("今天的快递到了我们一家人都在看这个东西")
    is_positive = rng.random(400) < 0.5
    keywords = np.where(is_positive, "满意", "失望")
    texts = ["".join([*rng.choice(fillers, 8), word, *rng.choice(fillers, 8)]) for word in keywords]
    frame = pd.DataFrame({"review": texts, "y": is_positive})
    predictor = fit_tiny(frame[:300])
    assert predictor.schema.kinds == {"review": "text"}
    assert predictor.evaluate(frame[300:])["accuracy"] > 0.95


def make_texts(row_count, word_count):
    words = np.array(["e\u0301te\u0301", "don't", "?", *(f"word{index}" for index in range(300))])
    rows = np.random.default_rng(0).choice(words, (row_count, word_count))
    return [" ".join(row) for row in rows]


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_chunked_encoding_equals_encoding_at_once(dtype, monkeypatch):
    texts = make_texts(200, 8)
    parts = [texts, [None, "", " . "], texts[::-3], ["new words " * 200]]
    frame = pd.concat([pd.DataFrame({"note": part}, dtype="str") for part in parts]).astype(dtype)
    fitted = infer_schema(frame, {"note": "text"})
    expected = fitted.transform(frame)
    monkeypatch.setattr(text_encoder, "_MIN_CHUNK_BYTES", 500)
    monkeypatch.setattr(text_encoder, "_MAX_CACHED_PIECES", 100)
    actual = fitted.transform(frame)
    np.testing.assert_array_equal(actual.values, expected.values)
    np.testing.assert_array_equal(actual.tfidf.toarray(), expected.tfidf.toarray())


def test_encoding_allocates_under_three_times_the_text_size():
    frame = pd.DataFrame({"note": make_texts(2_000, 400)})
    fitted = infer_schema(frame[:20], {"note": "text"})
    tracemalloc.start()  # traces NumPy's arrays, but not Arrow's
    try:
        fitted.transform(frame)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 3 * frame["note"].str.len().sum()
