"""The CSV reader: encodings, delimiters, headers, quotes and large files."""

import csv

import numpy as np
import pandas as pd
import pytest
from helpers import make_mixed_frame

from autostack import File, InputError
from autostack.data import infer_schema, read_table
from autostack.data.io import streams
from autostack.data.io.readers import read_chunks
from autostack.data.metadata_columns import read_quantity

BLOCK_BYTES = 2**18


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n\n2\n", {"x": ["1.5", "", "2"]}),
        ('x\na b\n"c, d"\n', {"x": ["a b", "c, d"]}),
        (",x\n0,5\n1,6\n", {"Unnamed: 0": ["0", "1"], "x": ["5", "6"]}),
        ("a,b\n?,?\n1,2\n", {"a": ["?", "1"], "b": ["?", "2"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a;b\r1,5;2,5\r", {"a": ["1,5"], "b": ["2,5"]}),
        ("a,b,c\n1,,\n,,3\n", {"a": ["1", ""], "b": ["", ""], "c": ["", "3"]}),
    ],
)
def test_small_file_parses_to_expected_strings(text, expected, write_file):
    assert read_table(write_file(text)).to_dict("list") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\r1,5;2,5\r", [1.5, 2.5]),
        ("a;b\n1,234;0,5\n", [1.234, 0.5]),
        ("a;b\n1.234;0,5\n", [1234, 0.5]),
        ('a,b\n"1,234",1.234\n', [1234, 1.234]),
    ],
)
def test_delimiter_and_other_columns_decide_decimal_separator(text, expected, write_file):
    frame = read_table(write_file(text))
    assert [read_quantity(frame[name])[0] for name in frame] == expected


def test_id_values_are_read_verbatim(write_file):
    ids = ["0013_01", "007", "12345678901234567891", "1.10", "NA"]
    text = "id;x\n" + "".join(f"{row_id};1,5\n" for row_id in ids)
    assert read_table(write_file(text)).to_dict("list") == {"id": ids, "x": ["1,5"] * 5}


