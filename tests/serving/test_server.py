"""The `autostack serve` process."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from helpers import ROOT, run_python

from autostack import InputError
from autostack.serving import run_server


@pytest.fixture(scope="module")
def model_path(predictor, tmp_path_factory):
    predictor.save(path := tmp_path_factory.mktemp("serving") / "model.autostack")
    return path


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_signal_stops_server_after_the_request_in_progress(model_path, predictor, signal_name):
    row = dict.fromkeys(predictor.schema.needed)
    body = json.dumps([row]).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    command = [sys.executable, "-m", "autostack", "serve", model_path, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            match = re.fullmatch(
                r"Serving on http://(127\.0\.0\.1):(\d+)\n", process.stdout.readline()
            )
            address = match[1], int(match[2])
            for incomplete_request in ("not HTTP\r\n\r\n", f"{head}\r\n["):  # neither is logged
                with socket.create_connection(address) as connection:
                    connection.sendall(incomplete_request.encode())
            with socket.create_connection(address, timeout=120) as connection:
                connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
                assert connection.recv(100).startswith(b"HTTP/1.1 100")
                process.send_signal(signal.Signals[signal_name])
                connection.sendall(body)
                response = b"".join(iter(lambda: connection.recv(1_000), b""))
            assert process.communicate(timeout=120) == ("", "")
        finally:
            process.kill()
    assert process.returncode == 0
    content = json.loads(response.partition(b"\r\n\r\n")[2])
    assert content == {"predictions": predictor.predict(row).tolist()}


def test_port_in_use_is_one_line_error(model_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = run_python("-m", "autostack", "serve", model_path, "--port", port)
    message = f"Error: Cannot listen on host 127.0.0.1, port {port}: Address already in use.\n"
    assert (process.returncode, process.stdout, process.stderr) == (1, "", message)


def test_port_out_of_range_is_rejected(predictor):
    with pytest.raises(InputError, match="port must be in"):
        run_server(predictor, port=70_000)


@pytest.mark.skipif(not shutil.which("wrk"), reason="needs wrk")
def test_benchmark_reports_no_errors(model_path, frame, tmp_path):
    frame.to_parquet(table_path := tmp_path / "rows.parquet")
    options = ["--seconds", 2, "--connections", 4]
    process = run_python(ROOT / "benchmarks/serving.py", model_path, table_path, *options)
    *memory_lines, last_line = process.stdout.splitlines()
    result = json.loads(last_line)
    assert result["errors"] == 0
    assert 0 < result["p50_ms"] <= result["p99_ms"]
    assert "RSS" in memory_lines[-1]
