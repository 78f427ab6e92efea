"""`onnx.reference`, the interpreter that comes with the ONNX specification."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tilegate.frontends.onnx.files import ExternalData, external_tensors
from tilegate.frontends.onnx.structure import arrange, subgraphs
from tilegate.frontends.onnx.support import all_nodes
from tilegate.frontends.onnx.tensors import external_array
from tilegate.runtimes.onnx_models import Evaluate, OnnxModelRuntime
from tilegate.runtimes.runtime import Unimplemented


class OnnxReference(OnnxModelRuntime):
    name = "onnx.reference"

    def start(self, inner: Sequence[str]) -> Evaluate:
        model = self.exposing(inner)
        arrange(model)
        for node, _ in all_nodes(model):
            _decline_known_defects(node)
        external = ExternalData(self.file, model)
        for tensor in external_tensors(model):
            tensor.CopyFrom(numpy_helper.from_array(external_array(tensor, external), tensor.name))
        return evaluator(model)


def evaluator(model: onnx.ModelProto) -> Evaluate:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    class Erf(OpRun):
        """Takes the place of its own, which rounds every result to float32."""

        def _run(self, x: Any) -> Any:
            return (np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype),)

    return ReferenceEvaluator(model, new_ops=[Erf]).run


def _decline_known_defects(node: onnx.NodeProto) -> None:
    """Refuse a node that it gets wrong. No answer is better than one that would be blamed on the import."""
    if node.op_type == "Optional":
        raise Unimplemented("it takes an optional for a sequence of one")
    if node.op_type != "Loop":
        return
    if not all(node.input[1:2]):
        raise Unimplemented("it takes a Loop with no condition to have no trips")
    stacked = (output for _, body in subgraphs(node) for output in body.output[len(node.input) - 1 :])
    if any(len(output.type.tensor_type.shape.dim) != 1 for output in stacked):
        raise Unimplemented("it stacks a Loop's outputs rightly only if they are vectors")
