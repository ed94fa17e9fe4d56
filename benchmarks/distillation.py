"""Distill saved predictors, and compare each student with its teacher on the test table.

python benchmarks/arena.py autostack DIRECTORY --models MODELS --out runs.jsonl
python benchmarks/distillation.py DIRECTORY MODELS --seconds 30

Each MODELS/autostack/NAME/model.autostack is distilled into MODELS/distilled/NAME/model.autostack.
"""

import argparse
import time
from pathlib import Path

from arena import append_result
from suite import Dataset, list_dataset_names, load_dataset
from throughput import load_predictor, measure_predictor

import autostack

FILE_NAME = "model.autostack"


def compare_student(dataset: Dataset, teacher: Path, student: Path, seconds: float) -> dict:
    """Distill the predictor in the directory `teacher` into `student`, and measure both."""
    predictor = autostack.load(teacher / FILE_NAME)
    start_time = time.perf_counter()
    distilled = predictor.distill(dataset.train, time_limit=seconds)
    result = {"distill_s": round(time.perf_counter() - start_time, 1)}
    student.mkdir(parents=True, exist_ok=True)
    distilled.save(student / FILE_NAME)
    for role, directory in {"teacher": teacher, "student": student}.items():
        figures = measure_predictor(load_predictor(directory, dataset.problem_type), dataset)
        figures["megabytes"] = round((directory / FILE_NAME).stat().st_size / 1e6, 2)
        result |= {f"{role}_{name}": value for name, value in figures.items()}
    return result


def main() -> None:
    """Print one JSON line for each dataset in `sys.argv`, and append it to the output file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("models", type=Path, help="the directory of the saved predictors")
    parser.add_argument("--seconds", type=float, default=30, help="the time limit of each student")
    parser.add_argument("--only", nargs="+", metavar="DATASET")
    parser.add_argument("--out", type=Path, default=Path("distillation.jsonl"))
    args = parser.parse_args()

    for name in args.only or list_dataset_names(args.directory):
        dataset = load_dataset(args.directory, name, split=0)
        teacher, student = (args.models / role / name for role in ("autostack", "distilled"))
        result = compare_student(dataset, teacher, student, args.seconds)
        append_result(args.out, {"dataset": name} | result)


if __name__ == "__main__":
    main()
