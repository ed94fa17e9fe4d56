"""Fits that are interrupted by a signal or a full disk, and resumed from a checkpoint."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pandas as pd
import psutil
import pytest
from faulty import Faulty, read_fit_log, wait_until
from helpers import ROOT, fit_tiny, make_mixed_frame, make_tiny_recipe, run_python
from jupyter_client.manager import start_new_kernel

import autostack
from autostack.competition import submission
from autostack.training.trainer import StackTrainer

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
FRAME = make_mixed_frame()
SCRIPT_IMPORTS = f"""
import sys, time
sys.path.insert(0, {str(ROOT / "tests")!r})
import autostack
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe
"""
# The estimator hangs in its second repeat, when both models have completed their first.
HANGING_FIT_SCRIPT = f"""{SCRIPT_IMPORTS}
from faulty import Faulty
estimator = Faulty("hang until released", "log", healthy_fit_count=3)
recipe = make_tiny_recipe(repeats=2).with_estimator(estimator)
try:
    fit_tiny(make_mixed_frame(), recipe=recipe, n_jobs=2)
except KeyboardInterrupt as interruption:
    interruption.predictor.save("partial_model", full=True)
    raise
"""
CLI_FIT = ["-m", "autostack", "fit", "train.csv", "--label", "y", "--time-limit", "none"]
CLI_FIT += ["--set", "families=[linear]", "--set", "folds=3", "--set", "repeats=30"]
CLI_FIT += ["--set", "trials=0", "--set", "layers=1"]


@pytest.fixture(autouse=True)
def default_signal_handlers():
    """A background job ignores SIGINT, and `nohup` SIGHUP. Child processes would inherit that."""
    previous_sigint_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    previous_sighup_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGINT, previous_sigint_handler)
    signal.signal(signal.SIGHUP, previous_sighup_handler)


@contextmanager
def start_python(directory, *arguments):
    """Run Python in a new process group, and check that it leaves no process or temporary file."""
    temporary_directory = directory / "tmp"
    temporary_directory.mkdir(exist_ok=True)
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=directory,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
            wait_until(lambda: not has_live_process(process_group_id=process.pid))
            assert not list(temporary_directory.glob("autostack-*"))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def has_live_process(process_group_id):
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            is_member = os.getpgid(process.pid) == process_group_id
            if is_member and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def read_stderr_until(process, text):
    assert any(text in line for line in process.stderr)


def test_ctrl_c_raises_with_the_best_predictor_so_far(tmp_path, caplog):
    with start_python(tmp_path, "-c", HANGING_FIT_SCRIPT) as process:
        wait_until(lambda: len(read_fit_log(tmp_path / "log")) > 3)
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate()
    assert process.returncode
    assert stderr.count("Traceback") == 1
    assert "this exception's `predictor`" in stderr.splitlines()[-1]
    predictor = autostack.load(tmp_path / "partial_model", trusted=[Faulty])
    assert "interrupted" in caplog.text
    assert "interrupted" in repr(predictor)
    assert predictor.leaderboard().set_index("model")["repeats"]["faulty_L1"] == 1
    assert predictor.evaluate(make_mixed_frame(seed=1))["roc_auc"] > 0.9


def test_code_in_the_interrupt_message_recovers_the_predictor_in_a_notebook(tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))
    try:
        client.execute(HANGING_FIT_SCRIPT, stop_on_error=False)
        wait_until(lambda: len(read_fit_log(tmp_path / "log")) > 3)
        manager.interrupt_kernel()
        while (reply := client.get_shell_msg(timeout=90))["msg_type"] != "execute_reply":
            pass
        suggested_code = reply["content"]["evalue"].split("`")[3]
        reply = client.execute_interactive(f"{suggested_code}; predictor.save('model')", timeout=90)
        assert reply["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "interrupted" in autostack.load(tmp_path / "model", trusted=[Faulty]).summary()


def test_second_ctrl_c_raises_immediately(tmp_path):
    script = f"""{SCRIPT_IMPORTS}
import os, signal
def acknowledge_interrupt(*_):
    os.write(2, b"handled\\n")
    raise KeyboardInterrupt
def block_forever(bag):
    os.write(2, b"blocked\\n")
    while True:  # A signal that arrives as time.sleep begins is handled only when it returns.
        time.sleep(0.01)
        os.write(2, b"running\\n")
