"""A pass, a rule, an instrument, a target, a device and a pipeline. `pip install examples/plugin` adds them all."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tilegate.devices import Driver, find_device
from tilegate.ir import Module, Op
from tilegate.ir.rewrite import map_graph_ops
from tilegate.pipeline import Context, Instrument, Pass
from tilegate.plugins import Plugin, Subject, Violation

HERE = Path(__file__).parent

plugin = Plugin()
plugin.target(HERE / "edge.toml")
plugin.pipeline("lean", HERE / "lean.toml")


@plugin.ir_pass("expand-tanh", after="simplify")
def expand_tanh(module: Module) -> Module:
    """For a vector unit that has `exp` and no `tanh`: tanh x = 1 - 2 / (exp 2x + 1)."""
    return map_graph_ops(module, lambda op: _expanded(op) if op.kind == "tanh" else [op])


def _expanded(tanh: Op) -> Iterator[Op]:
    def name(part: str) -> str:
        return f"{tanh.result.name}.{part}"

    def step(part: str, kind: str, *operands: str, **attrs: object) -> Op:
        return Op.making(name(part), kind, *operands, origin=tanh.origin, **attrs)

    [x] = tanh.operands
    for part, value in (("one", 1.0), ("two", 2.0)):
        yield step(part, "fill", dtype=tanh.result.type.dtype, shape=(), value=value)
    yield step("twice", "add", x, x)
    yield step("exp", "exp", name("twice"))
    yield step("sum", "add", name("exp"), name("one"))
    yield step("share", "div", name("two"), name("sum"))
    yield replace(tanh, kind="sub", operands=(name("one"), name("share")))


@plugin.rule("no-tanh-left", "EDGE_UNSUPPORTED_OP", since="fused")
def no_tanh_left(subject: Subject) -> Iterator[Violation]:
    """The target `edge` has no tanh.

    Keep `expand-tanh` in the pipeline."""
    for op in subject.ops("tanh") if subject.target.name == "edge" else ():
        yield Violation(op, "has no instruction on this target")


@plugin.instrument
class Growth(Instrument):
    """Logs each pass that doubles the number of ops."""

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        old, new = (sum(len(function.ops) for function in each.functions.values()) for each in (before, after))
        if new >= 2 * old > 0:
            logging.getLogger(__name__).info("%s took the module from %d ops to %d", step.name, old, new)


@plugin.device("edge-cpu")
def edge_cpu() -> Driver:
    """The vendor's execution provider would stand here."""
    return find_device("onnxruntime:CPUExecutionProvider")
