"""Refuses a model whose ops or types tilegate does not have, and says what they are."""

from collections import Counter

import tilegate.frontends.tflite.ops  # noqa: F401  (it fills the tables of ops)
from tilegate.errors import Rejected
from tilegate.frontends.tflite.model import CUSTOM, Model
from tilegate.frontends.tflite.registry import PLAIN, QUANTISED
from tilegate.frontends.tflite.variables import VARIABLE_OPS

KNOWN_OPS = {*PLAIN, *QUANTISED, *VARIABLE_OPS}
# The custom ops that stand for a whole compiled graph, and who writes them.
_COMPILED = {"ethos-u": "Vela, for an Ethos-U", "edgetpu-custom-op": "the Edge TPU compiler"}
_FLEX = "Flex"
_MOST_NAMED = 8


def require_built_in_ops(model: Model, file: str) -> None:
    custom = {name: each.custom_name for name, each in model.nodes().items() if each.kind == CUSTOM}
    if compiler := next(filter(None, map(_COMPILED.get, custom.values())), None):
        raise Rejected(
            f"{file} has been compiled by {compiler}: its layers are now that chip's commands. "
            "Send the TFLite model that it was made from."
        )
    if custom:
        name, op = next(iter(custom.items()))
        what = f"TensorFlow's op {op.removeprefix(_FLEX)}" if op.startswith(_FLEX) else "code outside the model"
        raise Rejected(
            f"The node {name} is the custom op {op!r}, which stands for {what}. tilegate has only built-in ops: "
            "convert the model without it."
        )


def require_known_ops(model: Model) -> None:
    if unknown := {name: each.kind for name, each in model.nodes().items() if each.kind not in KNOWN_OPS}:
        kinds = ", ".join(kind for kind, _ in Counter(unknown.values()).most_common(_MOST_NAMED))
        raise Rejected(f"tilegate lacks these TFLite ops: {kinds}. The first node with one is {next(iter(unknown))}.")


def require_unshared_state(model: Model) -> None:
    """Refuse a layer's state that anything else reads. The layer overwrites it, and we give it only the first value."""
    for graph in (model.graphs[number] for number in model.reachable()):
        reads = Counter([*graph.outputs, *(index for operator in graph.operators for index in operator.inputs)])
        for index, info in enumerate(graph.tensors):
            if info.is_variable and reads[index] > (graph is model.main):
                raise Rejected(f"The state {info.name!r} is shared, or is in a subgraph. tilegate supports neither.")