@pytest.mark.parametrize("value", ["\u2212118.2", "é", "Привет", "東京", "two\nlines", '5" x'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_single_non_ascii_or_quoted_value_round_trips(value, encoding, write_file):
    frame = pd.DataFrame({"a": [*["plain"] * 50, value], "b": "1"})
    path = write_file(frame.to_csv(index=False, lineterminator="\n").encode(encoding))
    assert read_table(path)["a"].iloc[-1] == value


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a;b\nx;1\n\ny;1,234\n", r"'1,234' in row 2.*--decimal", {"decimal": ","}, [1, 1.234]),
        ("a;b\nx;1.234\n", r"'1.234' in row 1.*--decimal", {"decimal": ","}, [1234]),
        ("a\tb\nx\t1,234\n", r"'1,234' in row 1.*--decimal", {"decimal": "."}, [1234]),
        ("a,b\n、,1\n".encode("shift_jis"), "--encoding", {"encoding": "shift_jis"}, [1]),
        ("a,b\nx,1\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [1]),
        ("b\n1,5\n2,5\n", "line 2 looks like data.*--delimiter", {"delimiter": ";"}, [1.5, 2.5]),
    ],
)
def test_ambiguous_file_error_names_option_that_resolves_it(
    content, message, options, expected, write_file
):
    path = write_file(content)
    with pytest.raises(InputError, match=message):
        read_quantity(read_table(path)["b"])
    assert read_quantity(read_table(File(path, **options))["b"]).tolist() == expected


def test_delimiter_detection_ignores_apostrophes_in_quoted_fields(write_file):
    frame = make_mixed_frame().replace({"yes": '<a href="x" onclick="say=\'hi\'">'})
    path = write_file(frame.assign(again=frame["y"]).to_csv(index=False))
    assert read_table(path)["again"].tolist() == frame["y"].tolist()


@pytest.mark.parametrize(
    ("delimiter", "punctuation"), [(",", ";"), (",", "|"), (";", ","), ("\t", ";")]
)
def test_delimiter_detection_ignores_punctuation_in_multiline_fields(
    delimiter, punctuation, write_file
):
    rng = np.random.default_rng(0)
    words = ["the", "plot", '"so"', "was", "actor,", f"it{punctuation}"]

    def generate_text():
        lines = rng.choice(words, (rng.integers(3, 40), 12))
        return "\n".join(map(" ".join, lines))

    for _ in range(10):
        texts = [generate_text() for _ in range(40)]
        frame = pd.DataFrame({"id": range(40), "text": texts, "y": 1})
        path = write_file(frame.to_csv(sep=delimiter, index=False))
        assert read_table(path)["text"].tolist() == texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("offset", [-1, 0, 70_000])
def test_single_accent_is_decoded_at_or_after_block_boundary(
    encoding, offset, write_file, monkeypatch
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", BLOCK_BYTES)
    prefix = "n,town\n" + "1,Bern\n" * 37_000 + "2,"
    town = "x" * (BLOCK_BYTES + offset - len(prefix)) + "é"
    frame = read_table(write_file(f"{prefix}{town}\n".encode(encoding)))
    assert list(frame) == ["n", "town"]
    assert frame["town"].tolist() == ["Bern"] * 37_000 + [town]


@pytest.mark.parametrize("missing_token", ["", "NA", "null", "#DIV/0!", " "])
def test_large_file_may_end_with_missing_value_padding_and_new_category(missing_token, write_file):
    rows = [f"{index % 977 / 4},{'ab'[index % 2]}" for index in range(250_000)]
    last_rows = [f"{missing_token},c", "7.5\u00a0,a "]
    frame = read_table(write_file("\n".join(["size,sort", *rows, *last_rows])))
    schema = infer_schema(frame, {})
    assert schema.kinds == {"size": "number", "sort": "category"}
    assert schema.columns[0].unparsed_examples == ()
    np.testing.assert_array_equal(schema.transform(frame[-2:]).values, [[np.nan, 2], [7.5, 0]])


def test_large_file_keeps_column_types_and_values(write_file):
    indices = np.arange(210_000)
    original = pd.DataFrame(
        {
            "key": [f"k{index}" for index in indices],
            "twice": [f"k{index // 2}" for index in indices],
            "x": indices / 8,
        }
    )
    frame = read_table(write_file(original.to_csv(index=False, sep=";", decimal=",")))
    assert infer_schema(frame, {}).kinds == {"key": "id", "twice": "category", "x": "number"}
    np.testing.assert_array_equal(read_quantity(frame["x"]), original["x"])


def read_rows(source):
    frame = read_table(source)
    return [list(frame), *frame.to_numpy().tolist()]


@pytest.mark.parametrize("word", ["Nîmes", "£5", "España", "12 €", "m²", "it\u2019s", "Århus"])
@pytest.mark.parametrize("row_count", [1, 30])
def test_windows_1252_with_few_accents_is_decoded(word, row_count, write_file):
    path = write_file(("n,town\n" + f"2,{word}\n" * row_count).encode("cp1252"))
    assert read_table(path)["town"].tolist() == [word] * row_count


@pytest.mark.parametrize(
    "text",
    [
        "# Cite the source, please.\n" * 3_000 + "#\n#key=value\na,b\n1,x\n2,y\n",
        '# Source\na,b\n1,x\n# a comment, with a "comma\n#\n2,y\n# End\n',
        "a b\n1 x\n2 y\n",
        '   a    b \n   1  "x"\n\t2\t  y\n',
        "Who,What\t\na\tb\n1\tx\n2\ty\n",
        "a,b\n1,x,\n2,y\n",
        'a, b\n1, "x"\n2, y\n',
        "a,b\r\r\n1,x\r\r\n2,y\r\r\n",
    ],
    ids=lambda text: text[-30:],
)
def test_comments_and_whitespace_do_not_change_table(text, write_file):
    assert read_rows(write_file(text, "t.txt")) == [["a", "b"], ["1", "x"], ["2", "y"]]


@pytest.mark.parametrize(
    ("text", "expected_names", "expected_row_count"),
    [
        ("0,1,2,y\n5,3,7,a\n1,1,2,b\n", ["0", "1", "2", "y"], 2),
        ("10,20,30,y\n5,3,7,a\n", ["10", "20", "30", "y"], 1),
        (",x,x\n,min,max\ntown,,\nBern,1,2\n", ["town", "min", "max"], 1),
        ("name,,y\nbob,x,NA\nann,z,1\n", ["name", "Unnamed: 1", "y"], 2),
        ("0,1\n0.5,0.25\n", ["0", "1"], 1),
        ("country,2019,2020\nPeru,5,7\nChad,1,2\n", ["country", "2019", "2020"], 2),
        ("#id,x\n#a1,2\nb2,3\n", ["#id", "x"], 2),
        ("# of rooms,price\n3,2.5\n4,3.5\n", ["# of rooms", "price"], 2),
        ("full name\nAda King\nAlan Turing\n", ["full name"], 2),
        ('"a"\t"b"\n"1"\t5\t6\n"2"\t7\t8\n', ["Unnamed: 0", "a", "b"], 2),
        ("Who,What,\na,b,c\nx,1,2\n", ["a", "b", "c"], 1),
        (",M,,W,,\nr,a,b,a,b,y\nx,1,2,3,4,5\n", ["r", "M a", "M b", "W a", "W b", "y"], 1),
        ("M,M,W\na,b,a\n1,2,3\n", ["M a", "b", "W a"], 1),
        ('"unit\nprice",b\n1,2\n', ["unit\nprice", "b"], 1),
    ],
)
def test_header_is_detected(text, expected_names, expected_row_count, write_file):
    frame = read_table(write_file(text))
    assert (list(frame), len(frame)) == (expected_names, expected_row_count)


@pytest.mark.parametrize(
    "text",
    [
        "5.3,3.1,low\n1.5,2.5,high\n",
        "1,1,low\n1,2,high\n",
        "0,1,low\n3,2,low\n",
        "39,?,clerk\n50,13,cook\n",
        "red,small,no\nred,large,yes\nblue,small,no\n",
        "#ff0000,7,0.5\n#00ff00,8,0.5\nnone,9,0.5\n",
    ],
)
def test_file_without_header_requires_header_option(text, write_file):
    with pytest.raises(InputError, match=r"line 1 looks like data.*--no-header"):
        read_table(path := write_file(text))
    expected = [["0", "1", "2"], *csv.reader(text.splitlines())]
    assert read_rows(File(path, header=False)) == expected


@pytest.mark.parametrize("header_line", [1, 2])
def test_header_line_may_name_either_row_of_two_row_header(header_line, write_file):
    file = File(write_file(",M,,W\nr,a,b,a\nx,1,2,3\n"), header_line=header_line)
    assert read_rows(file) == [["r", "M a", "b", "W a"], ["x", "1", "2", "3"]]


def test_na_values_are_masked(write_file):
    frame = read_table(File(write_file("a,b\n-999,x\n2,y\n"), na_values="-999"))
    assert frame.isna().to_dict("list") == {"a": [True, False], "b": [False, False]}


@pytest.mark.parametrize("separator", ";|")
@pytest.mark.parametrize("names", [["tags", "y"], ["y", "tags"]])
def test_two_columns_may_hold_another_delimiter(separator, names, write_file):
    frame = pd.DataFrame({"tags": [f"{n}{separator}{n + 1}" for n in range(99)], "y": "1"})[names]
    pd.testing.assert_frame_equal(read_table(write_file(frame.to_csv(index=False))), frame)


@pytest.mark.parametrize(
    "options", [{"doublequote": False}, {"quoting": csv.QUOTE_NONE}], ids=["quoted", "unquoted"]
)
def test_backslash_escapes_are_decoded(options, write_file):
    texts = ["plain"] * 100 + ['a 5" nail, steel', "C:\\temp", "a,b", '"']
    frame = pd.DataFrame({"n": "1", "text": texts, "y": "0"})
    path = write_file(frame.to_csv(index=False, escapechar="\\", **options))
    pd.testing.assert_frame_equal(read_table(path), frame)


def test_ambiguous_multiline_field_requires_quoting_option(write_file):
    path = write_file('name,address\nAda,"Main Street\nSpringfield,Ohio"\n')
    with pytest.raises(InputError, match=r"line 2 opens a quote.*--no-quoting"):
        read_table(path)
    assert read_rows(File(path, quoting=True))[1:] == [["Ada", "Main Street\nSpringfield,Ohio"]]
    expected = [["Ada", '"Main Street'], ["Springfield", 'Ohio"']]
    assert read_rows(File(path, quoting=False))[1:] == expected


def test_multiline_field_as_wide_as_table_is_one_value(write_file):
    path = write_file('id,address\n1,"Hauptstr. 5\n10115 Berlin, Germany"\n')
    assert read_rows(path)[1:] == [["1", "Hauptstr. 5\n10115 Berlin, Germany"]]


def assert_read_exactly(path, expected):
    """Check that the file gives `expected`, both whole and in chunks."""
    pd.testing.assert_frame_equal(read_table(path), expected)
    chunks = read_chunks(File(path), lambda _: None)
    pd.testing.assert_frame_equal(pd.concat(chunks, ignore_index=True), expected)


AWKWARD_VALUES = [
    "",
    "",
    "a,b",
    "a;b",
    "a|b",
    "a\tb",
    'say "hi"',
    '"',
    '5"',
    "two\nlines",
    "x\r\ny",
]
AWKWARD_VALUES += ["#1", "007", "1,5", "é", "C:\\dir\\", " padded ", "Total", "a\n\nb", "'", "NA"]


@pytest.mark.parametrize("seed", range(40))
def test_random_frame_round_trips_in_random_dialect(seed, write_file, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 512)
    rng = np.random.default_rng(seed)
    values = rng.choice(AWKWARD_VALUES, (rng.integers(20, 200), rng.integers(1, 6)))
    frame = pd.DataFrame(values).add_prefix("column_").astype("str")
    text = frame.to_csv(
        index=False,
        sep=str(rng.choice([*",;|\t"])) if frame.shape[1] > 1 else ",",
        lineterminator=str(rng.choice(["\n", "\r\n", "\r"])),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    assert_read_exactly(write_file(text.encode(encoding)), frame)


@pytest.mark.parametrize("seed", range(20))
def test_stray_quotes_do_not_merge_rows(seed, write_file, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 512)
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"n": range(150), "text": "late box", "y": "no"}).astype("str")
    first = rng.integers(70)
    frame.loc[first, "text"] = '"Great phone'
    frame.loc[first + rng.choice([1, 3, 70]), "text"] = rng.choice(['5"', '5" wide', '"so', "ok"])
    frame = frame[rng.permutation(frame.columns)].rename_axis(columns=None)
    lines = map(rng.choice([*",\t;"]).join, [frame.columns, *frame.to_numpy()])
    assert_read_exactly(write_file("\n".join(lines)), frame)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#\tname\n1\ta\n2\tb\n", [["#", "name"], ["1", "a"], ["2", "b"]]),
        ("# of rooms,town\nfew,Bern\n", [["# of rooms", "town"], ["few", "Bern"]]),
        ("#Source: a,b\nid,x\n1,2\n", [["id", "x"], ["1", "2"]]),
        ("# x y\n1.5 2.5\n", [["x", "y"], ["1.5", "2.5"]]),
        ("#\ntown\nBern\n", [["town"], ["Bern"]]),
        ("a,b\n1,2\n  # indented\n3,4\n", [["a", "b"], ["1", "2"], ["3", "4"]]),
        ('"a" "b"\n"1" 5 6\n', [["Unnamed: 0", "a", "b"], ["1", "5", "6"]]),
        ("full name\nAda B King\nAl M Turing\n", [["full name"], ["Ada B King"], ["Al M Turing"]]),
        (
            "a,b,\nx,-,z\ny,3,\nz,4,\n",
            [["a", "b", "Unnamed: 2"], [*"x-z"], [*"y3", ""], [*"z4", ""]],
        ),
        (",M,,W\nr,2019,2020,2019\nx,1,2,3\n", [["r", "M 2019", "2020", "W 2019"], [*"x123"]]),
    ],
)
def test_header_is_distinguished_from_comments_and_data(text, expected, write_file):
    assert read_rows(write_file(text)) == expected


