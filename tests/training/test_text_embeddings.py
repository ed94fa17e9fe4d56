"""Text embeddings in a fit and in a saved file, with a tiny model in a local directory."""

import logging
import os
import socket
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, fit_tiny, make_tiny_recipe, run_python
from tiny_models import TEXT_MODEL, make_synonym_frame, save_text_model

import autostack
from autostack import InputError, Recipe
from autostack.errors import PretrainedModelError
from autostack.features.text_embedding import load_static_model

TRAIN, TEST = make_synonym_frame(), make_synonym_frame(seed=1)
OFFLINE_SCRIPT = """
import autostack
from helpers import fit_tiny
from tiny_models import make_synonym_frame
predictor = fit_tiny(make_synonym_frame(), time_limit=8)
print(predictor.recipe.text_embeddings, predictor._state.warnings)
"""
FORK_SCRIPT = """
import os, signal, sys, autostack
from tiny_models import make_synonym_frame
predictor, rows = autostack.load(sys.argv[1]), make_synonym_frame()
expected = predictor.predict(rows)
if not os.fork():
    signal.alarm(20)
    os._exit(not predictor.predict(rows).equals(expected))
sys.exit(os.wait()[1] != 0)
"""


def fit_text(frame=TRAIN, time_limit=None, **keys):
    recipe = make_tiny_recipe(**{"text_model": TEXT_MODEL} | keys)
    return fit_tiny(frame, recipe=recipe, time_limit=time_limit)


def get_embedded_columns(predictor):
    columns = predictor.schema.columns
    return [column.name for column in columns if getattr(column, "embedding", None)]


@pytest.fixture(scope="module", autouse=True)
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    save_text_model(directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(directory))
        patch.delenv("AUTOSTACK_TEXT_EMBEDDINGS")
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
        yield directory


@pytest.fixture(scope="module")
def predictor(model_directory):
    return fit_text()


@pytest.fixture
def saved_path(predictor, tmp_path):
    predictor.save(tmp_path / "text.autostack")
    load_static_model.cache_clear()
    return tmp_path / "text.autostack"


def test_auto_embeds_only_the_useful_column_and_predicts_unseen_synonyms(predictor):
    assert get_embedded_columns(predictor) == ["review"]
    assert predictor.evaluate(TEST)["roc_auc"] > 0.97
    assert fit_text(text_embeddings=False).evaluate(TEST)["roc_auc"] < 0.75


@pytest.mark.parametrize(
    ("requested", "expected"), [(True, ["review", "noise"]), (["noise"], ["noise"]), ([], [])]
)
def test_recipe_overrides_the_selection(requested, expected):
    assert get_embedded_columns(fit_text(text_embeddings=requested)) == expected


def test_environment_variable_disables_only_auto(monkeypatch):
    monkeypatch.setenv("AUTOSTACK_TEXT_EMBEDDINGS", "0")
    assert not get_embedded_columns(fit_text())
    assert get_embedded_columns(fit_text(text_embeddings=True))


def test_short_time_limit_skips_embeddings_and_logs_it(caplog):
    with caplog.at_level(logging.INFO, "autostack"):
        assert not get_embedded_columns(fit_text(time_limit=1.4))
    assert "too short for the text embeddings of ['noise', 'review']" in caplog.text


def test_replay_embeds_the_same_columns_without_selection(predictor):
    assert predictor.recipe.text_embeddings == ("review",)
    shuffled = TRAIN.assign(y=np.random.default_rng(0).permutation(TRAIN["y"]))
    assert get_embedded_columns(fit_tiny(shuffled, recipe=predictor.recipe)) == ["review"]
    without_embeddings = fit_text(shuffled)
    assert not get_embedded_columns(fit_tiny(TRAIN, recipe=without_embeddings.recipe))
    replayed = fit_tiny(TRAIN, recipe=predictor.recipe, ignore="review")
    assert "text_embeddings lists ['review'], which get none" in " ".join(replayed._state.warnings)


def test_warm_start_keeps_the_embedded_columns_of_its_fit(predictor, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AUTOSTACK_TEXT_EMBEDDINGS", "0")
        without_embeddings = fit_text()
        continued = fit_tiny(TRAIN, recipe=None, warm_start=predictor)
    assert get_embedded_columns(continued) == ["review"]
    assert not get_embedded_columns(fit_tiny(TRAIN, recipe=None, warm_start=without_embeddings))


def test_features_are_bitwise_equal_alone_and_in_a_batch(predictor):
    frame = make_synonym_frame(2_100, seed=2)
    batch = predictor.schema.transform(frame).values
    for index in (0, 1, 2_099):  # the first text is missing
        alone = predictor.schema.transform(frame.iloc[[index]]).values
        np.testing.assert_array_equal(alone[0], batch[index])
    assert np.isnan(batch[0, predictor.schema.feature_indices["review"]]).all()
    assert predictor.predict(frame[:0]).empty


def test_validation_table_explanations_and_report_work(predictor, tmp_path):
    assert (
        predictor.explain(TEST[1:6]).abs().mean()[["review", "noise", "size"]].idxmax() == "review"
    )
    predictor.report(tmp_path / "report.html")
    assert f"embeddings by {TEXT_MODEL}" in (tmp_path / "report.html").read_text("utf-8")
    validated = fit_tiny(TRAIN, recipe=predictor.recipe, validation=TEST)
    assert validated.evaluate(TEST)["roc_auc"] > 0.97


def test_saved_file_predicts_the_same_from_another_directory(
    predictor, saved_path, tmp_path, monkeypatch
):
    save_text_model(tmp_path)
    monkeypatch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(tmp_path))
    loaded = autostack.load(saved_path)
    pd.testing.assert_frame_equal(loaded.predict_proba(TEST), predictor.predict_proba(TEST))


