"""Time every public method and CLI command of a saved predictor, or AutoGluon's equivalents.

python benchmarks/arena.py autostack DIRECTORY --only DATASET --models MODELS --out runs.jsonl
python benchmarks/calls.py autostack DIRECTORY DATASET MODELS --out calls.jsonl

Run each with a Python that has the contender. suite.py describes the layout of DIRECTORY. Each
result is in seconds: the median of three runs, or a single run if the first takes five seconds or
more. `fit`, `compete` and `distill` are not timed, since they take their time limit.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from arena import append_result, time_call
from contenders import CONTENDERS
from suite import load_dataset

EXPLAINED_ROWS = 10
IMPORTANCE_ROWS = 500
IMPORTANCE_SHUFFLES = 2
REPEAT_COUNT = 3
SLOW_CALL_SECONDS = 5
COMMAND_NAMES = ("predict", "evaluate", "leaderboard")
# AutoGluon has no CLI, so this script stands in for one. Its arguments are METHOD MODEL CSV.
AUTOGLUON_SCRIPT = f"""
import sys, pandas
from autogluon.tabular import TabularPredictor
options = dict(subsample_size={IMPORTANCE_ROWS}, num_shuffle_sets={IMPORTANCE_SHUFFLES})
method = getattr(TabularPredictor.load(sys.argv[2]), sys.argv[1])
result = method(pandas.read_csv(sys.argv[3]), **options if "importance" in sys.argv[1] else {{}})
pandas.DataFrame([result] if isinstance(result, dict) else result).to_csv(sys.stdout)
"""


def _run_python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def _build_common_calls(predictor, test):
    """Return the calls that have the same signature in autostack and AutoGluon, by result key."""
    return {
        "predict, one row": partial(predictor.predict, test[:1]),
        "predict": partial(predictor.predict, test),
        "evaluate": partial(predictor.evaluate, test),
        "leaderboard": predictor.leaderboard,
        "leaderboard of a table": partial(predictor.leaderboard, test),
    }


def _build_autostack_calls(model_directory, test, output_directory):
    """Return autostack's calls, by result key.

    Args:
        model_directory: The directory in which arena.py kept the predictor.
        test: The test rows.
        output_directory: A directory that holds test.csv, and receives the outputs.
    """
    import autostack

    model_path = model_directory / "model.autostack"
    test_path = output_directory / "test.csv"
    sample_path = output_directory / "sample.csv"
    test[:EXPLAINED_ROWS].to_csv(sample_path, index=False)
    full = autostack.load(model_directory / "fit" / "full.autostack")
    predictor = autostack.load(model_path)
    is_regression = predictor.problem_type == "regression"
    predict_conformal = predictor.predict_interval if is_regression else predictor.predict_set
    kinds = predictor.schema.kinds
    column = next(name for name in predictor.schema.needed if kinds[name] == "number")

    def build_command(name, *arguments, output=None):
        flags = ("-o", output_directory / output) if output else ()
        return partial(_run_python, "-m", "autostack", name, model_path, *arguments, *flags)

    calls = _build_common_calls(predictor, test) | {
        "oof_predictions": full.oof_predictions,
        "get_folds": full.get_folds,
        "predictions_by_model": partial(predictor.predictions_by_model, test),
        "feature_importance": partial(
            predictor.feature_importance, test, rows=IMPORTANCE_ROWS, shuffles=IMPORTANCE_SHUFFLES
        ),
        "get_model_info": predictor.get_model_info,
        "save": partial(full.save, output_directory / "copy.autostack"),
        "load, and one row": lambda: autostack.load(model_path).predict(test[:1]),
        "predict_set or predict_interval": partial(predict_conformal, test),
        "explain": partial(predictor.explain, test[:EXPLAINED_ROWS]),
        "partial_dependence": partial(predictor.partial_dependence, test, column),
        "detect_drift": partial(predictor.detect_drift, test),
        "report": partial(predictor.report, output_directory / "report.html", test),
        **{f"command: {name}": build_command(name, test_path) for name in COMMAND_NAMES},
        "command: importance": build_command(
            "importance", test_path, "--rows", IMPORTANCE_ROWS, "--shuffles", IMPORTANCE_SHUFFLES
        ),
        "command: explain": build_command("explain", sample_path),
        "command: drift": build_command("drift", test_path),
        "command: report": build_command("report", test_path, output="report.html"),
        "command: --help": partial(_run_python, "-m", "autostack", "--help"),
        "python -c 'import pandas'": partial(_run_python, "-c", "import pandas"),
    }
    if "text" not in kinds.values():  # ONNX export rejects text columns.
        calls["export_onnx"] = partial(predictor.export_onnx, output_directory / "model.onnx")
        calls["command: export"] = build_command("export", output="model.onnx")
    if predictor.problem_type == "binary":
        calls["tune_threshold"] = partial(full.tune_threshold, test, min_recall=0.5)
        calls["command: threshold"] = build_command(
            "threshold", test_path, "--min-recall", 0.5, output="copy.autostack"
        )
    return calls


def _build_autogluon_calls(model_directory, test, output_directory):
    """Return AutoGluon's equivalents of `_build_autostack_calls`, where it has them."""
    from autogluon.tabular import TabularPredictor

    model_path = str(model_directory / "model")
    test_path = output_directory / "test.csv"
    full = TabularPredictor.load(str(model_directory / "fit"))
    predictor = TabularPredictor.load(model_path)
    predictor.persist()
    method_prefix = "predict" if full.problem_type == "regression" else "predict_proba"

    def build_command(method):
        return partial(_run_python, "-c", AUTOGLUON_SCRIPT, method, model_path, test_path)

    calls = _build_common_calls(predictor, test) | {
        "oof_predictions": getattr(full, f"{method_prefix}_oof"),
        "predictions_by_model": partial(getattr(predictor, f"{method_prefix}_multi"), test),
        "feature_importance": partial(
            predictor.feature_importance,
            test,
            subsample_size=IMPORTANCE_ROWS,
            num_shuffle_sets=IMPORTANCE_SHUFFLES,
        ),
        "get_model_info": partial(predictor.model_info, predictor.model_best),
        "save": partial(
            full.clone_for_deployment, str(output_directory / "copy"), dirs_exist_ok=True
        ),
        "load, and one row": lambda: TabularPredictor.load(model_path).predict(test[:1]),
        **{f"command: {name}": build_command(name) for name in COMMAND_NAMES},
        "command: importance": build_command("feature_importance"),
    }
    if full.problem_type == "binary":
        calls["tune_threshold"] = partial(predictor.calibrate_decision_threshold, test, "f1")
    return calls


