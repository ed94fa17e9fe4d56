"""Time reading a CSV and inferring its schema, against `pandas.read_csv` on the same file.

python benchmarks/reading.py [ROWS]
"""

import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from autostack.data import infer_schema, read_table

DEFAULT_ROW_COUNT = 1_000_000
REPEAT_COUNT = 7


def _generate_orders(row_count: int) -> pd.DataFrame:
    """Return a synthetic table of IDs, dates, codes, numbers, categories, booleans and text."""
    rng = np.random.default_rng(0)
    words = np.array([f"word{index}" for index in range(2_000)])
    time_offsets = pd.to_timedelta(rng.integers(10**8, size=row_count), "s")
    return pd.DataFrame(
        {
            "order_id": np.arange(row_count),
            "receipt": [f"R{number:08x}" for number in rng.permutation(row_count)],
            "placed": pd.Timestamp("2020-01-01") + time_offsets,
            "shop_code": rng.integers(10_000, 15_000, row_count),
            "items": rng.poisson(3, row_count),
            "price": rng.lognormal(3, 1, row_count).round(2),
            "weight": np.where(rng.random(row_count) < 0.1, np.nan, rng.random(row_count).round(4)),
            "score": rng.normal(size=row_count),
            "city": rng.choice(words[:300], row_count),
            "channel": rng.choice(["web", "shop", "phone", "NA"], row_count),
            "member": rng.random(row_count) < 0.3,
            "comment": [" ".join(row) for row in rng.choice(words, (row_count, 6)).tolist()],
        }
    )


def _measure_median_seconds(function: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(function, number=1, repeat=REPEAT_COUNT))


def _compare_readers(title: str, frame: pd.DataFrame) -> None:
    """Write `frame` to a CSV file, and print the time that each library takes to read it."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "orders.csv"
        frame.to_csv(path, index=False)
        pandas_seconds = _measure_median_seconds(lambda: pd.read_csv(path))
        autostack_seconds = _measure_median_seconds(lambda: infer_schema(read_table(path), {}))
        print(
            f"{title} ({path.stat().st_size / 1e6:.0f} MB): pandas {pandas_seconds:.2f} s, "
            f"autostack {autostack_seconds:.2f} s, ratio {autostack_seconds / pandas_seconds:.2f}"
        )


def main() -> None:
    """Compare the readers on four variants of the synthetic table."""
    orders = _generate_orders(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_ROW_COUNT)
    _compare_readers("With free text", orders)
    _compare_readers("Without", orders.drop(columns="comment"))
    _compare_readers("With quotes in every row", orders.assign(city=orders["city"] + ", UK"))
    _compare_readers("With accents in every row", orders.assign(city=orders["city"] + "é"))


if __name__ == "__main__":
    main()