def test_row_names_are_detected_in_table_of_only_text(write_file):
    path = write_file("size\ty\nann\tbig\tno\nbob\tbig\tno\n")
    expected = [["Unnamed: 0", "size", "y"], ["ann", "big", "no"], ["bob", "big", "no"]]
    assert read_rows(path) == expected


def test_quoted_commas_do_not_delimit_space_delimited_file(write_file):
    file = File(write_file('"Bern, CH" 1 2\n"Lyon, FR" 3 4\n'), header=False)
    assert read_rows(file)[1:] == [["Bern, CH", "1", "2"], ["Lyon, FR", "3", "4"]]


def test_hashtag_row_with_surplus_field_is_not_skipped_as_comment(write_file):
    with pytest.raises(InputError, match="line 3 has 3 fields"):
        read_table(write_file("text,y\nok,0\n#great day, really,1\nfine,1\n"))


@pytest.mark.parametrize("names", [["gene", "1007", "2045", "311"], ["id", "400.5", "410", "450"]])
def test_numeric_names_far_from_their_values_are_header(names, write_file):
    values = np.random.default_rng(0).integers(0, 9, (30, 3))
    frame = pd.DataFrame([[f"g{n}", *row] for n, row in enumerate(values)], columns=names)
    assert_read_exactly(write_file(frame.to_csv(index=False)), frame.astype("str"))


