"""A graph that is ready to run: on ONNX Runtime's CPU provider in this process, or on any other in isolation."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

from tilegate.devices.driver import Answer, Bench, Broken, Faulted, GraphSession, Refused, Unsupported
from tilegate.devices.providers.isolation import Ran, Settings, run_isolated
from tilegate.devices.providers.showing import show
from tilegate.devices.providers.specialising import fold_constants, with_sizes_bound
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.sessions import CPU, start_session
from tilegate.frontends.onnx.structure import arrange
from tilegate.frontends.onnx.support import all_nodes
from tilegate.frontends.source import Arrays
from tilegate.runtimes.onnx_models import brief

_COPY_SUFFIX = re.compile(r"(_token_|__)\d+$")  # of a node that was given another layout, or was inlined


class OnCpu(GraphSession):
    def __init__(self, file: ModelFile, options: Mapping[str, str]) -> None:
        self.file, self.options = file, options
        self.session = _start(file.load(), file.folder, options)

    def run(self, input_sets: Sequence[Arrays]) -> list[Answer]:
        return [_answer(self.session, inputs) for inputs in input_sets]

    def run_showing(self, inputs: Arrays, tensors: Collection[str]) -> Answer:
        model = self.file.load()
        show(model.graph, tensors)
        return _answer(_start(model, self.file.folder, self.options), inputs)


class OnProvider(GraphSession):
    """Compiles the graph for each run, since sizes are part of what is compiled."""

    def __init__(self, file: ModelFile, settings: Settings, bench: Bench) -> None:
        self.folder, self.settings, self.bench = file.folder, settings, bench
        model = file.load()
        arrange(model)
        self.names = {node.name for node, _ in all_nodes(model)}
        self.model = onnx.inliner.inline_local_functions(model) if model.functions else model

    def run(self, input_sets: Sequence[Arrays]) -> list[Answer]:
        sharing: dict[bytes, list[int]] = {}
        for position, inputs in enumerate(input_sets):
            sharing.setdefault(self._specialised(inputs).SerializeToString(), []).append(position)
        graphs = [(graph, [input_sets[each] for each in positions]) for graph, positions in sharing.items()]
        order = [position for positions in sharing.values() for position in positions]
        answers = dict(zip(order, self._run(graphs), strict=True))
        return [answers[position] for position in range(len(input_sets))]

    def run_showing(self, inputs: Arrays, tensors: Collection[str]) -> Answer:
        model = self._specialised(inputs)
        show(model.graph, tensors)
        [answer] = self._run([(model.SerializeToString(), [inputs])])
        return answer

    def _specialised(self, inputs: Arrays) -> onnx.ModelProto:
        model = with_sizes_bound(self.model, inputs)
        try:
            fold_constants(model, partial(self._on_the_cpu, inputs=inputs))
        except (Unsupported, Broken) as problem:
            self.bench.note(f"Its constants were not folded. {problem}")
        return model

    def _run(self, graphs: Sequence[tuple[bytes, Sequence[Arrays]]]) -> list[Answer]:
        try:
            return [self._placed(ran) for ran in run_isolated(self.settings, graphs, self.folder, self.bench)]
        except (Refused, Faulted):
            for graph, input_sets in graphs:
                self._require_runnable(onnx.ModelProto.FromString(graph), input_sets)
            raise

    def _require_runnable(self, model: onnx.ModelProto, input_sets: Sequence[Arrays]) -> None:
        """Raise `Unsupported` if ONNX Runtime cannot run a graph by itself, which is not the vendor's fault."""
        session = _start(model, self.folder)
        try:
            for inputs in input_sets:
                _answer(session, inputs)
        except Broken as problem:
            raise Unsupported(f"Even on the CPU, {problem}") from None

    def _on_the_cpu(self, model: onnx.ModelProto, inputs: Arrays) -> Arrays:
        return _answer(_start(model, self.folder), inputs).outputs

    def _placed(self, ran: Ran) -> Answer:
        """Say which submitted nodes the provider ran. One that it shared with the CPU does not count."""
        nodes = [(self._submitted(name), provider) for name, provider in ran.nodes]
        left = dict.fromkeys(name for name, provider in nodes if name and provider != self.settings.provider)
        taken = {name for name, _ in nodes if name and name not in left}
        return Answer(ran.outputs, ran.seconds, fallback=list(left), taken=taken)

    def _submitted(self, name: str) -> str | None:
        """Name the submitted node that one of ONNX Runtime's stands for, if any."""
        while name not in self.names:
            name, count = _COPY_SUFFIX.subn("", name)
            if not count:
                return None
        return name


def _start(model: onnx.ModelProto, folder: Path | None, options: Mapping[str, str] = {}) -> Any:
    try:
        return start_session(model.SerializeToString(), folder, CPU, options)
    except Exception as problem:  # its errors have no base class
        raise Unsupported(f"ONNX Runtime cannot load the graph: {brief(problem)}") from None


def _answer(session: Any, inputs: Arrays) -> Answer:
    started = time.perf_counter()
    try:
        results = session.run(None, dict(inputs))
    except Exception as problem:
        raise Broken(f"ONNX Runtime stopped: {brief(problem)}") from None
    outputs = {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}
    return Answer(outputs, time.perf_counter() - started)
