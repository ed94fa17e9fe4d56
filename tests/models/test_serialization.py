"""Saving, loading and pickling newly fitted predictors."""

import copy
import io
import json
import pickle
import zipfile

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import PROBLEM_TYPES, fit_tiny, make_mixed_frame, make_tiny_recipe, run_python
from sklearn.metrics import make_scorer

import autostack
from autostack import InputError, Recipe
from autostack.core import write_atomically
from autostack.models import serialization
from autostack.models.state import load_state

RELOAD_SCRIPT = """
import sys, autostack, pandas as pd
for name in sys.argv[1:]:
    predictor = autostack.load(f"{name}.autostack")
    frame = pd.read_pickle(f"{name}_rows.pickle")
    predict = predictor.predict if name == "regression" else predictor.predict_proba
    models = [None, *predictor.leaderboard().dropna()["model"]]
    pd.to_pickle([predict(frame, model=model) for model in models], f"{name}_predictions.pickle")
assert not {"autostack.learners", "lightgbm", "optuna", "sklearn"} & set(sys.modules)
assert not {"huggingface_hub", "model2vec", "torch"} & set(sys.modules)
"""


def make_short_recipe(name, **overrides):
    """Load a built-in recipe with two folds, no tuning, and few steps for iterative models."""
    overrides = {"folds": 2, "repeats": 1, "trials": 0} | overrides
    step_limits = {
        f"layer.{layer_number}.portfolio.{config_name}.steps": 20
        for layer_number, layer in Recipe.load(name, **overrides).layer.items()
        for config_name, config in layer.portfolio.items()
        if config.family in ("lightgbm", "net", "extra_trees", "random_forest")
    }
    return Recipe.load(name, **overrides | step_limits)


@pytest.fixture(scope="module")
def predictor():
    """A predictor with a bag that is too weak to get any weight in the blend."""
    unused = {"layer.1.portfolio.unused": {"family": "neighbours", "settings": {"rows": 2}}}
    recipe = make_tiny_recipe(families=["linear", "neighbours"], **unused)
    return fit_tiny(make_mixed_frame("binary", 1500), recipe=recipe)


@pytest.fixture
def saved_path(predictor, tmp_path):
    predictor.save(tmp_path / "saved.autostack")
    return tmp_path / "saved.autostack"


@pytest.fixture(scope="module")
def predictions_across_processes(tmp_path_factory):
    """For each problem type, every model's predictions from a new process and from this one."""
    directory = tmp_path_factory.mktemp("reload")
    removed = {f"layer.1.portfolio.{name}": False for name in ("lightgbm_slow", "net_wide")}
    recipe = make_short_recipe("compete", layers=2, **removed)
    expected = {}
    for problem_type in PROBLEM_TYPES:
        predictor = fit_tiny(make_mixed_frame(problem_type, 200), recipe=recipe)
        predictor.save(directory / "before_move", full=True)
        (directory / "before_move").rename(directory / f"{problem_type}.autostack")
        frame = make_mixed_frame(problem_type, 50, seed=1)
        frame.to_pickle(directory / f"{problem_type}_rows.pickle")
        predict = predictor.predict if problem_type == "regression" else predictor.predict_proba
        models = [None, *predictor.leaderboard().dropna()["model"]]
        expected[problem_type] = [predict(frame, model=model) for model in models]
    process = run_python("-c", RELOAD_SCRIPT, *PROBLEM_TYPES, cwd=directory)
    assert process.returncode == 0, process.stderr
    return {
        name: (pd.read_pickle(directory / f"{name}_predictions.pickle"), expected[name])
        for name in PROBLEM_TYPES
    }


@pytest.fixture(scope="module")
def predictor_with_lambda_scorer():
    scorer = make_scorer(lambda labels, predictions: -np.abs(labels - predictions).mean())
    recipe = make_short_recipe("fast", families=["lightgbm", "net", "kernel"])
    return fit_tiny(make_mixed_frame("regression", 200), metric=scorer, recipe=recipe)


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_every_model_predicts_the_same_in_a_new_process(problem_type, predictions_across_processes):
    for actual, expected in zip(*predictions_across_processes[problem_type], strict=True):
        # Matrix products round differently with another thread count.
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_saved_file_contains_only_json_numeric_arrays_and_checksums(saved_path):
    with zipfile.ZipFile(saved_path) as archive:
        document_name, *pool_names, checksums_name = archive.namelist()
        document = json.loads(archive.read(document_name))
        assert document["format_version"] == serialization.FORMAT_VERSION
        for name in pool_names:
            assert np.load(io.BytesIO(archive.read(name)), allow_pickle=False).dtype.kind in "fiu"
        checksummed_names = archive.read(checksums_name).decode().split()[1::2]
        assert checksummed_names == sorted([document_name, *pool_names])