@pytest.mark.parametrize(
    "text",
    [
        "0,Ada\n1,Bob\n2,Cy\n",
        "2020-01-01,a\n2020-01-02,b\n",
        "ham,are you coming home today\nspam,win a prize\nham,ok\n",
        "\\N,5.5\n3,2.5\n4,1.5\n",
    ],
)
def test_two_columns_without_header_are_rejected(text, write_file):
    with pytest.raises(InputError, match=r"line 1 looks like data.*--no-header"):
        read_table(write_file(text))


@pytest.mark.parametrize(
    ("names", "body"),
    [
        ("color", "red\nblue\nred\ngreen\n"),
        ("name,town", "Ada,Bern\nBob,Lyon\nCy,Bern\nDee,Lyon\n"),
        ("smoker,insured", "yes,no\nyes,yes\nyes,no\nyes,no\nyes,no\n"),
        ("name,email", "Ada,ada@a.org\nBob,bob@b.org\nCy,cy@c.org\n"),
        ("token", f"{'Ab' * 40}=\n{'Cd' * 40}=\n"),
        ("review", "the parcel came two days late\nit broke after only one week\n"),
    ],
)
def test_first_row_of_text_is_data_if_its_values_or_shapes_recur(names, body, write_file):
    with pytest.raises(InputError, match=r"line 1 looks like data.*--no-header"):
        read_table(write_file(body))
    assert list(read_table(write_file(f"{names}\n{body}"))) == names.split(",")


