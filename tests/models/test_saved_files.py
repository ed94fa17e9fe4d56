"""The reference files of every format load, and a damaged copy never predicts differently."""

import contextlib
import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import autostack
from autostack import InputError
from autostack.learners import FAMILIES
from autostack.models import serialization

SAVED_DIRECTORY = ROOT / "tests" / "saved"
SAVED_PATHS = sorted(SAVED_DIRECTORY.glob("version_*/*.autostack"))
VERSIONS = range(1, serialization.FORMAT_VERSION + 1)
ROWS = pd.read_csv(SAVED_DIRECTORY / "version_2" / "rows.csv")  # has the columns of all versions
DOCUMENT_NAME = "autostack.json"
ARRAY_REFERENCE = re.compile(
    r'\["(?P<pool>\w+\.npy)", (?P<offset>\d+), \[(?P<length>\d+)[\d, ]*\]\]'
)
# scikit-learn warns about an estimator that was saved by another of its versions.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def format_test_id(path):
    return f"{path.parent.name}-{path.stem}"


def get_saved_path(version, name):
    return SAVED_DIRECTORY / f"version_{version}" / f"{name}.autostack"


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(members, path, method=zipfile.ZIP_ZSTANDARD):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_with_valid_checksums(members, path):
    """Recompute the checksums, so that loading reaches the checks that follow them."""
    members = {name: content for name, content in members.items() if name != "sha256.txt"}
    checksums = {"sha256.txt": serialization._compute_checksums(members)}
    return write_archive(members | checksums, path, zipfile.ZIP_STORED)


def dump_array(array):
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=True)
    return buffer.getvalue()


def corrupt_bytes(content, rng):
    """Overwrite, delete or insert a few bytes at a random offset, or truncate there."""
    offset = rng.integers(len(content))
    noise = rng.bytes(rng.integers(1, 4))
    tail = content[offset + len(noise) :]
    return content[:offset] + [noise + tail, tail, noise + noise + tail, b""][rng.integers(4)]


def corrupt_index(members, references, rng):
    """Return the int32 pool with an extreme value in one of the arrays that `references` match."""
    reference = rng.choice(references)
    pool = np.load(io.BytesIO(members["int32.npy"]))
    index = int(reference["offset"]) + rng.integers(int(reference["length"]))
    pool[index] = rng.choice([-(2**31), -(10**8), -1, 0, 10**8, 2**31 - 1])
    return {"int32.npy": dump_array(pool)}


def corrupt_shape(document, references, rng):
    """Return the document with another length for one of the arrays that `references` match."""
    reference = rng.choice(references)
    length = int(reference["length"])
    new_length = rng.choice([0, 1, length - 1, length + 1, 10**12])
    start, end = reference.span("length")
    return {DOCUMENT_NAME: f"{document[:start]}{new_length}{document[end:]}".encode()}


@pytest.mark.parametrize("path", SAVED_PATHS, ids=format_test_id)
def test_reference_file_loads_and_reproduces_its_predictions(path):
    predictor = autostack.load(path)
    rows_path = path.parent / "rows.csv"
    expected = pd.read_csv(path.with_suffix(".csv"))
    if predictor.problem_type == "regression":
        np.testing.assert_allclose(predictor.predict(rows_path), expected["y"], rtol=1e-4)
        if predictor.quantiles:
            quantiles = predictor.predict_quantiles(rows_path)
            np.testing.assert_allclose(quantiles, expected.drop(columns="y"), rtol=1e-4)
        assert predictor.predict_interval(rows_path).shape == (len(expected), 2)
    else:
        assert predictor.predict(rows_path).tolist() == expected.pop("y").tolist()
        pd.testing.assert_frame_equal(predictor.predict_proba(rows_path), expected, atol=1e-4)
        assert predictor.predict_set(rows_path).shape == expected.shape
    assert predictor.recipe.is_pinned
    assert predictor.leaderboard().query("layer == 1")["weight"].sum() == pytest.approx(1)
    if path.stem == "full_stack":
        assert predictor.oof_predictions().shape == (150, 3)


def test_every_family_has_a_reference_file():
    for name, family in FAMILIES.items():
        stem = f"pretrained/{name}" if family.is_pretrained else name
        assert get_saved_path(serialization.FORMAT_VERSION, stem).exists()


@pytest.mark.parametrize("path", SAVED_PATHS, ids=format_test_id)
def test_random_damage_raises_or_leaves_predictions_unchanged(path, tmp_path):
    rng = np.random.default_rng(0)
    members = read_members(path)
    expected = autostack.load(path).predict(ROWS)
    damaged_path = tmp_path / "damaged"
    rejected_count = 0
    for iteration in range(120):
        if iteration % 2:
            damaged_path.write_bytes(corrupt_bytes(path.read_bytes(), rng))
        else:  # damage one member of a valid ZIP archive
            name = rng.choice(list(members))
            write_archive(members | {name: corrupt_bytes(members[name], rng)}, damaged_path)
        try:
            pd.testing.assert_series_equal(autostack.load(damaged_path).predict(ROWS), expected)
        except InputError as error:
            rejected_count += bool(re.search("damaged|not a saved predictor", str(error)))
    assert rejected_count > 100


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["lightgbm", "random_forest", "net", "full_stack"])
def test_invalid_indices_and_shapes_are_rejected_or_stay_in_bounds(name, tmp_path):
    rng = np.random.default_rng(0)
    iteration_count = 200 // len(VERSIONS)
    rejected_count = 0
    for version in VERSIONS:
        members = read_members(get_saved_path(version, name))
        document = members[DOCUMENT_NAME].decode()
        references = list(ARRAY_REFERENCE.finditer(document))
        index_references = [
            match for match in references if match["pool"] == "int32.npy" and match["length"] != "0"
        ]
        for iteration in range(iteration_count):
            if iteration % 2:
                changes = corrupt_index(members, index_references, rng)
            else:
                changes = corrupt_shape(document, references, rng)
            path = write_with_valid_checksums(members | changes, tmp_path / "invalid")
            try:
                predictor = autostack.load(path)
            except InputError:
                rejected_count += 1
                continue
            with contextlib.suppress(IndexError, ValueError):  # raised by NumPy's bounds checks
                assert len(predictor.predict(ROWS)) == len(ROWS)
    assert rejected_count > 100


@pytest.mark.parametrize("version", VERSIONS)
def test_load_rejects_pickled_arrays_and_unknown_tags_without_running_code(version, tmp_path):
    marker_path = tmp_path / "unpickled"

    class TouchOnUnpickle:
        def __reduce__(self):
            return marker_path.touch, ()

    members = read_members(get_saved_path(version, "catboost"))
    document = {"format_version": version, "predictor": {"os.system": {"command": "true"}}}
    for changes in (
        {"int32.npy": dump_array(np.array([TouchOnUnpickle()], object))},
        {DOCUMENT_NAME: json.dumps(document).encode()},
    ):
        with pytest.raises(InputError, match="damaged"):
            autostack.load(write_with_valid_checksums(members | changes, tmp_path / "invalid"))
    assert not marker_path.exists()


@pytest.mark.parametrize("version", VERSIONS)
def test_load_rejects_excessive_compression_and_other_methods(version, tmp_path):
    members = read_members(get_saved_path(version, "catboost"))
    oversized = members | {"zeros.npy": bytes(70_000_000)}
    with pytest.raises(InputError, match="50 times its size"):
        autostack.load(write_archive(oversized, tmp_path / "oversized"))
    with pytest.raises(InputError, match="Zstandard"):
        autostack.load(write_archive(members, tmp_path / "bzip2", zipfile.ZIP_BZIP2))
