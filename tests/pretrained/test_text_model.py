"""The default text model, downloaded from the Hugging Face Hub."""

import os

import numpy as np
import pandas as pd
from helpers import fit_tiny, make_tiny_recipe, run_python

from autostack.features.text_embedding import DEFAULT_MODEL

ANIMALS = ["dog", "cat", "horse", "rabbit", "sheep", "goat", "tiger", "wolf", "deer", "fox"]
VEHICLES = ["car", "bus", "truck", "train", "tram", "van", "taxi", "scooter", "sedan", "subway"]


def make_frame(words):
    """Return sentences about the animals and vehicles at the indices `words`."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=300)
    nouns = np.array([ANIMALS, VEHICLES])[labels, rng.choice(words, 300)]
    days = rng.integers(1, 29, 300)
    texts = [f"we saw a {noun} on day {day}" for noun, day in zip(nouns, days, strict=True)]
    return pd.DataFrame({"note": texts, "y": labels})


def test_default_model_generalizes_to_unseen_words_and_loads_offline(tmp_path):
    predictor = fit_tiny(make_frame(range(7)), recipe=make_tiny_recipe(text_embeddings=True))
    assert predictor.recipe.text_model == DEFAULT_MODEL
    assert predictor.evaluate(make_frame(range(7, 10)))["roc_auc"] > 0.9
    predictor.save(tmp_path / "text.autostack")
    script = (
        "import autostack; print(autostack.load('text.autostack').predict({'note': 'a bus'})[0])"
    )
    process = run_python("-c", script, cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert process.stdout == "1\n", process.stderr