signal.signal(signal.SIGINT, acknowledge_interrupt)
fit_tiny(make_mixed_frame(), n_jobs=2, callback=block_forever)
"""
    with start_python(tmp_path, "-c", script) as process:
        read_stderr_until(process, "blocked")
        os.killpg(process.pid, signal.SIGINT)
        # Python calls a handler once for all the signals that arrived before it could run.
        read_stderr_until(process, "handled")
        read_stderr_until(process, "running")
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(("signal_name", "expected_status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_cli_saves_an_interrupted_fit_without_overwriting_the_output(
    signal_name, expected_status, tmp_path
):
    FRAME.to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "model.autostack").write_text("previous model")
    with start_python(tmp_path, *CLI_FIT, "-o", "model.autostack") as process:
        read_stderr_until(process, "repeat 2")
        os.killpg(process.pid, signal.Signals[signal_name])
        _, stderr = process.communicate()
    assert process.returncode == expected_status
    assert "failed" not in stderr
    assert "Traceback" not in stderr
    assert stderr.splitlines()[-1].startswith("Interrupted. Saved model.2.autostack"), stderr
    assert (tmp_path / "model.autostack").read_text() == "previous model"
    assert autostack.load(tmp_path / "model.2.autostack").evaluate(FRAME)["roc_auc"] > 0.9


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_repeated_termination_signal_raises_with_the_best_predictor_so_far(signal_name):
    signal_number = signal.Signals[signal_name]

    def send_signal_twice(_):
        assert callable(signal.getsignal(signal_number))  # Otherwise pytest would be killed.
        signal.raise_signal(signal_number)
        signal.raise_signal(signal_number)

    with pytest.raises(autostack.Interrupted) as exc_info:
        fit_tiny(FRAME, callback=send_signal_twice)
    assert exc_info.value.predictor.evaluate(FRAME)["roc_auc"] > 0.9
    assert signal.getsignal(signal_number) is signal.SIG_DFL


@pytest.mark.parametrize("is_ignored", [False, True])
def test_sigterm_handler_of_the_program_is_respected_and_restored(is_ignored):
    received = []
    handler = signal.SIG_IGN if is_ignored else lambda number, _: received.append(number)
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        predictor = fit_tiny(FRAME, callback=lambda _: signal.raise_signal(signal.SIGTERM))
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert "interrupted" not in predictor.summary()
    assert set(received) == (set() if is_ignored else {signal.SIGTERM})


@pytest.mark.parametrize("runner", ["run()", "thread.start(); thread.join()"])
def test_sigterm_before_the_first_task_ends_the_script_and_deletes_the_table(runner, tmp_path):
    script = f"""
import math, os, signal, threading, time
from autostack.training.execution.deadline import Deadline
from autostack.training.execution.executor import start_executor
def run():
    with start_executor(2, math.inf, frozenset()) as executor:
        executor.import_modules({{"json"}}, Deadline())
        executor.share_data([1])
        os.killpg(0, signal.SIGTERM)
        while True:
            time.sleep(0.01)
thread = threading.Thread(target=run)
{runner}
"""
    with start_python(tmp_path, "-c", script) as process:
        process.communicate(timeout=60)
    assert process.returncode < 0


def test_closed_stderr_does_not_lose_the_fit(monkeypatch):
    def write_to_closed_pipe(_):
        raise BrokenPipeError

    monkeypatch.setattr(sys.stderr, "write", write_to_closed_pipe)
    assert fit_tiny(FRAME, verbose=True).evaluate(FRAME)["roc_auc"] > 0.9


def test_full_disk_preserves_the_existing_file_and_the_predictor(tmp_path):
    script = f"""{SCRIPT_IMPORTS}
import resource
predictor = fit_tiny(make_mixed_frame())
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
try:
    predictor.save("model")
except autostack.InputError as error:
    print(error)
fit_tiny(make_mixed_frame(), checkpoint="checkpoint", n_jobs=2)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
predictor.save("other")
"""
    (tmp_path / "model").write_text("previous model")
    process = run_python("-c", script, cwd=tmp_path)
    assert process.stdout.startswith("Cannot write model"), process.stderr
    assert process.stderr.count("continues without checkpointing") == 1
    assert (tmp_path / "model").read_text() == "previous model"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint", "model", "other"]
    assert autostack.load(tmp_path / "other").label == "y"


def test_cli_saves_to_the_working_directory_if_the_output_is_unwritable(tmp_path):
    FRAME.to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "output").mkdir()
    command = [*CLI_FIT, "--n-jobs", "1", "-o", "output/model.autostack"]
    with start_python(tmp_path, *command) as process:
        read_stderr_until(process, "Fitting")
        (tmp_path / "output").rmdir()
        _, stderr = process.communicate()
    assert process.returncode == 1
    last_line = stderr.splitlines()[-1]
    assert last_line.endswith(f"Saved to {tmp_path / 'model.autostack'} instead.")
    assert autostack.load(tmp_path / "model.autostack").label == "y"


def count_stored_folds(checkpoint_directory, model_name):
    """Count a model's completed folds in a checkpoint. Each record starts with its fields."""
    records = (pickle.loads(path.read_bytes()) for path in checkpoint_directory.glob("[0-9]*L1*"))
    return sum(fields["config_name"] == model_name for fields, *_ in records)


