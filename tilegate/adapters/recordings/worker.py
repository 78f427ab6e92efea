"""Runs snapshots in the compiler's own Python, in a process that may crash or hang without taking ours along."""

import pickle
import select
import subprocess
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tilegate.adapters.recordings.wire import Packed
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import Array, dtype_name, numpy_dtype
from tilegate.runtimes import NoAnswer, Unimplemented
from tilegate.util.processes import describe_exit, scrubbed_environment

SECONDS = 600.0  # for one request

_PROGRAM = Path(__file__).with_name("serving.py")
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TVM_NUM_THREADS"], "1")


class Worker:
    """Calls the functions of `module`. Its process is started when it is needed, and again after it has died."""

    def __init__(self, python: str, module: str, variables: Mapping[str, str], hidden: Sequence[str] = ()) -> None:
        self._command = [python, str(_PROGRAM), module, *hidden]
        self._environment = {**scrubbed_environment(), **_ONE_THREAD, **variables}
        self._child: subprocess.Popen[bytes] | None = None

    def ask(self, function: str, *arguments: object) -> Any:
        """Return a function's result. Raises `NoAnswer`, or `Unimplemented` if the snapshot is not at fault."""
        child = self._child or self._start()
        assert child.stdin and child.stdout
        try:
            pickle.dump((function, arguments), child.stdin, protocol=5)
            child.stdin.flush()
            if not select.select([child.stdout], [], [], SECONDS)[0]:
                self.stop()
                raise NoAnswer(f"it had not ended after {SECONDS:g} s")
            status, value = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=5)
            self.stop()
            raise NoAnswer(f"its process {describe_exit(child.returncode)}") from None
        if status != "done":
            raise Unimplemented(value) if status == "unsupported" else NoAnswer(value)
        return value

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            _end(child)

    def _start(self) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE
        try:
            self._child = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=self._environment
            )
        except OSError as problem:
            raise Unimplemented(f"it cannot be started: {problem.strerror}") from None
        weakref.finalize(self, _end, self._child)
        return self._child


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    with suppress(OSError), child:  # closing a pipe flushes it
        pass
    child.wait()


def packed(arrays: Arrays) -> dict[str, Packed]:
    return {name: Packed(dtype_name(each.dtype), each.shape, each.tobytes()) for name, each in arrays.items()}


def unpacked(tensor: Packed) -> Array:
    return np.frombuffer(tensor.data, numpy_dtype(tensor.dtype)).reshape(tensor.shape)
