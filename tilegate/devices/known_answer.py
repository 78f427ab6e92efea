"""The health check's program. It uses each pipe, and its answer is exact in any order of summing."""

import numpy as np
import onnx

from tilegate.devices.order import Order, Part, Sample
from tilegate.frontends import read_graph
from tilegate.passes import STANDARD
from tilegate.pipeline import Context
from tilegate.simulator import no_host
from tilegate.targets import Target

_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
known_answer (float[19, 33] a, float[33, 21] b, float[21] c) => (float[19, 21] y) {
    product = MatMul(a, b)
    y = Add(product, c)
}
"""


def known_answer(target: Target) -> Order:
    # New numbers each time, so that a board which only repeats its last answer does not pass.
    draw = np.random.default_rng()
    a, b, c = (draw.integers(-4, 5, shape) for shape in [(19, 33), (33, 21), (21,)])
    inputs = {"a": a.astype(np.float32), "b": b.astype(np.float32), "c": c.astype(np.float32)}
    graph = onnx.parser.parse_model(_GRAPH).SerializeToString()
    imported = read_graph(graph, no_host).to_module([inputs])
    module = Context(target, 1, []).run(STANDARD, imported.module)
    sample = Sample(0, inputs, {"y": (a @ b + c).astype(np.float32)})
    return Order(target, [Part(module, [sample], imported.tensors, imported)], tolerances={}, graph=graph)
