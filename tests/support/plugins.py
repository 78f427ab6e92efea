"""Plug-ins with a fault in them."""

from dataclasses import replace

from tilegate.ir.rewrite import map_graph_ops
from tilegate.plugins import Plugin, Violation


def miscompiling(old="exp", new="abs", **place):
    """Its pass `mine` writes one kind of op as another."""
    plugin = Plugin()

    @plugin.ir_pass("mine", **(place or {"after": "simplify"}))
    def mine(module):
        return map_graph_ops(module, lambda op: [replace(op, kind=new) if op.kind == old else op])

    return plugin


def forbidding(kind):
    """Its rule `no-KIND` is broken by each op of a kind."""
    plugin = Plugin()
    plugin.rule(f"no-{kind}", "FORBIDDEN")(lambda subject: (Violation(op, "is forbidden") for op in subject.ops(kind)))
    return plugin


def blamed(report):
    return report.blame and (report.blame.pass_, report.blame.rule)
