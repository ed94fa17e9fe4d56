"""Compare the batch throughput of saved predictors, timed in turn on each dataset of a directory.

python benchmarks/arena.py autostack DIRECTORY --models MODELS --out runs.jsonl
python benchmarks/throughput.py autostack DIRECTORY MODELS --out throughput.jsonl

Run it with a Python that has the contender. Alternate the contenders per dataset with `--only`, so
that a change in the machine's speed affects both.
"""

import argparse
import statistics
import timeit
from pathlib import Path

from arena import BATCH_ROWS, append_result, compute_loss
from contenders import CONTENDERS, PredictFunction, get_predict_method
from suite import Dataset, list_dataset_names, load_dataset

REPEAT_COUNT = 3


def load_predictor(directory: Path, problem_type: str) -> PredictFunction:
    """Load what arena.py saved into memory, and return its predict function."""
    if (path := directory / "model.autostack").exists():
        import autostack

        return get_predict_method(autostack.load(path), problem_type)
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor.load(str(directory / "model"))
    predictor.persist()
    return get_predict_method(predictor, problem_type)


def measure_predictor(predict: PredictFunction, dataset: Dataset) -> dict[str, float]:
    """Return the test loss, and the median throughput on `BATCH_ROWS` sampled test rows."""
    features = dataset.test.drop(columns=dataset.label)
    loss = compute_loss(dataset.problem_type, dataset.test[dataset.label], predict(features))
    is_short = len(features) < BATCH_ROWS
    batch = features.sample(BATCH_ROWS, replace=is_short, random_state=0, ignore_index=True)
    seconds = timeit.repeat(lambda: predict(batch), number=1, repeat=REPEAT_COUNT)
    return {"loss": loss, "rows_per_s": round(BATCH_ROWS / statistics.median(seconds))}


def main() -> None:
    """Run the command in `sys.argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("models", type=Path, help="the directory of the saved predictors")
    parser.add_argument("--only", nargs="+", metavar="DATASET")
    parser.add_argument("--out", type=Path, default=Path("throughput.jsonl"))
    args = parser.parse_args()

    for name in args.only or list_dataset_names(args.directory):
        dataset = load_dataset(args.directory, name, split=0)
        directory = args.models / args.contender / name
        result = measure_predictor(load_predictor(directory, dataset.problem_type), dataset)
        append_result(args.out, {"entry": args.contender, "dataset": name} | result)


if __name__ == "__main__":
    main()
