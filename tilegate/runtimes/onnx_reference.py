"""`onnx.reference`, the interpreter that comes with the ONNX specification."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tilegate.frontends.onnx.files import ExternalData, external_tensors
from tilegate.frontends.onnx.structure import arrange, subgraphs
from tilegate.frontends.onnx.support import Opsets, all_nodes
from tilegate.frontends.onnx.tensors import external_array
from tilegate.runtimes.onnx_models import Evaluate, OnnxModelRuntime
from tilegate.runtimes.runtime import NoAnswer, Unimplemented


class OnnxReference(OnnxModelRuntime):
    name = "onnx.reference"

    def start(self, inner: Sequence[str]) -> Evaluate:
        model = self.exposing(inner)
        arrange(model)
        external = ExternalData(self.file, model)
        for tensor in external_tensors(model):
            tensor.CopyFrom(numpy_helper.from_array(external_array(tensor, external), tensor.name))
        return evaluator(model)

    @staticmethod
    def refusal(problem: Exception) -> NoAnswer:
        """Say only what kind of failure it was, since its messages are Python's and numpy's own."""
        if lacking := re.search(r"No (?:registered )?implementation for operator '(\w+)'", str(problem)):
            return Unimplemented(f"it has no implementation of {lacking[1]}")
        if isinstance(problem, NotImplementedError):
            return Unimplemented("it has no implementation of one of these ops, in this form")
        return NoAnswer("it cannot run on these values")


def evaluator(model: onnx.ModelProto) -> Evaluate:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    class Erf(OpRun):
        """Takes the place of its own, which rounds every result to float32."""

        def _run(self, x: Any) -> Any:
            return (np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype),)

    class DictVectorizer(OpRun):
        """Takes the place of its own, which gives a vector, and not a row, whatever the map's declared type."""

        op_domain = "ai.onnx.ml"

        def _run(self, x: Any, int64_vocabulary: Any = None, string_vocabulary: Any = None) -> Any:
            [held] = (info.type.map_type.value_type for info in model.graph.input if info.name == self.input[0])
            dtype = onnx.helper.tensor_dtype_to_np_dtype(held.tensor_type.elem_type)
            absent = "" if dtype.kind == "O" else 0
            return (np.array([[x.get(key, absent) for key in int64_vocabulary or string_vocabulary]], dtype),)

    for node, opsets in all_nodes(model):
        _decline_known_defects(node, opsets)
    return ReferenceEvaluator(model, new_ops=[Erf, DictVectorizer]).run


def _decline_known_defects(node: onnx.NodeProto, opsets: Opsets) -> None:
    """Refuse a node that it gets wrong. No answer is better than one that would be blamed on the import."""
    if node.op_type == "Optional":
        raise Unimplemented("it takes an optional for a sequence of one")
    if node.op_type == "Hardmax" and opsets.get("", 1) < 13 and [each.i for each in node.attribute] != [-1]:
        raise Unimplemented("it does not flatten the input of a Hardmax from before opset 13")
    if node.op_type != "Loop":
        return
    if not all(node.input[1:2]):
        raise Unimplemented("it takes a Loop with no condition to have no trips")
    stacked = (output for _, body in subgraphs(node) for output in body.output[len(node.input) - 1 :])
    if any(len(output.type.tensor_type.shape.dim) != 1 for output in stacked):
        raise Unimplemented("it stacks a Loop's outputs rightly only if they are vectors")
