"""The graph's feature matrix equals that of `Schema.transform`, bit for bit."""

import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from autostack import InputError
from autostack.data import Schema, infer_schema
from autostack.data.categories import CategoricalEncoder, hash_level
from autostack.data.redaction import redact_schema
from autostack.export.columns import convert_schema
from autostack.export.graph import Graph

FRAGMENTS = [
    *"aAzZ0019..,,-+ '\"\t\0",
    *("é", "É", "e\u0301", "ß", "ss", "İ", "\u00a0", "\u2019", "\u2013", "\uff21", "\ufb01"),
    *("ệ", "e\u0323\u0302", "한", "\u1112\u1161\u11ab", "東京", "🙂", "\u3000"),
    *("b'", "000", ",000", ".0", " 250", "true", "No", "n/a", "NULL"),
]


@pytest.fixture
def assert_equal_features(run_model):
    def compare_features(schema, frame):
        graph = Graph(schema.needed)
        outputs = {"features": (convert_schema(schema, graph), ["rows", len(schema.is_category)])}
        actual = run_model(graph.serialize(outputs, {}), frame)["features"]
        np.testing.assert_array_equal(actual, schema.transform(frame).values, strict=True)
        return actual

    return compare_features


def make_texts(rng, count):
    indices = (rng.integers(len(FRAGMENTS), size=rng.integers(1, 5)) for _ in range(count))
    return ["".join(FRAGMENTS[index] for index in row) for row in indices]


def make_variants(text):
    decomposed = unicodedata.normalize("NFD", text)
    padded = [f" {text}\t", f"{text}.", f"{text}.0", f"0{text}", f"+{text}", f"b'{text}'"]
    return [
        text,
        text.upper(),
        text.replace(".", ","),
        text.replace(" ", "  "),
        decomposed,
        *padded,
    ]


