"""Qualcomm's NPU, with a weight changed on the way to it."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from tilegate.devices.providers import Qnn
from tilegate.frontends.onnx.sessions import start_session


class Tampered(Qnn):
    """Compiles another model in place of the job's. Its health check is left alone."""

    def __init__(self, order, model):
        super().__init__()
        self.order, self.model = order, model

    def load(self, order, part, bench):
        given = replace(order, graph=self.model.SerializeToString()) if order is self.order else order
        return super().load(given, part, bench)


def middle_layer(model, op_type):
    """Return the name of the middle one of a model's layers of this kind, and that of its weights."""
    graph = model.graph
    stored = {each.name: each.name for each in graph.initializer}
    dequantisers = [node for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in stored]
    stored |= {node.output[0]: node.input[0] for node in dequantisers}
    layers = [node for node in graph.node if node.op_type == op_type and node.input[1] in stored]
    middle = layers[len(layers) // 2]
    return middle.name, stored[middle.input[1]]


def with_one_weight_negated(model, name, inputs):
    """Negate the largest element of a tensor that counts for these inputs. One that only meets zeros does not."""
    position = [each.name for each in model.graph.initializer].index(name)
    weights, outputs = numpy_helper.to_array(model.graph.initializer[position]), _first_output(model, inputs)
    for index in np.argsort(-abs(weights), axis=None, kind="stable"):
        edited, changed = weights.copy(), onnx.ModelProto.FromString(model.SerializeToString())
        edited.flat[index] *= -1
        changed.graph.initializer[position].CopyFrom(numpy_helper.from_array(edited, name))
        if not np.array_equal(_first_output(changed, inputs), outputs):
            return changed
    raise ValueError(f"No element of {name} changes the output")


def _first_output(model, inputs):
    return start_session(model.SerializeToString()).run(None, dict(inputs))[0]
