"""Export the saved predictor of each dataset to ONNX, and compare the graph with `predict`.

python benchmarks/onnx_export.py DIRECTORY MODELS

MODELS is the output of `benchmarks/arena.py autostack --models`. Each dataset prints one JSON line.
Differences are between probabilities or, for regression, in the unit of the label.
"""

import argparse
import json
import tempfile
import time
import timeit
from pathlib import Path

import lazy_loader
import numpy as np
import pandas as pd
from suite import list_dataset_names, load_dataset

import autostack

onnxruntime = lazy_loader.load("onnxruntime")  # so that --help works without it

MAX_ROW_COUNT = 2_000
REPEAT_COUNT = 3


def build_inputs(
    session: onnxruntime.InferenceSession, frame: pd.DataFrame, kinds: dict[str, str]
) -> dict[str, np.ndarray]:
    """Convert the columns of `frame` to the types of the graph's inputs."""
    inputs = {}
    for node in session.get_inputs():
        column = frame[node.name]
        if node.type == "tensor(string)":
            inputs[node.name] = column.astype("string").to_numpy(object, na_value="")
            continue
        if kinds[node.name] == "date":
            elapsed = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
            column = elapsed.dt.total_seconds()
        elif kinds[node.name] == "boolean":
            column = column.astype("string").str.lower().map({"false": 0, "true": 1})
        inputs[node.name] = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    return inputs


def measure_export(predictor: autostack.Predictor, frame: pd.DataFrame, path: Path) -> dict:
    """Export `predictor` to `path`, and return the refusal or the measurements on `frame`."""
    start = time.perf_counter()
    try:
        predictor.export_onnx(path)
    except autostack.InputError as error:
        return {"refusal": str(error)}
    exported = time.perf_counter()
    session = onnxruntime.InferenceSession(path)
    loaded = time.perf_counter()
    inputs = build_inputs(session, frame, predictor.schema.kinds)
    outputs, expected = session.run(None, inputs), predictor.predict(frame)
    if predictor.problem_type == "regression":
        differences = np.abs(outputs[0] - expected.to_numpy())
        result = {"prediction_std": expected.std()}
    else:
        differences = np.abs(outputs[1] - predictor.predict_proba(frame).to_numpy()).max(axis=1)
        result = {"class_agreement": np.mean(outputs[0] == expected.to_numpy())}
    seconds = timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=REPEAT_COUNT)
    return result | {
        "row_count": len(frame),
        "max_difference": differences.max(),
        "p999_difference": np.quantile(differences, 0.999),
        "file_mb": round(path.stat().st_size / 1e6, 2),
        "export_s": round(exported - start, 2),
        "load_s": round(loaded - exported, 2),
        "rows_per_s": round(len(frame) / np.median(seconds)),
    }


def main() -> None:
    """Run the command in `sys.argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("models", type=Path, help="the directory of the saved predictors")
    parser.add_argument("--only", nargs="+", metavar="DATASET")
    args = parser.parse_args()

    for name in args.only or list_dataset_names(args.directory):
        predictor = autostack.load(args.models / "autostack" / name / "model.autostack")
        frame = load_dataset(args.directory, name, split=0).test[:MAX_ROW_COUNT]
        with tempfile.TemporaryDirectory() as directory:
            result = measure_export(predictor, frame, Path(directory) / "model.onnx")
        print(json.dumps({"dataset": name} | result), flush=True)


if __name__ == "__main__":
    main()