def _measure_median_seconds(function):
    """Return the median duration of `function`, rounded to three significant digits."""
    durations = [time_call(function)[1]]
    if durations[0] < SLOW_CALL_SECONDS:
        durations += [time_call(function)[1] for _ in range(REPEAT_COUNT - 1)]
    return float(f"{statistics.median(durations):.3g}")


def measure_calls(contender, test, model_directory):
    """Return the seconds of each call of the predictor in `model_directory`, by result key."""
    build_calls = _build_autostack_calls if contender == "autostack" else _build_autogluon_calls
    with tempfile.TemporaryDirectory() as directory_name:
        output_directory = Path(directory_name)
        test.to_csv(output_directory / "test.csv", index=False)
        calls = build_calls(model_directory, test, output_directory)
        return {name: _measure_median_seconds(call) for name, call in calls.items()}


def main():
    """Run the command in `sys.argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    tool_names = [name for name in CONTENDERS if name.startswith(("autostack", "autogluon"))]
    parser.add_argument("contender", choices=tool_names)
    parser.add_argument("directory", type=Path)
    parser.add_argument("dataset")
    parser.add_argument("models", type=Path, help="the directory of the saved predictors")
    parser.add_argument("--rows", type=int, default=5_000, help="the maximum number of test rows")
    parser.add_argument("--out", type=Path, default=Path("calls.jsonl"))
    args = parser.parse_args()

    dataset = load_dataset(args.directory, args.dataset, split=0)
    model_directory = args.models / args.contender / args.dataset
    seconds_by_call = measure_calls(args.contender, dataset.test[: args.rows], model_directory)
    run_key = {"entry": args.contender, "dataset": args.dataset, "rows": args.rows}
    append_result(args.out, run_key | seconds_by_call)


if __name__ == "__main__":
    main()
