"""Save the reference files of the current format version: `python tests/saved/make.py`.

It writes `version_N/`, with a small predictor per model family and its expected predictions, and
`fields_vN.json`, with the tags and keys of all records. Existing files are kept, because every
later release must load them. While a format is unreleased, `--replace` regenerates its files,
except those of `make_pretrained.py`.
"""

import argparse
import dataclasses
import json
import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import pandas as pd
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe
from sklearn.linear_model import Ridge

from autostack import Recipe
from autostack.core.records import RECORD_TYPES
from autostack.features import FEATURE_GENERATORS
from autostack.models import state  # noqa: F401 (registers every record type)
from autostack.models.serialization import FORMAT_VERSION

OUTPUT_DIRECTORY = Path(__file__).parent / f"version_{FORMAT_VERSION}"
FIELDS_PATH = Path(__file__).parent / f"fields_v{FORMAT_VERSION}.json"
ROWS_PATH = OUTPUT_DIRECTORY / "rows.csv"
ALL_FEATURES = {"features": list(FEATURE_GENERATORS)}
FAMILY_CASES = {  # family: (problem type, model config, recipe overrides)
    "lightgbm": ("regression", ALL_FEATURES | {"log_label": True, "start": "linear"}, {}),
    "xgboost": ("binary", {}, {}),
    "catboost": ("multiclass", {"settings": {"depth": 3}}, {}),
    "random_forest": ("multiclass", {}, {"resampling": "bootstrap", "combine": "vote"}),
    "extra_trees": ("regression", {}, {}),
    "linear": ("binary", {}, {}),
    "kernel": ("multiclass", {"settings": {"centres": 10}}, {}),
    "gaussian_process": ("binary", {"settings": {"iterations": 5, "region_size": 20}}, {}),
    "net": ("binary", {"settings": {"width": 4, "bins": 3}, "steps": 60}, {}),
    "neighbours": ("regression", {"settings": {"rows": 30}}, {}),
    "estimator": ("regression", {"settings": {"estimator": Ridge()}, "steps": 1}, {}),
    "external": ("regression", {"settings": {"columns": ["count"]}, "steps": 1}, {}),
}


def make_frame(problem_type, row_count, seed):
    """Return a table with every column type, including an ID, a compound code and a unit."""
    frame = make_mixed_frame(problem_type, row_count, seed)
    if problem_type == "regression":
        frame["y"] = np.exp(frame["y"] / 25)
    return frame.assign(
        id=np.arange(row_count),
        cabin=[f"{'ABC'[index % 3]}/{index % 40}/P" for index in range(row_count)],
        mass=[f"{index % 9} kg" for index in range(row_count)],
        wait=[f"{index % 3}h {index % 50}m" for index in range(row_count)],
        level=["<5" if index % 7 == 0 else f"{5 + index % 30}" for index in range(row_count)],
        position=[f"[{index % 11}, {index % 13}]" for index in range(row_count)],
    )


def save_predictor(name, problem_type, recipe, full=False, frame=None, **fit_options):
    """Fit and save a predictor, and its predictions for `ROWS_PATH`, unless it is already saved."""
    path = OUTPUT_DIRECTORY / f"{name}.autostack"
    if path.exists():
        return
    frame = make_frame(problem_type, 150, seed=0) if frame is None else frame
    predictor = fit_tiny(frame, recipe=recipe, **fit_options)
    predictor.save(path, full=full)
    predictions = [predictor.predict(ROWS_PATH)]
    if problem_type != "regression":
        predictions.append(predictor.predict_proba(ROWS_PATH))
    if "quantiles" in fit_options:
        predictions.append(predictor.predict_quantiles(ROWS_PATH))
    pd.concat(predictions, axis=1).to_csv(path.with_suffix(".csv"), index=False)


def save_full_stack():
    """Save a two-layer stack with its out-of-fold predictions."""
    base_models = {"linear": {"family": "linear"}, "trees": {"family": "lightgbm", "steps": 9}}
    correction = {"family": "lightgbm", "start": "blend", "steps": 5, "least_weight": 0.4}
    layers = {1: {"portfolio": base_models}, 2: {"portfolio": {"correction": correction}}}
    recipe = Recipe(folds=2, layers=2, layer=layers)
    save_predictor("full_stack", "multiclass", recipe, full=True, metric="balanced_accuracy")


