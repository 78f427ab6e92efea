"""LiteRT's reference kernels, as the witness of a TFLite model."""

import pickle
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilegate.frontends.source import Arrays
from tilegate.frontends.tflite.model import Graph, Model, Operator, TensorInfo
from tilegate.runtimes.runtime import NoAnswer, Run, Runtime, Unimplemented
from tilegate.util.processes import describe_exit

_PROGRAM = Path(__file__).with_name("litert_process.py")


class LiteRt(Runtime):
    """Runs in a process of its own, since its kernels abort on some legal inputs, and trust what a file tells them."""

    name = "litert"

    def __init__(self, content: bytes, model: Model) -> None:
        self.content, self.model, self.graph = content, model, model.main

    @contextmanager
    def load(self, inner: Sequence[str] = ()) -> Iterator[Run]:
        if find_spec("ai_edge_litert") is None:
            raise Unimplemented("it is not installed, so there was no witness. Install tilegate[litert].")
        for graph in (self.model.graphs[number] for number in self.model.reachable()):
            for fault in filter(None, (_known_fault(operator, graph) for operator in graph.operators)):
                raise Unimplemented(fault)
        positions = {info.name: index for index, info in enumerate(self.graph.tensors)}
        names = list(dict.fromkeys([*(self.graph.tensors[index].name for index in self.graph.outputs), *inner]))
        process = _Process()

        def run(inputs: Arrays) -> Arrays:
            given = {positions[name]: value for name, value in inputs.items()}
            answer = process.ask(self.content, given, [positions[name] for name in names], bool(inner))
            if isinstance(answer, str):
                raise NoAnswer(textwrap.shorten(answer, 400) or "it gave no reason")
            return {name: value for name, value in zip(names, answer, strict=True) if value is not None}

        try:
            yield run
        finally:
            process.stop()


def _known_fault(operator: Operator, graph: Graph) -> str | None:
    """Say what the reference kernel gets wrong in this operator, if it is known to."""
    kind, options = operator.kind, operator.options
    operands = [graph.tensors[index] for index in operator.inputs[:3]]
    if kind == "LOCAL_RESPONSE_NORMALIZATION":
        return f"its {kind} leaves out the last channel of each window"
    if kind == "DIV" and operands[0].dtype in ("int8", "uint8", "int16"):
        return "its quantised DIV gives noise for a quotient of less than one step"
    if kind == "BATCH_MATMUL" and operands[0].dtype != "float32" and _has_many_scales(operands[1]):
        return f"its {kind} on integers gives zeros for weights with a scale for each channel"
    if kind == "BIDIRECTIONAL_SEQUENCE_RNN" and options["time_major"] and operands[1].dtype != "float32":
        return f"its time-major {kind} with 8-bit weights goes through the sequence several times"
    is_merged_by_batch = options.get("merge_outputs") and not options["time_major"]
    if kind == "BIDIRECTIONAL_SEQUENCE_LSTM" and is_merged_by_batch and operands[0].shape[0] > 1:
        return f"its {kind} with merged outputs misplaces the state of all samples but the first"
    return None


def _has_many_scales(info: TensorInfo) -> bool:
    return info.quantisation is not None and info.quantisation.scales.size > 1


class _Process:
    """`litert_process.py`, started when it is first needed, and again after it has died."""

    def __init__(self) -> None:
        self.child: subprocess.Popen[bytes] | None = None

    def ask(self, *arguments: object) -> Any:
        if self.child is None:
            command = [sys.executable, "-P", str(_PROGRAM)]
            pipe = subprocess.PIPE
            self.child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert self.child.stdin and self.child.stdout
        try:
            pickle.dump(arguments, self.child.stdin)
            self.child.stdin.flush()
            return pickle.load(self.child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self.child.wait(timeout=1)
            raise NoAnswer(f"its process {describe_exit(self.stop())}") from None

    def stop(self) -> int:
        child, self.child = self.child, None
        if child is None:
            return 0
        child.kill()
        with suppress(OSError), child:  # closing a pipe flushes it
            pass
        return child.wait()
