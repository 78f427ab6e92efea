"""Words what a trial found, for a device's report."""

from collections.abc import Sequence

from tilegate.checks.numerics.comparison import describe
from tilegate.devices.driver import Answer, Refused
from tilegate.report import text
from tilegate.report.model import KernelFault

SHOWN_NODES = 3


def wrong_kernel(kernel: KernelFault) -> str:
    origin = f", from {some(kernel.origin)}" if kernel.origin else ""
    return f"The first kernel that differs is {kernel.function} ({kernel.op}){origin}: {describe(kernel.mismatch)}"


def wrong_layer(layer: KernelFault, shown: Answer) -> str:
    name = layer.origin[0] if layer.origin else "the last"
    where = ", which fell back to the CPU" if name in shown.fallback else ""
    return f"The first layer that differs is {name}{where}. In {layer.mismatch.tensor}, {describe(layer.mismatch)}"


def refusing(refusal: Refused) -> str:
    return f"Its compiler {'crashed on' if refusal.crashed else 'refused'} the graph: {refusal}"


def left_to_the_cpu(nodes: Sequence[str]) -> str:
    return f"{text.counted(len(nodes), 'node')} fell back to the CPU: {some(nodes)}"


def some(nodes: Sequence[str]) -> str:
    return text.some(nodes, SHOWN_NODES)


def sentence(problem: Exception | str) -> str:
    return str(problem).rstrip(".") + "."
