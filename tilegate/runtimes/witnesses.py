"""Chooses the implementations that can vouch for a submitted graph."""

from collections.abc import Sequence

from tilegate.frontends.inputs import Port
from tilegate.frontends.onnx.files import ModelFile
from tilegate.runtimes.onnx_float32 import OnnxRuntimeInFloat32
from tilegate.runtimes.onnx_reference import OnnxReference
from tilegate.runtimes.onnx_runtime import OnnxRuntime
from tilegate.runtimes.runtime import Runtime


def onnx_witnesses(file: ModelFile, outputs: Sequence[Port]) -> list[Runtime]:
    """List the runtimes of an ONNX model, the most trusted first."""
    return [OnnxRuntime(file, outputs), OnnxRuntimeInFloat32(file, outputs), OnnxReference(file, outputs)]
