"""The tags and keys of each format are frozen, and format 1 migrates to format 2."""

import dataclasses
import json
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import autostack
from autostack.core.records import RECORD_TYPES
from autostack.data.value_parsing import apply_format
from autostack.models import state  # noqa: F401 (registers every record type)
from autostack.models.migration import migrate_format_1
from autostack.models.serialization import FORMAT_VERSION

SAVED_DIRECTORY = ROOT / "tests" / "saved"
ROWS_PATH = SAVED_DIRECTORY / "version_1" / "rows.csv"


def read_frozen_keys(version):
    """Return `{tag: [keys]}` for a format version."""
    return json.loads((SAVED_DIRECTORY / f"fields_v{version}.json").read_text())


def read_document(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("autostack.json").decode()


def test_record_fields_match_the_frozen_list():
    """Renaming a tag or field changes the file format, so it needs a new version and migration."""
    actual = {
        tag: [field.name for field in dataclasses.fields(record_type)]
        for tag, record_type in RECORD_TYPES.items()
    }
    assert actual == read_frozen_keys(FORMAT_VERSION)


def test_format_page_lists_the_keys_of_every_record():
    page = (ROOT / "docs" / "format.md").read_text("utf-8")
    # The page's other tables also have code in their first column, so select tables by header.
    record_tables = re.findall(r"^\| Tag \| Keys \|.*\n(?:\|.*\n)+", page, re.MULTILINE)
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", "".join(record_tables), re.MULTILINE)
    documented = [(tag, re.findall(r"`(\w+)`", keys)) for tag, keys in rows]
    assert sorted(documented) == sorted(read_frozen_keys(FORMAT_VERSION).items())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_reference_files_contain_every_record(version):
    paths = (SAVED_DIRECTORY / f"version_{version}").rglob("*.autostack")
    documents = "".join(map(read_document, paths))
    for tag in read_frozen_keys(version):
        assert f'{{"{tag}": {{' in documents


def test_migrate_format_1_yields_the_names_of_format_2_except_fields_with_defaults():
    """Key order is compared too, which detects two keys that were swapped."""
    records = [
        migrate_format_1(tag, dict.fromkeys(keys)) for tag, keys in read_frozen_keys(1).items()
    ]
    for tag, fields in records:
        assert list(fields) == read_frozen_keys(2)[tag][: len(fields)]
        added_fields = dataclasses.fields(RECORD_TYPES[tag])[len(fields) :]
        assert all(field.default is not dataclasses.MISSING for field in added_fields)
    assert len(dict(records)) == len(records)


def test_accounting_zero_stays_missing_for_a_model_of_format_1():
    fields = {"point_is_decimal": True, "comma_is_decimal": False, "unit": "$"}
    tag, fields = migrate_format_1("number_spelling", fields)
    values = apply_format(pd.Series(["$-", "$2"]), RECORD_TYPES[tag](**fields))
    np.testing.assert_array_equal(values, [np.nan, 2])


def test_migrate_format_1_keeps_user_keys_of_a_dict():
    fields = {"width": 1, "net": 2, "spread": 3}
    assert migrate_format_1("dict", fields) == ("dict", fields)


def test_format_1_file_is_saved_again_in_the_current_format(tmp_path):
    predictor = autostack.load(SAVED_DIRECTORY / "version_1" / "full_stack.autostack")
    predictor.save(tmp_path / "model", full=True)
    assert json.loads(read_document(tmp_path / "model"))["format_version"] == FORMAT_VERSION
    reloaded = autostack.load(tmp_path / "model")
    for get_output in (
        lambda model: model.predict_proba(ROWS_PATH),
        lambda model: model.oof_predictions(),
        lambda model: model.leaderboard(),
    ):
        pd.testing.assert_frame_equal(get_output(reloaded), get_output(predictor), check_exact=True)


def test_pickle_from_the_first_release_loads():
    """The first release pickled the predictor that it loaded from version_1/linear.autostack."""
    predictor = pickle.loads((SAVED_DIRECTORY / "linear_v1.pickle").read_bytes())
    expected = pd.read_csv(SAVED_DIRECTORY / "version_1" / "linear.csv")
    assert predictor.predict(ROWS_PATH).tolist() == expected.pop("y").tolist()
    pd.testing.assert_frame_equal(predictor.predict_proba(ROWS_PATH), expected, atol=1e-4)


def test_pickled_classifier_from_the_first_release_loads_with_its_recipe():
    """The first release fitted this StackClassifier with a `Recipe` object, and pickled it."""
    classifier = pickle.loads((SAVED_DIRECTORY / "classifier_v1.pickle").read_bytes())
    probabilities = classifier.predict_proba([[3.0, 4.0], [12.0, 13.0]])[:, 1]
    assert probabilities == pytest.approx([0.00791291, 0.98547482], abs=1e-5)
    assert list(classifier.recipe.get_layer_config(1).portfolio) == ["linear"]
    assert autostack.Recipe.load(classifier.recipe, folds=3).layer == classifier.recipe.layer
    assert classifier.fit(np.arange(40.0).reshape(20, 2), np.arange(20) > 9).predict([[0, 1]]) == [
        False
    ]
