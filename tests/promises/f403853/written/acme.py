"""A plug-in with one of everything, written against the release. It must keep working as it stands."""

from dataclasses import replace
from pathlib import Path

from tilegate.devices import Answer, Driver, Identity, Session
from tilegate.ir import Op
from tilegate.ir.rewrite import map_graph_ops
from tilegate.pipeline import Instrument
from tilegate.plugins import Plugin, Violation

HERE = Path(__file__).parent

plugin = Plugin()
plugin.target(HERE / "target.toml")
plugin.pipeline("acme-lean", HERE / "pipeline.toml")


def rewrite(op):
    if op.kind != "sub":
        return [op]
    a, b = op.operands
    minus_b = Op.making(f"{op.result.name}.neg", "neg", b, origin=op.origin)
    return [minus_b, replace(op, kind="add", operands=(a, minus_b.result.name))]


@plugin.ir_pass("sub-as-add", after="simplify", level=0)
def sub_as_add(module, context):
    return map_graph_ops(module, rewrite) if context.target.name == "small" else module


@plugin.onnx_pass("stamp", before="import")
def stamp(model):
    model.producer_name = "acme"
    return model


@plugin.rule("acme-neg", "ACME_NEG", severity="warning", after="sub-as-add")
def acme_neg(subject):
    """A negation is slow here."""
    for op in subject.ops("neg"):
        yield Violation(op, f"is slow on {subject.target.name}")


@plugin.instrument
class Announcer(Instrument):
    def after_pass(self, step, before, after, context):
        print(f"acme saw {step.name} leave {len(after.kernels)} kernels")


class Echo(Session):
    """Answers with what the model computed."""

    def __init__(self, part):
        self.part = part

    def run(self, input_sets):
        return [Answer(sample.outputs, 0.001) for sample in self.part.samples]


@plugin.device("acme-by-plugin")
class Acme(Driver):
    def identify(self, bench):
        return Identity(bench.run("identify", ["echo", "Acme 1"], 10).strip(), "acme-cc")

    def load(self, order, part, bench):
        return Echo(part)
