"""Runs a provider in a process of its own, which keeps its log and lets a vendor's compiler crash or hang."""

import pickle
import re
import signal
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilegate.devices.bench import Bench, Broken, Exited
from tilegate.devices.driver import Faulted, Refused
from tilegate.frontends.source import Arrays
from tilegate.util.processes import describe_exit

_PROGRAM = Path(__file__).with_name("process.py")
_PREAMBLE = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ")
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT)  # as when memory runs out: no fault of the graph's


@dataclass(frozen=True)
class Settings:
    """How a provider is started."""

    provider: str
    options: Mapping[str, str]
    library: Path | None  # None for one that is built in
    seconds: float


class Ran(NamedTuple):
    """One input set's run."""

    outputs: Arrays
    seconds: float
    nodes: Sequence[tuple[str, str]]  # each node as ONNX Runtime names it, and the provider that took it


def run_isolated(
    settings: Settings, graphs: Sequence[tuple[bytes, Sequence[Arrays]]], folder: Path | None, bench: Bench
) -> list[Ran]:
    """Run each graph on its input sets. `folder` holds external data. Raises `Refused`, `Faulted` or `Broken`."""
    request = {
        "provider": settings.provider,
        "options": dict(settings.options),
        "library": settings.library and str(settings.library.absolute()),
        "folder": folder and str(folder),
        "graphs": graphs,
    }
    (bench.folder / "request").write_bytes(pickle.dumps(request))
    (bench.folder / "events").write_bytes(b"")
    bench.note(f"Starting {settings.provider} with the options {request['options']}")
    status = 0
    try:
        bench.run("provider", [sys.executable, "-P", str(_PROGRAM)], settings.seconds)
    except Exited as ended:
        status = ended.status
    events = list(_events(bench.folder / "events"))
    answers = [Ran(*content) for kind, content in events if kind == "answer"]
    # A library that falls over only as it is unloaded has still given its answers.
    if len(answers) == sum(len(input_sets) for _, input_sets in graphs):
        return answers
    raise _failure(settings.provider, dict(events), status)


def _events(path: Path) -> Iterator[tuple[str, Any]]:
    with path.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):  # a crash may cut the last one short
        while True:
            yield pickle.load(file)


def _failure(provider: str, latest: Mapping[str, Any], status: int) -> Exception:
    """Tell what went wrong from the last event of each kind, and the process's status."""
    crashed = "error" not in latest
    if crashed:
        reason = f"its process {describe_exit(status)}"
    else:
        reason = textwrap.shorten(_PREAMBLE.sub("", latest["error"]), 400) or "it gave no reason"
    if crashed and status in _FROM_OUTSIDE:
        return Broken(f"{provider} gave no answer: {reason}")
    match latest.get("stage"):
        case "compile":
            return Refused(reason, crashed)
        case "run":
            return Faulted(reason)
    return Broken(f"{provider} did not start: {reason}")
