"""Which of the submitted nodes run on the NPU, and which on the host."""

from collections.abc import Iterator, Sequence

from tilegate.checks.recorder import Ledger
from tilegate.checks.registry import node_names, origin_of, reported
from tilegate.ir import Function, Module, Op
from tilegate.pipeline import Context, Instrument, Pass
from tilegate.report.model import HostOp, Placement

ON_HOST = reported(
    "op-on-npu",
    "OP_ON_HOST",
    """With `--forbid-host`: an op cannot live on an NPU, and would run on the host.

    Move that op out of the graph, or allow the host.""",
)


def host_ops(module: Module) -> Iterator[tuple[Function, Op]]:
    return ((function, op) for function in module.functions.values() for op in function.ops if op.kind == "host")


def placement(modules: Sequence[Module], nodes: int) -> Placement:
    reasons = {
        node: op.attrs["reason"]
        for module in modules
        for function, op in host_ops(module)
        for node in node_names(origin_of(module, function, op)) or [function.label(op)]
    }
    host = [HostOp(node=node, reason=reason) for node, reason in reasons.items()]
    return Placement(npu_ops=max(0, nodes - len(host)), host_ops=len(host), host=host)


class HostCheck(Instrument):
    """Fails a module that needs the host."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        found = [
            ON_HOST.at(after, f, op, f"would run on the host: {op.attrs.get('reason')}") for f, op in host_ops(after)
        ]
        self.ledger.add(found, None if before.functions else "input")
