"""Which of the submitted nodes run on the NPU, and which on the host."""

from collections.abc import Iterator, Mapping, Sequence

from tilegate.checks.registry import node_names, origin_of, reported
from tilegate.ir import Function, Module, Op
from tilegate.ops import Trait, has
from tilegate.ops.attributes import host_reason
from tilegate.report import Finding
from tilegate.report.model import HostOp, Placement

ON_HOST = reported(
    "op-on-npu",
    "OP_ON_HOST",
    """With `--forbid-host`: an op cannot live on an NPU, and would run on the host.

    Move that op out of the graph, or allow the host.""",
)


def host_ops(module: Module) -> Iterator[tuple[Function, Op]]:
    """List the ops that the host runs. A number that it makes for one of them may have come from any node."""
    ops = ((function, op) for function in module.functions.values() for op in function.ops)
    return ((function, op) for function, op in ops if host_reason(op) and not has(op, Trait.GENERATOR))


def placement(
    modules: Sequence[Module], nodes: int, witnesses: Mapping[str, str | None], of_the_graph: str | None
) -> Placement:
    """Count the nodes on each side. The witness `of_the_graph` covers a primitive wherever that runs."""
    host = {}
    for module in modules:
        for function, op in host_ops(module):
            for node in node_names(origin_of(module, function, op)) or [function.label(op)]:
                witness = witnesses.get(node) if op.kind == "host" else of_the_graph
                host[node] = HostOp(node=node, reason=str(host_reason(op)), witness=witness)
    return Placement(npu_ops=max(0, nodes - len(host)), host_ops=len(host), host=list(host.values()))


def forbidden_host_ops(module: Module) -> list[Finding]:
    found = host_ops(module)
    return [ON_HOST.at(module, f, op, f"would run on the host: {host_reason(op)}") for f, op in found]
