"""Progress output of a fit in a log file, a terminal and a notebook."""

import contextlib
import logging
import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT, fit_tiny, make_mixed_frame, run_python
from jupyter_client.manager import run_kernel

BAR_PATTERN = re.compile(r"\r[^\r\n]*\d+/60 s +layer 1: [^\r\n]*provisional log_loss 0\.\d+")


def make_script(recipe_changes="repeats=2", *, verbose=True):
    """Return the source of a script that fits on two workers and has no `__main__` guard."""
    return f"""
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe
recipe = make_tiny_recipe({recipe_changes})
fit_tiny(make_mixed_frame(), recipe=recipe, time_limit=60, n_jobs=2, verbose={verbose})
"""


def test_log_file_gets_plain_lines_from_a_script_without_a_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(make_script())
    with (tmp_path / "log").open("wb") as log_file:
        subprocess.run([sys.executable, tmp_path / "script.py"], stderr=log_file, check=True)
    text = (tmp_path / "log").read_bytes().decode().replace(os.linesep, "\n")
    assert re.search(r"\n +[\d.]+ s  layer 1: repeat 2; provisional log_loss 0\.\d+\n", text)
    assert text.count("Finished in") == 1
    assert not {"\r", "\x1b"} & set(text)


def test_terminal_gets_a_bar_with_the_provisional_score():
    termios = pytest.importorskip("termios")
    parent_fd, child_fd = os.openpty()
    termios.tcsetwinsize(child_fd, (24, 120))
    output = b""
    with subprocess.Popen([sys.executable, "-c", make_script()], stderr=child_fd):
        os.close(child_fd)
        with contextlib.suppress(OSError):  # Linux raises EIO once the child closes the terminal
            while chunk := os.read(parent_fd, 4096):
                output += chunk
    os.close(parent_fd)
    assert BAR_PATTERN.search(output.decode())


def test_notebook_gets_a_bar_with_the_provisional_score():
    messages = []
    with run_kernel() as client:
        reply = client.execute_interactive(make_script(), output_hook=messages.append, timeout=120)
    assert reply["content"]["status"] == "ok"
    streams = [message["content"] for message in messages if message["msg_type"] == "stream"]
    stdout = "".join(stream["text"] for stream in streams if stream["name"] == "stdout")
    assert BAR_PATTERN.search(stdout)


def test_quiet_fit_prints_nothing():
    process = run_python("-c", make_script("trials=2", verbose=False))
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_messages_are_not_also_printed_when_a_log_handler_receives_them(caplog, capsys):
    with caplog.at_level(logging.INFO, "autostack"):
        fit_tiny(make_mixed_frame(), verbose=True)
    assert "Label 'y': binary (it has two values); the positive class is 'yes'." in caplog.messages
    assert not capsys.readouterr().err
