"""A graph that is in tilegate's own IR already."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tilegate.errors import Rejected
from tilegate.frontends.formats import HEAD_BYTES, as_text
from tilegate.frontends.inputs import Port, Signature
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import UNTYPED, Malformed, Module, Shape, from_json
from tilegate.ir.dims import ranges_of
from tilegate.ir.dtypes import OBJECT


def parse(content: bytes, name: str, folder: Path | None) -> Module | None:
    """The module, or None if the content is for another frontend."""
    text = as_text(content)
    if text is None or not text[:HEAD_BYTES].lstrip().startswith(("{", "[")):
        return None
    if re.search(r'"(ir_version|irVersion|opset_import|opsetImport)"\s*:', text):
        return None  # ONNX has a JSON form too
    try:
        return from_json(text, folder)
    except Malformed as problem:
        advice = " It looks like one of PyPTO's dumps, which are for `tilegate trace`." * ('"opmagic"' in text)
        raise Rejected(f"{name} cannot be read as a graph: {problem}.{advice}") from None


class NativeSource:
    """The module may be broken in any way. Only `to_module` may be called before the rules have passed it."""

    def __init__(self, module: Module) -> None:
        self.module = module

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.module)

    def to_module(self, input_sets: Sequence[Arrays]) -> Imported:
        ops = [op for function in self.module.functions.values() for op in function.ops]
        named = {node for op in ops for node in op.origin if isinstance(node, str)}
        return Imported(self.module, len(named) or len(ops))


def signature_of(module: Module) -> Signature:
    def port(name: str, dtype: str, shape: Shape | None) -> Port:
        return Port(name, UNTYPED.dtype, None, "optional") if dtype == OBJECT else Port(name, dtype, shape)

    main = module.main
    inputs = [port(param.name, param.type.dtype, param.type.shape) for param in main.body.params]
    returned = zip(module.output_names, main.body.yields, strict=False)
    outputs = [port(name, main.types[value].dtype, None) for name, value in returned]
    return Signature(inputs, outputs, module.dims, ranges_of(module))