def test_default_save_omits_only_oof_predictions_and_unused_bags(predictor, tmp_path):
    predictor = copy.copy(predictor)  # since the fixture is shared
    predictor.threshold = 0.3
    predictor.save(tmp_path / "default.autostack")
    loaded = autostack.load(tmp_path / "default.autostack")
    assert loaded.threshold == 0.3
    assert loaded.schema.kinds == predictor.schema.kinds
    test_frame = make_mixed_frame(seed=1)
    assert loaded.evaluate(test_frame) == predictor.evaluate(test_frame)
    training_frame = make_mixed_frame("binary", 1500)
    assert loaded.evaluate(training_frame) == predictor.evaluate(training_frame)
    pd.testing.assert_frame_equal(loaded.leaderboard(), predictor.leaderboard())
    unused_model = loaded.leaderboard().query("weight == 0 and source != 'blend'")["model"].iloc[0]
    with pytest.raises(InputError, match="full=True"):
        loaded.oof_predictions()
    with pytest.raises(InputError, match="full=True"):
        loaded.predict(test_frame, model=unused_model)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(100) // 2, name="pair"),
        pd.Index([f"row {number}" for number in range(100)]),
        pd.date_range("2024-01-01", periods=100, tz="Europe/Paris"),
        pd.MultiIndex.from_product([["a", "b"], range(50)], names=["letter", None]),
    ],
    ids=["duplicates", "strings", "time_zone", "multi_index"],
)
def test_full_save_keeps_oof_predictions_and_their_index(index, tmp_path):
    predictor = fit_tiny(make_mixed_frame(row_count=100).set_axis(index))
    predictor.save(tmp_path / "full.autostack", full=True)
    actual = autostack.load(tmp_path / "full.autostack").oof_predictions()
    pd.testing.assert_frame_equal(actual, predictor.oof_predictions(), check_freq=False)


def test_load_error_distinguishes_damaged_unrelated_and_newer_files(saved_path):
    content = saved_path.read_bytes()
    newer_file = io.BytesIO()
    with zipfile.ZipFile(newer_file, "w") as archive:
        archive.writestr("autostack.json", json.dumps({"format_version": 999}))
    middle = len(content) // 2
    for invalid_content, message in [
        (content[:middle], "truncated or damaged"),
        (content[:middle] + bytes(300) + content[middle + 300 :], "truncated or damaged"),
        (b"size,y\n1,2\n", "not a saved predictor"),
        (pickle.dumps(print), "not a saved predictor"),
        (newer_file.getvalue(), "format version 999"),
    ]:
        saved_path.write_bytes(invalid_content)
        with pytest.raises(InputError, match=message):
            autostack.load(saved_path)


def test_serialize_output_loads_even_if_highly_compressible():
    zeros = np.zeros(70_000_000, np.uint8)
    file = io.BytesIO(serialization.serialize(zeros))
    assert serialization.deserialize(file, "zeros", validate=len, trusted=()).shape == zeros.shape


def test_saving_a_loaded_predictor_reproduces_the_bytes(saved_path, tmp_path):
    autostack.load(saved_path).save(tmp_path / "resaved")
    assert (tmp_path / "resaved").read_bytes() == saved_path.read_bytes()


@pytest.mark.parametrize("module", [pickle, joblib, cloudpickle])
def test_pickle_holds_what_a_default_file_holds(module, predictor_with_lambda_scorer, tmp_path):
    predictor = predictor_with_lambda_scorer
    frame = make_mixed_frame("regression")
    expected = predictor.predict(frame)
    with (tmp_path / "pickled").open("wb") as file:
        module.dump(predictor, file)
    loaded = joblib.load(tmp_path / "pickled")
    pd.testing.assert_series_equal(loaded.predict(frame), expected, check_exact=True)
    predictor.save(tmp_path / "default")
    loaded.save(tmp_path / "unpickled", full=True)
    assert (tmp_path / "unpickled").read_bytes() == (tmp_path / "default").read_bytes()


def contains_any_sequence(path, sequences):
    """Return whether a saved file contains any of `sequences` as float32 or float64 bytes."""
    with zipfile.ZipFile(path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    dtypes = np.float32, np.float64
    return any(
        values.astype(dtype).tobytes() in content for values in sequences for dtype in dtypes
    )


def test_default_save_contains_no_training_rows_or_labels(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)).astype(np.float32), columns=list("abcy"))
    frame["y"] += np.sin(3 * frame["a"]) + frame["b"] * frame["c"]
    predictor = fit_tiny(frame, recipe=Recipe.load("default", folds=2, repeats=1, trials=0))
    predictor.save(tmp_path / "default")
    predictor.save(tmp_path / "full", full=True)
    with (tmp_path / "full").open("rb") as file:
        state = load_state(file, "full", trusted=())
    matrix = predictor.schema.transform(frame)

    kernel = state.stack.layers[0].bags["kernel_L1"].fold_models[0].components[-1]
    points = kernel.encoder.transform(matrix) @ kernel.projection
    assert np.abs(points[:, None] - kernel.centers).max(axis=2).min() > 1e-5
    rows_and_column_heads = [*matrix.values, *matrix.values.T[:, :4]]
    assert not contains_any_sequence(tmp_path / "default", rows_and_column_heads)
    label_triples = state.oof.target.values.reshape(-1, 3)
    assert not contains_any_sequence(tmp_path / "default", label_triples)
    assert contains_any_sequence(tmp_path / "full", label_triples)


def test_interrupted_write_keeps_the_old_file_and_leaves_no_temporary_file(saved_path):
    original_content = saved_path.read_bytes()
    with pytest.raises(KeyboardInterrupt), write_atomically(saved_path) as temporary_path:
        temporary_path.write_bytes(b"partial")
        raise KeyboardInterrupt
    assert saved_path.read_bytes() == original_content
    assert list(saved_path.parent.iterdir()) == [saved_path]
