"""Measure `autostack serve` under a load of single-row requests on the loopback interface.

python benchmarks/serving.py MODEL TABLE --seconds 60 --connections 64

The load comes from `wrk` (Debian: apt install wrk), because a Python client needs more CPU time per
request than the server does. Each connection sends its next request when it has a response. The
requests cycle through the rows of TABLE. The script prints the server's resident memory over time,
and then one JSON line with the throughput, the latency percentiles and the error count.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from autostack.data import read_table

MAX_ROW_COUNT = 10_000
MEMORY_SAMPLE_COUNT = 10
WARMUP_SECONDS = 2
WRK_SCRIPT = """
local requests, index = {}, 0
function init(arguments)
  for row in io.lines(arguments[1]) do
    local headers = {["Content-Type"] = "application/json"}
    requests[#requests + 1] = wrk.format("POST", nil, headers, "[" .. row .. "]")
  end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50), latency:percentile(90), latency:percentile(99), latency.max)
end
"""


def start_load(url: str, directory: Path, seconds: int, connections: int) -> subprocess.Popen[str]:
    """Start `wrk` with the script and the rows in `directory`."""
    options = [f"-d{seconds}s", f"-c{connections}", "-t1", "--timeout=10s", "-s", "load.lua"]
    command = ["wrk", *options, url, "--", "rows.jsonl"]
    return subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True)


def measure_load(
    server: psutil.Process, load: subprocess.Popen[str], seconds: int
) -> dict[str, float]:
    """Print the server's memory until `load` ends, and return the results."""
    start_time, start_cpu_seconds = time.monotonic(), sum(server.cpu_times()[:2])
    while load.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            load.wait(seconds / MEMORY_SAMPLE_COUNT)
        megabytes = server.memory_info().rss / 1e6
        print(f"{time.monotonic() - start_time:6.1f} s  RSS {megabytes:.1f} MB", flush=True)
    cpu_seconds = sum(server.cpu_times()[:2]) - start_cpu_seconds
    output, _ = load.communicate()
    if load.returncode:
        sys.exit(f"wrk exited with status {load.returncode}.")
    request_count, microseconds, error_count, *latencies = map(float, output.split()[-7:])
    names = ["p50_ms", "p90_ms", "p99_ms", "max_ms"]
    return {
        "requests_per_s": round(request_count / microseconds * 1e6),
        "errors": int(error_count),
        **{name: round(value / 1e3, 2) for name, value in zip(names, latencies, strict=True)},
        "cpu_ms_per_request": round(1e3 * cpu_seconds / max(request_count, 1), 3),
    }


def main() -> None:
    """Run the benchmark with the options in `sys.argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved predictor")
    parser.add_argument("table", type=Path, help="the rows to send")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--endpoint", choices=["predict", "predict_proba"], default="predict")
    args = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk. On Debian: apt install wrk")

    rows = read_table(args.table).head(MAX_ROW_COUNT)
    command = [sys.executable, "-m", "autostack", "serve", args.model, "--port", "0"]
    with (
        tempfile.TemporaryDirectory() as directory_name,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            directory = Path(directory_name)
            (directory / "load.lua").write_text(WRK_SCRIPT)
            rows.to_json(directory / "rows.jsonl", orient="records", lines=True, date_format="iso")
            if not (line := server.stdout.readline()):
                sys.exit("The server did not start.")
            url = f"{line.split()[-1]}/{args.endpoint}"
            start_load(url, directory, WARMUP_SECONDS, args.connections).communicate()
            load = start_load(url, directory, args.seconds, args.connections)
            result = measure_load(psutil.Process(server.pid), load, args.seconds)
        finally:
            server.terminate()
    print(json.dumps({"connections": args.connections} | result))


if __name__ == "__main__":
    main()
