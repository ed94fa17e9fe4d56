"""The benchmark scripts run on a directory of user-supplied CSV files."""

import importlib
import json
import sys

import pytest
from helpers import ROOT, make_mixed_frame


@pytest.fixture
def run_benchmark(monkeypatch):
    """Provide a function that runs the `main` of a script in benchmarks/ in this process."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")

    def run_main(module_name, *arguments):
        module = importlib.import_module(module_name)
        monkeypatch.setattr(sys, "argv", [module.__file__, *map(str, arguments)])
        module.main()

    return run_main


def save_predictors(run_benchmark, directory):
    """Fit autostack on each table in `directory`, and return the directory of the predictors."""
    options = "--seconds", 4, "--models", directory / "models", "--out", directory / "fits.jsonl"
    run_benchmark("arena", "autostack", directory, *options)
    return directory / "models"


def test_arena_records_results_that_report_compares(run_benchmark, tmp_path, capsys):
    make_mixed_frame("binary", row_count=600).to_csv(tmp_path / "orders.csv", index=False)
    results_path = tmp_path / "runs.jsonl"
    for contender in ("autostack", "lightgbm"):
        run_benchmark("arena", contender, tmp_path, "--seconds", 4, "--out", results_path)
    autostack_result, lightgbm_result = map(json.loads, results_path.read_text().splitlines())
    assert autostack_result["entry"] == "autostack@4"
    assert autostack_result["dataset"] == "orders"
    assert 0 < autostack_result["loss"] < 0.3
    assert 0 < autostack_result["reported_loss"] < 0.3
    assert 0 < lightgbm_result["loss"] < 0.3

    run_benchmark("report", "autostack@4", results_path)
    *_, header, last_row = capsys.readouterr().out.splitlines()
    comparison = dict(zip(["entry", *header.split()], last_row.split(), strict=True))
    assert comparison["entry"] == "lightgbm@4"
    assert comparison["of"] == "1"  # The number of datasets.
    expected_ratio = autostack_result["loss"] / lightgbm_result["loss"]
    assert float(comparison["loss"]) == pytest.approx(expected_ratio, rel=0.01)


def test_calls_times_methods_and_commands(run_benchmark, tmp_path, monkeypatch):
    monkeypatch.setattr("calls.REPEAT_COUNT", 1)
    make_mixed_frame("regression", row_count=300).to_csv(tmp_path / "orders.csv", index=False)
    results_path = tmp_path / "calls.jsonl"
    models = save_predictors(run_benchmark, tmp_path)
    run_benchmark("calls", "autostack", tmp_path, "orders", models, "--out", results_path)
    seconds_by_call = json.loads(results_path.read_text())
    assert all(seconds_by_call[name] > 0 for name in ("predict", "explain", "command: report"))


def test_throughput_times_a_saved_predictor(run_benchmark, tmp_path):
    make_mixed_frame("binary", row_count=600).to_csv(tmp_path / "orders.csv", index=False)
    models = save_predictors(run_benchmark, tmp_path)
    run_benchmark("throughput", "autostack", tmp_path, models, "--out", tmp_path / "runs.jsonl")
    result = json.loads((tmp_path / "runs.jsonl").read_text())
    assert result["dataset"] == "orders"
    assert 0 < result["loss"] < 0.3
    assert result["rows_per_s"] > 0


def test_tabarena_rates_a_run_against_published_losses(run_benchmark, tmp_path, capsys):
    """Winning two tables of three against the anchor is worth 400 * log10(2) = 120 points."""
    losses = {"a": 0.5, "b": 0.8, "c": 2.0}
    published = "".join(f"{name},RF (default),1\n" for name in [*losses, "not run"])
    (tmp_path / "published.csv").write_text("dataset,method,loss\n" + published)
    runs = ({"entry": "run", "dataset": name, "seed": 0, "loss": losses[name]} for name in losses)
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, runs)))
    paths = (tmp_path / "published.csv", tmp_path / "runs.jsonl")
    run_benchmark("tabarena", *paths, "--peers", "RF (default)", "--plot", tmp_path / "elo.png")
    *_, peer_row, _, last_line = capsys.readouterr().out.splitlines()
    assert list(map(float, peer_row.split()[2:])) == [1000, 2, 0.8, 2]
    assert last_line == "run: Elo 1120 on 3 tables, rank 1 of 2"
    assert (tmp_path / "elo.png").read_bytes().startswith(b"\x89PNG")
