"""Commands, and what becomes of the processes that they start."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.processes import eventually, is_alive
from tilegate.util.processes import describe_exit, run_command

LINGER = "sleep 600 & echo $! > draft; mv draft pid"


def lingerer(folder):
    eventually((folder / "pid").exists)
    return int((folder / "pid").read_text())


@pytest.mark.parametrize(
    ("head", "tail", "kept"), [(0, 3, "789"), (2, 3, "01\n...\n789"), (5, 5, "0123456789"), (20, 20, "0123456789")]
)
def test_only_the_ends_of_the_output_are_kept(tmp_path, head, tail, kept):
    assert run_command(["printf", "0123456789"], tmp_path, 60, head=head, tail=tail).output == kept


def test_files_stand_in_for_the_standard_streams(tmp_path):
    (tmp_path / "in").write_text("graph")
    outcome = run_command("cat; echo no >&2; exit 3", tmp_path, 60, stdin=tmp_path / "in", stdout=tmp_path / "out")
    assert (outcome.status, outcome.output, (tmp_path / "out").read_text()) == (3, "no\n", "graph")


def test_what_a_command_started_ends_with_it(tmp_path):
    assert run_command(LINGER, tmp_path, 60).status == 0
    eventually(lambda: not is_alive(lingerer(tmp_path)))


def test_the_background_is_spared_if_asked(tmp_path):
    run_command(LINGER, tmp_path, 60, spare_background=True)
    assert is_alive(lingerer(tmp_path))
    os.kill(lingerer(tmp_path), signal.SIGKILL)


def test_nothing_is_spared_at_the_time_limit(tmp_path):
    assert run_command(f"{LINGER}; wait", tmp_path, 1, spare_background=True).status is None
    eventually(lambda: not is_alive(lingerer(tmp_path)))


def test_a_command_dies_with_the_process_that_ran_it(tmp_path):
    code = f"from tilegate.util.processes import *; run_command('sleep 0.3; {LINGER}; wait', Path(), 600)"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as parent:
        pid = lingerer(tmp_path)
        parent.kill()
    eventually(lambda: not is_alive(pid))


def test_an_exit_is_worded_by_its_status_or_its_signal():
    assert describe_exit(2) == "exited with status 2"
    assert describe_exit(-9).startswith("was killed by signal 9 (Killed")
