"""Starting tilegate as its users do, and waiting for things."""

import io
import select
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
TILEGATE = Path(sys.executable).with_name("tilegate")


def eventually(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return value


def tilegate(*arguments, program=TILEGATE, **details):
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=120, **details)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def tilegate_here(*arguments, cwd="."):
    """The same without a new process, which would spend two seconds on imports."""
    from tilegate.cli import main

    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", ["tilegate", *map(str, arguments)])
    with argv, chdir(cwd), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main()
    assert "Traceback" not in err.getvalue(), err.getvalue()
    return subprocess.CompletedProcess(arguments, ended.value.code or 0, out.getvalue(), err.getvalue())


def is_alive(pid):
    """A zombie is dead: in a container, nothing may ever collect an orphan."""
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


class Daemon:
    """A process that prints a line once it is up, and runs until it is stopped."""

    def __init__(self, *line, quiet=False, **details):
        self.quiet = quiet
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, line)), stdout=subprocess.PIPE, stderr=self._log, text=True, **details
        )

    def __enter__(self):
        spoke = select.select([self.process.stdout], [], [], 60)[0]
        self.greeting = self.process.stdout.readline() if spoke else ""
        if not self.greeting:
            self.__exit__()
            raise AssertionError(f"{self.process.args} did not start")
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.process.kill()
            self.process.stdout.close()
            if not (self.quiet and self.greeting):
                print(self.log, end="", file=sys.stderr)  # pytest shows it if the test failed
            self._log.close()

    @property
    def url(self):
        return self.greeting.split()[-1]

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)


def serve(data, *flags, program=TILEGATE, **details):
    return Daemon(program, "serve", "--data", data, "--port", 0, *flags, **details)
