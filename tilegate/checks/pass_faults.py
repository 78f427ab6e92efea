"""What can go wrong with a pass itself, as opposed to the graph that it leaves."""

from tilegate.checks.registry import Rule, reported
from tilegate.ir import Module
from tilegate.report import Finding
from tilegate.report.devices import DEVICE_COMPILES

PASS_RAISED = reported(
    "pass-finishes",
    "PASS_RAISED",
    """A pass raised an exception, or its command crashed, on a module that had met every rule.

    That is a fault in the pass. The `Before` snapshot is its input.""",
)
PASS_MEMORY = reported(
    "pass-memory-limit",
    "PASS_MEMORY_LIMIT",
    """A pass ran out of memory, or the checks did on what an external pass left.

    Use smaller inputs, or raise the worker's memory cap. A graph that is itself too large is `rejected` instead.""",
)
PASS_TIME = reported(
    "pass-time-limit",
    "PASS_TIME_LIMIT",
    """An external command outlasted its `seconds`, or a job reached the worker's time cap during this pass.

    Use smaller inputs, or raise the limit.""",
)
PASS_GARBAGE = reported(
    "pass-output-readable",
    "PASS_OUTPUT_UNREADABLE",
    """A pass left no output, or one that is not a graph in the form that it was given.

    The message says what the reader made of it.""",
)
NONDETERMINISTIC = reported(
    "pass-is-deterministic",
    "PASS_NONDETERMINISTIC",
    """Run twice on one module, a pass gave two different results.

    Look for iteration over a set, a random choice, or state kept between runs.""",
)
reported(
    DEVICE_COMPILES,
    "DEVICE_COMPILER_FAILED",
    """A device's own compiler twice refused a sound graph, or crashed on it, and then compiled its health check.

    The device's log has what it printed. `tilegate reduce --device NAME` shrinks the graph while it fails alike.""",
)


class PassFault(Exception):
    """Raised for a pass that gave no module, by whatever ran it. `log` is what the pass wrote to standard error."""

    def __init__(self, rule: Rule, message: str, log: str | None = None) -> None:
        super().__init__(message)
        self.finding = rule.finding(message, phase="during", log=log)


def finding_for(error: BaseException) -> Finding:
    if isinstance(error, PassFault):
        return error.finding
    return PASS_RAISED.finding(f"The pass raised {type(error).__name__}: {error}", phase="during")


def nondeterminism(first: Module, second: Module) -> list[Finding]:
    """Report two results of one pass on one module, if they differ."""
    if first.digest == second.digest:
        return []
    name = next((name for name, digest in first.digests.items() if second.digests.get(name) != digest), None)
    message = f"A second run gave another {f'@{name}' if name else 'module'}."
    return [NONDETERMINISTIC.finding(message, function=name, phase="during")]