def test_saved_file_has_no_path_and_no_training_embedding(predictor, saved_path, model_directory):
    with zipfile.ZipFile(saved_path) as archive:
        assert model_directory.name not in archive.read("autostack.json").decode()
    indices = predictor.schema.feature_indices["review"][-17:-1]
    training = predictor.schema.transform(TRAIN).values[:, indices]
    background = autostack.load(saved_path)._state.background.values[:, indices]
    assert np.nanmin(np.linalg.norm(training[:, None] - background, axis=2)) > 0.1


def test_component_count_is_at_most_a_tenth_of_the_distinct_texts():
    predictor = fit_text(pd.concat([TRAIN[1:46]] * 2), text_embeddings=["review"])
    assert predictor.schema.columns[0].embedding.components.shape == (16, 4)


def test_load_rejects_a_missing_or_different_model(saved_path, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(tmp_path))
    with pytest.raises(PretrainedModelError, match=f"subdirectory {TEXT_MODEL} lacks"):
        autostack.load(saved_path)
    save_text_model(tmp_path, seed=1)
    with pytest.raises(PretrainedModelError, match=f"differ from those of {TEXT_MODEL}"):
        autostack.load(saved_path)


def test_load_rejects_a_library_that_computes_other_embeddings(saved_path, monkeypatch):
    from model2vec import StaticModel

    encode = StaticModel.encode
    monkeypatch.setattr(
        StaticModel, "encode", lambda *args, **kwargs: encode(*args, **kwargs) + 0.01
    )
    with pytest.raises(PretrainedModelError, match="computes other embeddings"):
        autostack.load(saved_path)
    load_static_model.cache_clear()


def test_without_the_extra_auto_fits_and_everything_else_names_it(saved_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "model2vec", None)
    predictor = fit_text()
    assert not (get_embedded_columns(predictor) or predictor._state.warnings)
    with pytest.raises(PretrainedModelError, match="pip install model2vec"):
        fit_text(text_embeddings=True)
    with pytest.raises(PretrainedModelError, match="pip install model2vec"):
        autostack.load(saved_path)


def test_invalid_model_is_a_warning_for_auto_and_otherwise_an_error(tmp_path, monkeypatch):
    save_text_model(tmp_path)
    (tmp_path / TEXT_MODEL / "model.safetensors").write_text("truncated")
    monkeypatch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(tmp_path))
    assert "uses no text embeddings" in fit_text()._state.warnings[0]
    with pytest.raises(PretrainedModelError, match="not a valid model2vec model"):
        fit_text(text_embeddings=True)


def test_fit_finishes_with_a_warning_if_the_hub_never_responds(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}"
        changes = {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        changes |= {"AUTOSTACK_MODEL_DIRECTORY": "", "no_proxy": "127.0.0.1"}
        changes |= {"HF_HUB_ETAG_TIMEOUT": "600"}
        process = run_python("-c", OFFLINE_SCRIPT, env=os.environ | changes, timeout=120)
    assert process.stdout.startswith("False"), process.stderr
    assert "minishlab/potion-base-8M is unavailable" in process.stdout
    assert "not finished after 1.6 s" in process.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_predicts_after_its_parent(saved_path):
    process = run_python("-c", FORK_SCRIPT, saved_path)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "keys", [{"text_embeddings": "yes"}, {"text_model": "../model"}, {"text_model": "/srv/model"}]
)
def test_invalid_recipe_value_names_its_key(keys):
    with pytest.raises(InputError, match=f"{next(iter(keys))}: must be"):
        Recipe.load(**keys)


def test_reference_file_reproduces_its_predictions(monkeypatch):
    directory = ROOT / "tests/saved/version_2/pretrained"
    monkeypatch.setenv("AUTOSTACK_MODEL_DIRECTORY", str(directory))
    predictor = autostack.load(directory / "text.autostack")
    actual = predictor.predict_proba(directory / "rows.csv", model="only_L1")
    np.testing.assert_allclose(actual, pd.read_csv(directory / "text.csv"), atol=1e-4)
