"""Which of the submitted nodes run on the NPU, and which on the host."""

from collections.abc import Iterator, Mapping, Sequence

from tilegate.checks.registry import node_names, origin_of, reported
from tilegate.ir import Function, Module, Op
from tilegate.report import Finding
from tilegate.report.model import HostOp, Placement

ON_HOST = reported(
    "op-on-npu",
    "OP_ON_HOST",
    """With `--forbid-host`: an op cannot live on an NPU, and would run on the host.

    Move that op out of the graph, or allow the host.""",
)


def host_ops(module: Module) -> Iterator[tuple[Function, Op]]:
    return ((function, op) for function in module.functions.values() for op in function.ops if op.kind == "host")


def placement(modules: Sequence[Module], nodes: int, witnesses: Mapping[str, str | None]) -> Placement:
    reasons = {
        node: op.attrs["reason"]
        for module in modules
        for function, op in host_ops(module)
        for node in node_names(origin_of(module, function, op)) or [function.label(op)]
    }
    host = [HostOp(node=node, reason=reason, witness=witnesses.get(node)) for node, reason in reasons.items()]
    return Placement(npu_ops=max(0, nodes - len(host)), host_ops=len(host), host=host)


def forbidden_host_ops(module: Module) -> list[Finding]:
    found = host_ops(module)
    return [ON_HOST.at(module, f, op, f"would run on the host: {op.attrs.get('reason')}") for f, op in found]