@pytest.mark.parametrize("time_limit", [None, 600])
def test_killed_fit_resumes_without_repeating_completed_folds(time_limit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe_options = {"repeats": 2, "layers": 2, "families": ["estimator", "linear"]}
    fit_options = {"checkpoint": "checkpoint", "time_limit": time_limit}
    script = f"""{SCRIPT_IMPORTS}
from faulty import Faulty
estimator = Faulty("hang until released", "log", healthy_fit_count=4)
recipe = make_tiny_recipe(**{recipe_options}).with_estimator(estimator)
fit_tiny(make_mixed_frame(), recipe=recipe, n_jobs=-1, **{fit_options})
"""
    with start_python(tmp_path, "-c", script) as process:
        wait_until(lambda: len(read_fit_log("log")) > 4)
        wait_until(lambda: count_stored_folds(tmp_path / "checkpoint", "faulty") >= 4)
        process.kill()
    started_fold_count = len(read_fit_log("log"))
    (tmp_path / "log.released").touch()
    recipe = make_tiny_recipe(**recipe_options)
    estimator = Faulty("hang until released", "log", healthy_fit_count=4)
    resumed = fit_tiny(FRAME, recipe=recipe.with_estimator(estimator), **fit_options)

    fold_checksums = [checksum for *_, checksum in read_fit_log("log")]
    assert len(set(fold_checksums)) == 6
    assert len(fold_checksums) - started_fold_count <= 2
    assert set(fold_checksums[:3]).isdisjoint(fold_checksums[3:])
    assert resumed.leaderboard().set_index("model")["repeats"]["faulty_L1"] == 2
    if time_limit is None:
        expected = fit_tiny(FRAME, recipe=recipe.with_estimator(Faulty())).predict_proba(FRAME)
        pd.testing.assert_frame_equal(resumed.predict_proba(FRAME), expected)


@pytest.mark.parametrize("time_limit", [None, 600])
def test_interrupted_search_resumes_with_its_completed_trials(time_limit, tmp_path):
    recipe = make_tiny_recipe(families=["linear", "extra_trees"], trials=8, layers=2)
    options = {"recipe": recipe, "checkpoint": tmp_path, "time_limit": time_limit}
    completed_models = []

    def interrupt_after_first_trial(bag):
        completed_models.append(bag.model)
        if bag.source == "tuned":
            signal.raise_signal(signal.SIGINT)

    def get_completed_rows(predictor):
        leaderboard = predictor.leaderboard().set_index("model")
        return leaderboard.loc[completed_models, ["score", "fit_seconds"]]

    with pytest.raises(autostack.Interrupted) as exc_info:
        fit_tiny(FRAME, callback=interrupt_after_first_trial, **options)
    resumed = fit_tiny(FRAME, **options)
    leaderboard = resumed.leaderboard()
    assert leaderboard["model"].is_unique
    assert len(leaderboard.query("layer == 1 and source == 'tuned'")) == 8
    expected_rows = get_completed_rows(exc_info.value.predictor)
    pd.testing.assert_frame_equal(get_completed_rows(resumed), expected_rows)
    # A timed fit is not reproducible, so it is compared with a reload of its checkpoint.
    expected = fit_tiny(FRAME, **options) if time_limit else fit_tiny(FRAME, recipe=recipe)
    pd.testing.assert_frame_equal(resumed.predict_proba(FRAME), expected.predict_proba(FRAME))


@pytest.mark.parametrize(
    ("owner", "function_name", "signal_name", "expected_labels"),
    [
        (submission, "predict_columns", "SIGTERM", ["y", "z"]),
        (StackTrainer, "fit", "SIGINT", ["y"]),
    ],
)
def test_signal_in_compete_keeps_the_completed_targets(
    *, owner, function_name, signal_name, expected_labels, tmp_path, monkeypatch
):
    frame = make_mixed_frame("regression")
    frame = frame.assign(id=range(400), z=-frame["y"])
    frame[:300].to_csv(tmp_path / "train.csv", index=False)
    frame[300:].drop(columns=["y", "z"]).to_csv(tmp_path / "test.csv", index=False)
    frame[300:][["id", "y", "z"]].to_csv(tmp_path / "sample_submission.csv", index=False)
    options = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1}
    options["checkpoint"] = tmp_path / "checkpoint"
    original_function = getattr(owner, function_name)
    call_count = 0

    def interrupt_second_call(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        if call_count == 2:
            assert callable(signal.getsignal(signal.Signals[signal_name]))
            signal.raise_signal(signal.Signals[signal_name])
        return original_function(*args, **kwargs)

    monkeypatch.setattr(owner, function_name, interrupt_second_call)
    with pytest.raises(autostack.Interrupted) as exc_info:
        autostack.compete(tmp_path, "rmse", **options)
    predictors = (*exc_info.value.earlier, exc_info.value.predictor)
    assert [predictor.label for predictor in predictors] == expected_labels
    resumed = autostack.compete(tmp_path, "rmse", **options).predictors["y"]
    pd.testing.assert_frame_equal(resumed.leaderboard(), predictors[0].leaderboard())
