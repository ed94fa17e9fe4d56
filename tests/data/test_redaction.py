"""What a default saved file reveals about single training rows, and about rare values."""

import dataclasses
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_tiny_recipe

import autostack
from autostack.data import infer_schema
from autostack.data.redaction import redact_schema
from autostack.features.target_encoding import LookupEncoder

EMAILS = [f"person{index}@example.com" for index in range(300)]
ENCODING_RECIPE = {"layer.1.portfolio.linear.features": ["encoded", "text"]}


def make_email_frame():
    """Return rows in which 250 addresses occur once, 49 three times, and the first 23 times."""
    rng = np.random.default_rng(0)
    emails = EMAILS + EMAILS[:50] * 2 + EMAILS[:1] * 20
    ages = rng.normal(50, 10, len(emails))
    return pd.DataFrame(
        {"email": emails, "age": ages, "y": ages + rng.normal(0, 10, len(ages)) > 50}
    )


def read_document(predictor, directory):
    predictor.save(directory / "model.autostack")
    return zipfile.ZipFile(directory / "model.autostack").read("autostack.json").decode()


def iterate_records(value):
    if dataclasses.is_dataclass(value):
        yield value
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_records(item)


@pytest.mark.parametrize("keep_single_rows", [False, True])
def test_only_frequent_categories_are_readable_and_single_rows_are_unknown(
    keep_single_rows, tmp_path
):
    recipe = make_tiny_recipe(keep_single_rows=keep_single_rows, **ENCODING_RECIPE)
    document = read_document(fit_tiny(make_email_frame(), recipe=recipe), tmp_path)
    assert [email for email in EMAILS if email in document] == EMAILS[:1]
    predictor = autostack.load(tmp_path / "model.autostack")
    rows = pd.DataFrame({"email": [*EMAILS, "new@example.com"], "age": 50.0})
    probabilities = predictor.predict_proba(rows)[True].to_numpy()
    is_like_new = np.isclose(probabilities[:-1], probabilities[-1], rtol=0, atol=1e-6)
    assert is_like_new[:50].mean() < 0.1
    assert is_like_new[50:].mean() == pytest.approx(0 if keep_single_rows else 1, abs=0.1)


def test_lookup_tables_have_no_key_of_one_row():
    frame = make_email_frame().assign(number=np.r_[np.arange(100), np.arange(320) % 40])
    predictor = fit_tiny(frame, recipe=make_tiny_recipe(**ENCODING_RECIPE))
    encoders = [r for r in iterate_records(predictor._state.stack) if isinstance(r, LookupEncoder)]
    assert encoders
    matrix = predictor.schema.transform(frame)
    for encoder in encoders:
        counts = np.expm1(encoder.transform(matrix)[:, 1::2]).round()
        assert counts.max() > 1
        assert not (counts == 1).any()


def test_rare_words_parts_and_unparsed_cells_are_not_readable(tmp_path):
    rng = np.random.default_rng(0)
    fillers = [
        " ".join(rng.choice(["parcel", "late", "box", "fine", "very"], 6)) for _ in range(200)
    ]
    frame = pd.DataFrame(
        {
            "note": ["zebulon zebulon wrote", "ask quigley now", "tell quigley so", *fillers[3:]],
            "cabin": ["xanadu/1/P", *(f"{'ABC'[i % 3]}/{i % 40}/P" for i in range(199))],
            "size": ["call yolanda", "555-0199", *map(str, rng.normal(size=198).round(3))],
            "city": ["SPRINGFIELD"] + ["Springfield"] * 99 + ["Ogdenville"] * 100,
            "y": rng.normal(size=200),
        }
    )
    predictor = fit_tiny(frame, column_kinds={"size": "number"})
    assert [predictor.schema.kinds[name] for name in ("note", "cabin")] == ["text", "compound"]
    document = read_document(predictor, tmp_path)
    assert "parcel" in document
    assert "Springfield" in document
    for secret in ("zebulon", "quigley", "xanadu", "yolanda", "555-0199", "SPRINGFIELD"):
        assert secret not in document
    alone = [predictor.predict(frame[index : index + 1]).item() for index in range(3)]
    np.testing.assert_allclose(alone, predictor.predict(frame)[:3], atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_redacted_schema_reproduces_the_training_matrix_and_keeps_repeated_values(seed):
    rng = np.random.default_rng(seed)
    names = np.array([f"Name {index}x" for index in range(60)] + ["name 1x", "NAME 30x", None])
    words = np.array([f"word{index}" for index in range(150)])
    frame = pd.DataFrame({"name": names[rng.zipf(1.2, 200) % len(names)]})
    frame["text"] = [" ".join(words[rng.zipf(1.2, 6) % 150]) for _ in range(200)]
    schema = infer_schema(frame, {"name": "category", "text": "text"})
    original, matrix = schema.transform(frame), schema.transform(frame)
    redacted = redact_schema(schema, matrix, min_row_count=2).transform(frame)
    np.testing.assert_array_equal(redacted.values, matrix.values)
    assert (redacted.tfidf != original.tfidf).nnz == 0
    is_repeated = frame["name"].duplicated(keep=False)
    np.testing.assert_array_equal(redacted.values[is_repeated], original.values[is_repeated])
    assert np.isnan(redacted.values[~is_repeated, 0]).mean() > 0.7


def test_unit_of_a_single_row_is_not_readable(tmp_path):
    frame = make_email_frame().assign(note=None)
    frame.loc[0, "note"] = "12 Downing st"
    assert "Downing" not in read_document(fit_tiny(frame), tmp_path)
