"""The functions of one dump, as a snapshot."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from tilegate import ir
from tilegate.adapters.pypto import rules, sync
from tilegate.adapters.pypto.boxes import moved_copy
from tilegate.adapters.pypto.dump import Function
from tilegate.adapters.pypto.translation import translate
from tilegate.checks.pass_faults import PASS_RAISED
from tilegate.checks.registry import Place, errors, node_names
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import Rejected
from tilegate.frontends.inputs import Port, Signature
from tilegate.frontends.native import signature_of
from tilegate.frontends.source import Arrays, Imported
from tilegate.report import Finding
from tilegate.targets import Target


class DumpSnapshot(Snapshot):
    """Some of PyPTO's functions, as one pass left them.

    `earlier` has the latest dump of each function that has had one. Only those functions' values are compared.
    With `is_unanswered`, it is from before a pass that left no dump of its own.
    """

    def __init__(
        self,
        functions: Sequence[Function],
        stage: str,
        target: Target,
        earlier: Mapping[str, "DumpSnapshot"] | None = None,
        is_in_order: bool = True,
        is_unanswered: bool = False,
    ) -> None:
        self.functions = {function.name: function for function in functions}
        self.stage, self.target, self.is_in_order = stage, target, is_in_order
        self.earlier = dict(earlier or {})
        self.is_unanswered = is_unanswered

    @cached_property
    def digest(self) -> str:
        content = "".join(function.model_dump_json() for function in self.functions.values())
        return hashlib.sha256(content.encode()).hexdigest()

    @property
    def signature(self) -> Signature:
        module = self._translated.module
        types = (module.main.types[name] for name in module.main.body.yields)
        outputs = [Port(name, type_.dtype, type_.shape) for name, type_ in zip(module.outputs, types, strict=True)]
        return replace(signature_of(module), outputs=outputs)

    @property
    def op_count(self) -> int:
        return sum(len(function.operations) for function in self.functions.values())

    @property
    def interface(self) -> None:
        """A dump names no inputs or outputs, and passes add and remove them freely."""
        return None

    def text(self, functions: Iterable[str] | None = None) -> str:
        return "\n".join(function.text() for function in self.functions.values())

    def predecessor(self, latest: Snapshot | None) -> Snapshot | None:
        sources = list(dict.fromkeys(self.earlier.values()))
        if len(sources) == 1 and list(sources[0]._compared) == list(self.earlier):
            return sources[0]
        functions = [snapshot.functions[name] for name, snapshot in self.earlier.items()]
        return DumpSnapshot(functions, self.stage, self.target) if functions else None

    def verify(self, earlier: Snapshot | None) -> list[Finding]:
        found = [each for function in self.functions.values() for each in self._findings(function)]
        if self.is_unanswered:
            doubt = PASS_RAISED.finding("The pass left no dump after this one, so it may have failed.")
            found.append(doubt.model_copy(update={"severity": "warning"}))
        return found

    def _findings(self, function: Function) -> list[Finding]:
        found = rules.findings(function, self.stage, self.target)
        if errors(found) or not function.listed:
            return found
        return found + sync.findings(function, self.stage == "synchronized", self.target)

    def imported(self, inputs: Arrays) -> Imported:
        if not self.is_in_order:
            raise Rejected("The files' names do not say which dump came first.")
        return self._translated

    def locate(self, function: ir.Function, op: ir.Op | None, origin: Sequence[str]) -> Place:
        """Find the dumped op. `origin` may name one that the pass dropped, and then `op`'s own origin is used."""
        nodes = (node.rpartition(" ") for node in (*origin, *node_names(op.origin if op else ())))
        known = [(name, label) for name, _, label in nodes if name in self.functions]
        for name, label in known:
            if found := next((each for each in self.functions[name].operations if each.label == label), None):
                if name in self.earlier:
                    found = moved_copy(found, self.functions[name], self.earlier[name].functions[name]) or found
                return Place(name, found.label, found.origin)
        return Place(known[0][0]) if known else Place()

    def release(self) -> None:
        vars(self).pop("_translated", None)

    @property
    def _compared(self) -> dict[str, Function]:
        return {name: each for name, each in self.functions.items() if name in self.earlier} or self.functions

    @cached_property
    def _translated(self) -> Imported:
        return translate(list(self._compared.values()))
