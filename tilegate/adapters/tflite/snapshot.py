"""One TFLite file: what it offers its callers, and what can run it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tilegate.adapters.formats import Format
from tilegate.adapters.tflite.text import function_name, to_text
from tilegate.checks.registry import Place
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import Rejected
from tilegate.frontends.formats import graph_bytes
from tilegate.frontends.inputs import Signature
from tilegate.frontends.source import Arrays, Imported
from tilegate.frontends.tflite.reading import parse
from tilegate.frontends.tflite.signature import signature_of
from tilegate.frontends.tflite.source import TfliteSource
from tilegate.frontends.tflite.support import require_built_in_ops
from tilegate.ir import Function, Op
from tilegate.runtimes import Runtime
from tilegate.runtimes.host import run_on_host
from tilegate.runtimes.litert import LiteRt
from tilegate.simulator import bind
from tilegate.targets import Target


class TfliteSnapshot(Snapshot):
    """A TFLite model. Raises `Rejected` if it is none, or if it has an op that nothing here can run."""

    def __init__(self, content: bytes, name: str) -> None:
        self.content, self.name = content, name
        self.model = parse(content, name)
        require_built_in_ops(self.model, name)
        self._signature = signature_of(self.model.main)
        self.has_loops = any(operator.kind == "WHILE" for operator in self.model.nodes().values())
        self._imports: list[Imported] = []

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.content).digest()

    @property
    def signature(self) -> Signature:
        return self._signature

    @property
    def op_count(self) -> int:
        return len(self.model.main.operators)

    def text(self, functions: Iterable[str] | None = None) -> str:
        return to_text(self.model)

    def runtimes(self) -> Sequence[Runtime]:
        return [LiteRt(self.content, self.model)]

    def content_digest(self) -> object:
        return self.digest

    def imported(self, inputs: Arrays) -> Imported:
        for imported in self._imports:
            with suppress(Rejected):
                bind(imported.module, inputs)
                return imported
        self._imports.append(TfliteSource(self.content, self.name, run_on_host).to_module([inputs]))
        return self._imports[-1]

    def release(self) -> None:
        self._imports = []

    def inner_values(self) -> Mapping[str, Place]:
        main = self.model.main
        return {
            main.tensors[index].name: self._place(0, position, [self.model.node_name(0, position)])
            for position, operator in enumerate(main.operators)
            for index in operator.outputs
        }

    def locate(self, function: Function, op: Op | None, origin: Sequence[str]) -> Place:
        """Point at the node that the op comes from. `origin` may name the nodes of an earlier snapshot."""
        places = {
            self.model.node_name(graph, position): (graph, position)
            for graph in self.model.reachable()
            for position in range(len(self.model.graphs[graph].operators))
        }
        for name in map(str, (*(op.origin[:1] if op else ()), *origin[:1])):
            if name in places:
                return self._place(*places[name], origin)
        return Place(function_name(0), None, origin)

    def _place(self, graph: int, position: int, origin: Sequence[str]) -> Place:
        return Place(function_name(graph), f"{self.model.graphs[graph].operators[position].kind}#{position}", origin)

    def save(self, folder: Path, stem: str) -> Path:
        (path := folder / f"{stem}.tflite").write_bytes(self.content)
        return path


class TfliteFormat(Format):
    def read(self, path: Path, target: Target) -> TfliteSnapshot:
        return TfliteSnapshot(graph_bytes(path, path.name), path.name)


TFLITE = TfliteFormat()