def save_known_rows():
    """Save a stack that has a linear trend and a layer for its duplicated rows."""
    frame = pd.concat([make_frame("regression", 60, seed=0), make_frame("regression", 40, seed=1)])
    frame = frame.drop(columns="id")
    frame["y"] = 30 * frame["noise"] + np.random.default_rng(0).normal(size=100)
    recipe = Recipe(folds=2, layer={1: {"portfolio": {"only": {"family": "lightgbm", "steps": 5}}}})
    save_predictor("known_rows", "regression", recipe, frame=pd.concat([frame, frame]))


def save_local_level():
    """Save a time-series model whose level shifts differently for two kinds of shop."""
    frame = make_frame("regression", 600, seed=0).dropna(subset="when")
    is_late = frame["when"] > frame["when"].median()
    frame["y"] = is_late * np.where(frame["member"], 5.0, -3.0) + frame["noise"]
    config = {"family": "linear", "steps": 3, "timeless": True, "local_level": True}
    recipe = Recipe(folds=2, layer={1: {"portfolio": {"only": config}}})
    options = {"timestamp": "when", "ignore": ["review", "id"]}
    save_predictor("local_level", "regression", recipe, frame=frame, **options)


def save_multi_label():
    """Save a predictor of a binary and a regression label, in a separate directory."""
    directory = OUTPUT_DIRECTORY / "multi_label"
    if not directory.exists():
        frame = make_frame("binary", 150, seed=0).assign(z=make_frame("regression", 150, 0)["y"])
        predictor = fit_tiny(frame, ["y", "z"])
        directory.mkdir()
        predictor.save(directory / "predictor.autostack")
        predictor.predict(ROWS_PATH).to_csv(directory / "predictions.csv", index=False)


def save_objectives():
    """Save a constrained stack with an exposure, and a stack with quantiles."""
    configs = {name: {"family": name, "steps": 3} for name in ("lightgbm", "linear")}
    weights = dict.fromkeys(configs, 0.5)
    recipe = Recipe(folds=2, layer={1: {"portfolio": configs, "weights": weights}})
    frame = make_frame("regression", 150, seed=0).query("count > 0")
    options = {"exposure": "count", "monotone_constraints": {"size": 1}}
    save_predictor("constraints", "regression", recipe, frame=frame, **options)
    save_predictor("quantiles", "regression", recipe, ignore=["review"], quantiles=[0.9])


def save_field_list():
    """Write `{tag: [keys]}` as JSON, with one record per line."""
    lines = [
        f'  "{tag}": {json.dumps([field.name for field in dataclasses.fields(record_type)])}'
        for tag, record_type in sorted(RECORD_TYPES.items())
    ]
    FIELDS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="only for an unreleased format")
    if parser.parse_args().replace:
        shutil.rmtree(OUTPUT_DIRECTORY / "multi_label", ignore_errors=True)
        for path in OUTPUT_DIRECTORY.glob("*.*"):
            path.unlink()
        FIELDS_PATH.unlink(missing_ok=True)
    os.environ["AUTOSTACK_TEXT_EMBEDDINGS"] = "0"
    if not ROWS_PATH.exists():
        OUTPUT_DIRECTORY.mkdir(exist_ok=True)
        make_frame("binary", 40, seed=1).drop(columns="y").to_csv(ROWS_PATH, index=False)
    for family, (problem_type, config, overrides) in FAMILY_CASES.items():
        layer = {"portfolio": {"only": {"family": family, "steps": 5} | config}}
        save_predictor(family, problem_type, Recipe(folds=2, layer={1: layer}, **overrides))
    save_full_stack()
    save_known_rows()
    save_local_level()
    save_multi_label()
    save_objectives()
    save_predictor("search", "regression", make_tiny_recipe(folds=2), full=True, ignore=["review"])
    save_predictor("drift", "regression", make_tiny_recipe(folds=2))
    if not FIELDS_PATH.exists():
        save_field_list()


if __name__ == "__main__":
    main()
