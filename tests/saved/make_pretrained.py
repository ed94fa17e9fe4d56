"""Save the reference files that name a pretrained model: `python tests/saved/make_pretrained.py`.

It needs the `text` and `pretrained` extras, and writes `version_N/pretrained/` unless that exists.
That directory is also the model directory of its files.
"""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import tiny_models
from helpers import fit_tiny
from make import OUTPUT_DIRECTORY

from autostack import Recipe

CONFIGS = {
    "text": {"family": "linear", "steps": 5},
    "tabicl": {"family": "tabicl", "steps": 2, "settings": {"model": tiny_models.TABICL_MODEL}},
}


def main():
    directory = OUTPUT_DIRECTORY / "pretrained"
    if directory.exists():
        return
    os.environ["AUTOSTACK_MODEL_DIRECTORY"] = str(directory)
    tiny_models.save_text_model(directory, word_count=100)
    tiny_models.save_tabicl_checkpoints(directory)
    for name in ("README.md", "modules.json"):
        (directory / tiny_models.TEXT_MODEL / name).unlink()
    next(directory.rglob("*regressor*")).unlink()
    frame = tiny_models.make_synonym_frame(100, word_count=100).drop(columns="noise")
    frame[:20].to_csv(directory / "rows.csv", index=False)
    for name, config in CONFIGS.items():
        keys = {"text_embeddings": name == "text", "text_model": tiny_models.TEXT_MODEL}
        recipe = Recipe(folds=2, layer={1: {"portfolio": {"only": config}}}, **keys)
        predictor = fit_tiny(frame, recipe=recipe)
        predictor.save(directory / f"{name}.autostack")
        probabilities = predictor.predict_proba(directory / "rows.csv", model="only_L1")
        probabilities.to_csv(directory / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()
