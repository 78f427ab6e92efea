"""A module as numerics see it: what each op of its entry function computes, and a way to run one alone."""

from collections import ChainMap
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tilegate.checks.numerics.baseline import Baseline
from tilegate.ir import Function, Module, Op
from tilegate.ir.dtypes import FUNCTION
from tilegate.ir.rewrite import prune
from tilegate.ops.typing import aliases, call_parts
from tilegate.simulator import Interpreter
from tilegate.simulator.functional.interpreter import Observer
from tilegate.simulator.functional.semantic_hash import executed_digest
from tilegate.targets import Target


class Version:
    def __init__(self, module: Module, target: Target) -> None:
        self.module, self.target, self.main = module, target, module.main
        self.aliases = aliases(self.main)
        self.ops = {value.name: op for op in self.main.body.ops for value in op.results}
        self.interpreters: dict[bool, Interpreter] = {}
        self.codes: dict[Function, str] = {}

    @cached_property
    def live(self) -> list[Op]:
        """The ops that make the tensors which the results need."""
        names = (op.result.name for op in prune(self.main.body).ops if op.results and op.result.type.dtype != FUNCTION)
        return [self.ops[name] for name in names]

    def callee(self, op: Op) -> Function | None:
        return self.module.functions.get(call_parts(op, self.aliases)[0] or "") if op.kind == "call" else None

    def code(self, function: Function | None) -> str | None:
        """What a function computes. Until a kernel is tiled, its plan has no bearing on that."""
        if function is None:
            return None
        if not function.primitive or function.callees:
            return self.module.digests[function.name]
        if function not in self.codes:
            self.codes[function] = executed_digest(function) if self.module.has("tiled") else function.body.digest
        return self.codes[function]

    def frame(self, op: Op) -> tuple[object, ...]:
        """What an op computes, but for the code of the function that it calls, and for where its results lie."""
        functions = self.module.functions
        operands = call_parts(op, self.aliases)[1] if self.callee(op) else op.operands
        captures = (name for region in op.regions for name in region.captures)
        reads = [self.code(functions.get(self.aliases.get(name, ""))) or name for name in (*operands, *captures)]
        inner = [self.code(functions[each.callee]) for region in op.regions for each in region.walk() if each.callee]
        results = [(value.name, value.type.dtype, value.type.shape) for value in op.results]
        return op.work, reads, [region.digest for region in op.regions], inner, results

    def changes(self, before: "Version", every_call: bool) -> Iterator[tuple[Op, Op | None]]:
        """Each op that may compute something new, with the op that it stands in for if that reads the same values."""
        seen = set()
        for op in self.live:
            old = before.ops.get(op.result.name)
            if old is None or ((old is not op or op.regions or self.aliases) and before.frame(old) != self.frame(op)):
                alike = old is not None and (set(old.reads), old.results) == (set(op.reads), op.results)
                yield op, old if alike else None
                continue
            codes = before.code(before.callee(old)), self.code(self.callee(op))
            if codes[0] != codes[1] and (every_call or codes not in seen):
                seen.add(codes)
                yield op, old

    def run(self, op: Op, baseline: Baseline, wide: bool = False, observer: Observer | None = None) -> list[Any]:
        """The op's results on the kept values."""
        if observer is None and wide not in self.interpreters:
            self.interpreters[wide] = Interpreter(self.module, self.target, wide)
        interpreter = Interpreter(self.module, self.target, wide, observer) if observer else self.interpreters[wide]
        functions = {name: self.module.functions[self.aliases[name]] for name in op.reads if name in self.aliases}
        return interpreter.run_op(self.main, op, ChainMap(functions, baseline.values), baseline.case.sizes(self.module))