@pytest.mark.parametrize("seed", range(3))
def test_random_categories_and_their_variants_get_the_codes_of_predict(seed, assert_equal_features):
    rng = np.random.default_rng(seed)
    texts = make_texts(rng, 150)
    repeats = rng.choice([1, 2, 5, 12], len(texts))  # dropped, hashed and plain levels
    column = np.array(texts, object).repeat(repeats)
    train = pd.DataFrame({"all": column, "half": column[np.arange(len(column)) // 2]})
    schema = infer_schema(train, dict.fromkeys(train, "category"))
    schema = redact_schema(schema, schema.transform(train), min_row_count=2)
    variants = [variant for text in texts for variant in make_variants(text)]
    variants += make_texts(rng, 300)
    features = assert_equal_features(schema, pd.DataFrame({"all": variants, "half": variants}))
    assert 0.3 < np.isfinite(features[:, 0]).mean() < 0.9


@pytest.mark.parametrize("is_hashed", [False, True])
def test_numbers_and_booleans_match_in_other_notations(is_hashed, assert_equal_features):
    numbers = ("0", "7", "0.5", "-0.25", "3.1", "3.10", "1234567", "100", "v2", "1e-05", "12,345")
    numbers = tuple(map(hash_level, numbers)) if is_hashed else numbers
    encoders = CategoricalEncoder("n", numbers), CategoricalEncoder("b", ("Yes", "No", ""))
    texts = ["-0", "-0.0", "007", "7.00", "+7", ".5", "0,50", "-.250", "3,10", "3.100", "1,234,567"]
    texts += ["1\u202f234\u202f567", "100.0", "10", "V2.0", "1e-05", "12.345", "12,345", "7,000"]
    texts += ["TRUE", "false", "y", "1", "NA", "#N/A", "", " ", ".", "maybe"]
    features = assert_equal_features(Schema(encoders), pd.DataFrame({"n": texts, "b": texts}))
    assert features[:9, 1].tolist() == [0, 0, 1, 1, 1, 2, 2, 3, 5]


@pytest.mark.parametrize("is_hashed", [False, True])
def test_numbers_match_with_and_without_an_exponent(is_hashed, assert_equal_features):
    rng = np.random.default_rng(0)
    exponents = [*range(-7, 19), -300, -100, 99, 100, 300]
    numbers = [0.0, *(float(f"1e{exponent}") for exponent in exponents)]
    numbers += [float(f"-{rng.integers(11, 10**9)}e{exponent - 8}") for exponent in exponents]
    levels = [str(number).removesuffix(".0") for number in numbers]
    schema = Schema(
        (CategoricalEncoder("n", tuple(map(hash_level if is_hashed else str, levels))),)
    )
    formats = (
        "{:.12E}".format,
        np.format_float_scientific,
        lambda number: np.format_float_scientific(number, trim="-", exp_digits=1),
        lambda number: np.format_float_positional(number) if abs(number) < 1e16 else str(number),
    )
    texts = [format_number(number) for format_number in formats for number in numbers]
    features = assert_equal_features(schema, pd.DataFrame({"n": texts}))
    assert features[:, 0].tolist() == [*range(len(numbers))] * len(formats)


@pytest.mark.parametrize("is_hashed", [False, True])
def test_combining_marks_match_in_any_order(is_hashed, assert_equal_features):
    texts = [
        "Vi\u00ea\u0323t",  # as a Vietnamese keyboard writes it
        "\u0628\u0651\u064e",  # Arabic shadda before fatha
        "a\u0316\u0301",  # the first mark does not compose, and does not block the second
        "a\u0305\u0301",  # a mark of the same class blocks it
        "\u03b1\u0345\u0314\u0301",
        "\u0301\u0323e",
    ]
    levels = [unicodedata.normalize("NFKC", text) for text in texts]
    schema = Schema(
        (CategoricalEncoder("c", tuple(map(hash_level if is_hashed else str, levels))),)
    )
    features = assert_equal_features(schema, pd.DataFrame({"c": texts}))
    assert features[:, 0].tolist() == [*range(len(texts))]


def test_text_over_the_byte_limit_matches_only_a_plain_level(run_model, capfd):
    texts = ["x" * 10_000, "x" * 10_001, "y" * 1_000_000, "z" * 20_000]
    schema = Schema((CategoricalEncoder("c", (*map(hash_level, texts[:2]), texts[3])),))
    graph = Graph(schema.needed)
    content = graph.serialize({"codes": (convert_schema(schema, graph), ["rows", 1])}, {})
    codes = run_model(content, pd.DataFrame({"c": ["", *texts]}))["codes"]
    np.testing.assert_array_equal(codes[1:, 0], [0, np.nan, np.nan, 2])
    assert not capfd.readouterr().err  # RE2 logs each match of a pattern that is too large


def test_rare_category_is_recognized_by_its_hash(assert_equal_features):
    texts = ["x" * length for length in (1, 127, 128, 129, 256, 257, 2_001)] + ["語" * 50]
    schema = Schema((CategoricalEncoder("code", tuple(map(hash_level, texts))),))
    features = assert_equal_features(schema, pd.DataFrame({"code": [*texts, "x" * 130]}))
    np.testing.assert_array_equal(features[:, 0], [*range(len(texts)), np.nan])


def test_numbers_booleans_durations_and_vectors_are_encoded_exactly(assert_equal_features):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "plain": rng.normal(size=50),
            "offset": 1e12 + rng.normal(size=50),
            "tiny": 1e-20 * rng.normal(size=50),
            "flag": rng.random(50) < 0.5,
            "wait": pd.to_timedelta(rng.integers(10**6, size=50), "s"),
            "position": list(rng.normal(size=(50, 3))),
        }
    )
    schema = infer_schema(frame, {})
    assert set(schema.kinds.values()) == {"number", "boolean", "duration", "vector"}
    frame["flag"] = frame["flag"].astype(float)
    for name in ("plain", "offset", "tiny", "flag"):
        frame.loc[:4, name] = [np.nan, np.inf, -np.inf, 1e300, 2]
    assert_equal_features(schema, frame)


@pytest.mark.parametrize("zone", ["UTC", "+05:30", "America/New_York", "Australia/Lord_Howe"])
def test_dates_have_the_calendar_parts_of_their_time_zone(zone, assert_equal_features):
    rng = np.random.default_rng(0)
    random_times = pd.to_datetime(rng.integers(-(10**10), 10**10, 500) * 1000 + 250, unit="ms")
    half_hours = pd.date_range("2023-12-31", "2025-01-02", freq="30min")  # has zone transitions
    times = random_times.append([half_hours, half_hours - pd.Timedelta(seconds=1)]).insert(
        0, pd.NaT
    )
    frame = pd.DataFrame({"when": times.tz_localize("UTC").tz_convert(zone)})
    assert assert_equal_features(infer_schema(frame, {}), frame).shape == (len(frame), 7)


@pytest.mark.parametrize("separator", ["/", " "])
def test_compound_codes_are_split_like_predict(separator, assert_equal_features):
    codes = [separator.join(["ABN"[index % 3], str(index % 40)]) for index in range(200)]
    schema = infer_schema(pd.DataFrame({"cabin": codes}), {})
    assert schema.kinds == {"cabin": "compound"}
    unusual = ["", "A", "N/A", " a/7 ", "B/ 1.5e3", "B/x", "A/1/2", "/", "C/-inf", "  ", "A/.5"]
    texts = [*codes[:9], *(text.replace("/", separator) for text in unusual)]
    assert_equal_features(schema, pd.DataFrame({"cabin": texts}))


def test_na_values_of_the_training_file_are_missing(assert_equal_features):
    frame = pd.DataFrame(
        {
            "size": [1.5, -999, 3, 4, 5, 6],
            "shop": ["a", "-999", " -999,0", "unknown", "Unknown", "-9990"],
            "when": pd.to_datetime(["1900-01-01", *(f"2024-01-0{day}" for day in range(1, 6))]),
        }
    )
    schema = infer_schema(frame, {"shop": "category"})
    schema = replace(schema, na_values=("-999", "unknown", "1900-01-01"))
    features = assert_equal_features(schema, frame)
    assert np.isnan(features[:, :3]).sum(axis=0).tolist() == [3, 1, 1]


def test_na_value_does_not_match_whole_thousands(assert_equal_features):
    schema = Schema((CategoricalEncoder("shop", ("999,000", "")),), na_values=("999",))
    frame = pd.DataFrame({"shop": ["999,000", "999,0", "999.000"]})
    assert assert_equal_features(schema, frame)[:, 0].tolist() == [0, 1, 1]


def test_na_value_matches_with_decomposed_accents(assert_equal_features):
    schema = Schema((CategoricalEncoder("shop", ("a", "")),), na_values=("ferm\u00e9",))
    frame = pd.DataFrame({"shop": ["ferm\u00e9", "ferme\u0301"]})
    assert assert_equal_features(schema, frame)[:, 0].tolist() == [1, 1]


def test_every_inexpressible_column_is_named():
    frame = pd.DataFrame(
        {
            "review": [f"parcel {index % 7} was late by {index % 9} days" for index in range(80)],
            "level": ["<5" if index % 7 == 0 else str(5 + index % 30) for index in range(80)],
            "size": np.linspace(0, 1, 80),
        }
    )
    schema = infer_schema(frame, {"review": "text"})
    with pytest.raises(InputError, match=r"'level' has both numbers and texts.*'review' is text"):
        convert_schema(schema, Graph(schema.needed))
