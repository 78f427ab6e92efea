"""Chooses the implementations that can vouch for a submitted graph."""

import hashlib
from collections.abc import Sequence

from tilegate.cache import NoDigest
from tilegate.frontends.inputs import Port
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.source import OnnxSource
from tilegate.frontends.source import Source
from tilegate.frontends.tflite.source import TfliteSource
from tilegate.runtimes.litert import LiteRt
from tilegate.runtimes.onnx_float32 import OnnxRuntimeInFloat32
from tilegate.runtimes.onnx_reference import OnnxReference
from tilegate.runtimes.onnx_runtime import OnnxRuntime
from tilegate.runtimes.runtime import Runtime


def witnesses_of(source: Source) -> list[Runtime]:
    if isinstance(source, TfliteSource):
        return [LiteRt(source.content, source.model)]
    return onnx_witnesses(source.file, source.signature.outputs) if isinstance(source, OnnxSource) else []


def content_of(source: Source) -> list[bytes]:
    """Hash each file that a graph's witnesses read."""
    if isinstance(source, TfliteSource):
        return [hashlib.sha256(source.content).digest()]
    if not isinstance(source, OnnxSource):
        raise NoDigest
    return [source.file.digest(), *(hashlib.sha256(data).digest() for data in source.external.maps.values())]


def onnx_witnesses(file: ModelFile, outputs: Sequence[Port]) -> list[Runtime]:
    """List the runtimes of an ONNX model, the most trusted first."""
    return [OnnxRuntime(file, outputs), OnnxRuntimeInFloat32(file, outputs), OnnxReference(file, outputs)]
