"""The submitted graph itself, on one of ONNX Runtime's execution providers."""

import json
import platform
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tilegate.devices.driver import Answer, Bench, Broken, Call, Driver, Identity, Session, Unsupported
from tilegate.devices.order import Order, Part
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.sessions import CPU, start_session
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import evaluate
from tilegate.runtimes.onnx_models import brief

SUFFIX = "ExecutionProvider"


class Provider(Driver):
    description = "The graph itself, on ONNX Runtime's CPU provider. `onnxruntime:QNN` names another."

    def __init__(self, name: str = "onnxruntime", provider: str = CPU, options: Mapping[str, str] = {}) -> None:
        self.name, self.provider, self.options = name, provider.removesuffix(SUFFIX) + SUFFIX, dict(options)

    def identify(self, bench: Bench) -> Identity:
        import onnxruntime

        if self.provider not in (available := onnxruntime.get_available_providers()):
            raise Broken(
                f"This build of ONNX Runtime has no {self.provider}, and would fall back to the CPU. "
                f"It has: {', '.join(available)}"
            )
        return Identity(f"{self.provider}, on {platform.machine()}", f"ONNX Runtime {onnxruntime.__version__}")

    def load(self, order: Order, part: Part, bench: Bench) -> Session:
        if order.graph is None:
            raise Unsupported("It runs only ONNX models, and only those that draw no random numbers.")
        return _Graph(self, ModelFile(order.graph), part, bench)


class _Graph(Session):
    def __init__(self, driver: Provider, file: ModelFile, part: Part, bench: Bench) -> None:
        self.driver = driver
        self.file = file
        self.part = part
        self.bench = bench
        self.session = self._start(file.load(), profile=driver.provider != CPU)
        self.fallback: list[str] | None = [] if driver.provider == CPU else None

    def run(self, input_sets: Sequence[Arrays]) -> list[Answer]:
        if self.fallback is None:
            self.fallback = self._left_to_the_cpu(input_sets[0])
        answers = []
        for inputs in input_sets:
            started = time.perf_counter()
            outputs = _run(self.session, inputs)
            answers.append(Answer(outputs, time.perf_counter() - started, self.fallback))
        return answers

    def replay(self, inputs: Arrays, calls: Sequence[Call]) -> list[list[Array | None]]:
        """Cut the graph at each tensor that a kernel makes: its readers get the model's value, and we the device's."""
        model, cuts = self.file.load(), _cuts(self.part, calls)
        ours = dict(cuts.values())
        shown = _cut(model.graph, ours)
        theirs = _run(self._start(model), inputs | ours)

        def result(value: str, like: Array) -> Array | None:
            got = theirs[shown[cuts[value][0]]] if value in cuts else None
            return got.reshape(like.shape) if got is not None and got.size == like.size else got

        return [[result(v.name, x) for v, x in zip(call.op.results, call.results, strict=True)] for call in calls]

    def _start(self, model: onnx.ModelProto, profile: bool = False) -> Any:
        """Start a session on the provider. ONNX Runtime's own rewrites stay off, since they are not under test."""
        driver, content = self.driver, model.SerializeToString()
        profile_to = self.bench.folder / "profile" if profile else None
        self.bench.note(f"Starting {driver.provider} with the options {driver.options}")
        try:
            session = start_session(content, self.file.folder, driver.provider, driver.options, profile_to)
        except Exception as problem:  # its errors have no base class
            raise Unsupported(f"ONNX Runtime cannot load the graph: {brief(problem)}") from None
        if driver.provider not in session.get_providers():
            raise Broken(f"{driver.provider} did not start, and ONNX Runtime fell back to the CPU")
        return session

    def _left_to_the_cpu(self, inputs: Arrays) -> list[str]:
        """List the nodes that fell back to the CPU. A provider says nothing of them, so this reads a profile."""
        _run(self.session, inputs)
        events = json.loads(Path(self.session.end_profiling()).read_bytes())
        ran = {
            event["name"].removesuffix("_kernel_time"): event["args"]["provider"]
            for event in events
            if "provider" in event.get("args", {})
        }
        if ran and self.driver.provider not in ran.values():
            raise Unsupported(f"{self.driver.provider} took none of the graph: it all fell back to the CPU.")
        return [node for node, provider in ran.items() if provider == CPU]


def _run(session: Any, inputs: Arrays) -> Arrays:
    try:
        results = session.run(None, dict(inputs))
    except Exception as problem:
        raise Broken(f"ONNX Runtime stopped: {brief(problem)}") from None
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


def _cuts(part: Part, calls: Sequence[Call]) -> dict[str, tuple[str, Array]]:
    """Match each result of a call to the graph's first tensor that holds it, in any shape, and the model's value."""
    main = part.module.main
    made = {
        v.name: (v.name, x, call.sizes) for call in calls for v, x in zip(call.op.results, call.results, strict=True)
    }
    for op in main.body.ops:
        if op.kind == "reshape" and op.operands[0] in made:
            made[op.result.name] = made[op.operands[0]]
    cuts: dict[str, tuple[str, Array]] = {}
    for tensor, value in part.tensors.items():
        if value in made:
            result, array, sizes = made[value]
            with suppress(KeyError):  # its shape depends on a later host op
                cuts.setdefault(result, (tensor, array.reshape(evaluate(main.types[value].shape, sizes))))
    return cuts


def _cut(graph: onnx.GraphProto, values: Mapping[str, Array]) -> dict[str, str]:
    """Make each of these tensors an input. What used to make it makes an output instead, whose name is returned."""
    shown = {name: f"{name}/on the device" for name in values}
    for node in graph.node:
        node.output[:] = [shown.get(name, name) for name in node.output]
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown.values())
    for name, value in values.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
        graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
    return shown
