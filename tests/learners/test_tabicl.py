"""What the TabICL family does without PyTorch. tests/pretrained covers the rest."""

import sys

import numpy as np
import pytest
from helpers import ROOT, fit_tiny, make_textless_frame

import autostack
from autostack import InputError, Recipe
from autostack.learners.tabicl import _resample_by_weight


def test_only_the_pretrained_recipe_has_tabicl_and_starts_with_it():
    for path in ROOT.glob("recipes/*.toml"):
        portfolio = Recipe.load(path.stem).get_layer_config(1).portfolio
        families = [config.family for config in portfolio.values()]
        assert (families[0] == "tabicl") == ("tabicl" in families) == (path.stem == "pretrained")


def test_fit_and_load_name_the_missing_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "tabicl", None)
    with pytest.raises(InputError, match="pip install tabicl"):
        fit_tiny(make_textless_frame(), recipe="pretrained")
    with pytest.raises(InputError, match=r"needs a pretrained model.*pip install tabicl"):
        autostack.load(ROOT / "tests/saved/version_2/pretrained/tabicl.autostack")


def test_resampling_keeps_equal_weights_and_follows_unequal_ones():
    rng = np.random.default_rng(0)
    assert sorted(_resample_by_weight(np.full(500, 0.3), 1_000, rng)) == list(range(500))
    assert len(set(_resample_by_weight(np.ones(500), 100, rng))) == 100
    rows = _resample_by_weight(np.repeat([0, 1, 4], 1_000), 10_000, rng)
    assert rows.min() >= 1_000
    assert np.mean(rows >= 2_000) == pytest.approx(0.8, abs=0.03)