def test_name_that_is_also_a_value_is_header_beside_other_names(write_file):
    messages = []
    path = write_file("sex,size,smoker\n" + "f,big,smoker\nm,small,never\n" * 30)
    assert list(read_table(path, messages.append)) == ["sex", "size", "smoker"]
    assert not messages


def test_header_without_evidence_is_logged(write_file):
    messages = []
    path = write_file("Bern\nLyon\nOslo\nRome\n")
    assert len(read_table(File(path, header_line=1), messages.append)) == 3
    assert len(read_table(path, messages.append)) == 3
    assert messages == ["Read line 1 as the header. If it is data, set header=False (--no-header)."]


@pytest.mark.parametrize("filler_count", [0, 100])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('"5\\", 6",\\N', ['5", 6', ""]),
        ('"5\\"",\\N', ['5"', ""]),
        ('"say \\"hi\\", twice",2', ['say "hi", twice', "2"]),
        ("two\\\nlines,\\N", ["two\nlines", ""]),
        ("plain,\\N", ["plain", ""]),
        ('"{""a"": ""\\""x\\"", y""}",2', ['{"a": "\\"x\\", y"}', "2"]),
    ],
)
def test_backslash_is_escape_only_where_file_needs_it(line, expected, filler_count, write_file):
    path = write_file("text,n\n" + "ok,1\n" * filler_count + f"{line}\nok,1\n")
    rows = [*[["ok", "1"]] * filler_count, expected, ["ok", "1"]]
    assert_read_exactly(path, pd.DataFrame(rows, columns=["text", "n"]))


def test_space_in_name_above_hash_values_is_no_delimiter(write_file):
    path = write_file("hex color\n#ff0000\n#00ff00\n", "t.txt")
    assert read_rows(path) == [["hex color"], ["#ff0000"], ["#00ff00"]]
