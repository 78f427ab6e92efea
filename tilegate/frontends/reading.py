"""Picks the frontend for a submitted graph."""

import os
from pathlib import Path
from typing import Literal

import onnx
from google.protobuf.message import EncodeError

from tilegate.errors import Rejected
from tilegate.frontends import native
from tilegate.frontends.formats import graph_bytes
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.source import OnnxSource
from tilegate.frontends.onnx.wire import split_weights
from tilegate.frontends.source import Source
from tilegate.frontends.tflite.model import is_tflite
from tilegate.frontends.tflite.source import TfliteSource
from tilegate.ir import Module
from tilegate.simulator import Host


def read(graph: object, host: Host) -> Source:
    if isinstance(graph, Module):
        return native.NativeSource(graph)
    file = ModelFile(_path_or_bytes(graph))
    if isinstance(file.given, Path) and (split := split_weights(file.given)):
        return OnnxSource(file, file.parse(split[0]), host, split[1])
    content = graph_bytes(file.given, file.name)
    if is_tflite(content):
        return TfliteSource(content, file.name, host)
    if module := native.parse(content, file.name, file.folder):
        return native.NativeSource(module)
    model = file.parse(content)
    del content  # a whole copy of the weights
    return OnnxSource(file, model, host)


def onnx_file(graph: object) -> ModelFile | None:
    """None for another form. The model is not looked at, so it may have ops that the importer lacks."""
    return ModelFile(_path_or_bytes(graph)) if form_of(graph) == "ONNX" else None


def form_of(graph: object) -> Literal["ONNX", "TFLite", "IR"]:
    """Tell which frontend a graph is for. Raises `Rejected` if it is plainly for none."""
    if isinstance(graph, Module):
        return "IR"
    file = ModelFile(_path_or_bytes(graph))
    content = graph_bytes(file.given, file.name)
    if is_tflite(content):
        return "TFLite"
    return "IR" if native.parse(content, file.name, file.folder) else "ONNX"


def settled(graph: object) -> Path | bytes | Module:
    """Return a graph in a form that its owner cannot change behind our back."""
    return graph if isinstance(graph, Module) else _path_or_bytes(graph)


def _path_or_bytes(graph: object) -> Path | bytes:
    if isinstance(graph, str | os.PathLike):
        return Path(graph)
    if isinstance(graph, bytes | bytearray | memoryview):
        return bytes(graph)
    if not isinstance(graph, onnx.ModelProto):
        raise Rejected(f"A graph is a path, bytes, an onnx.ModelProto or a Module, not {type(graph).__name__}.")
    try:
        content: bytes = graph.SerializeToString()
    except (EncodeError, ValueError):
        raise Rejected(
            "The model is past protobuf's limit of 2 GB. Save it with external data, and give its path."
        ) from None
    return content
