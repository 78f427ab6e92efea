"""A graph that is in tilegate's own IR already."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tilegate.errors import Rejected
from tilegate.frontends import inputs
from tilegate.frontends.formats import HEAD_BYTES, as_text
from tilegate.frontends.inputs import Port, Signature
from tilegate.frontends.source import Arrays, Imported, Witness
from tilegate.ir import UNTYPED, Malformed, Module, from_json
from tilegate.ir.dtypes import OBJECT
from tilegate.options import CheckOptions
from tilegate.simulator.binding import bind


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

    own_form = True

    def __init__(self, module: Module) -> None:
        self.module = module

    @cached_property
    def signature(self) -> Signature:
        main = self.module.main
        ports = [
            Port(param.name, UNTYPED.dtype, None, "optional")
            if param.type.dtype == OBJECT
            else Port(param.name, param.type.dtype, param.type.shape)
            for param in main.body.params
        ]
        dtypes = (main.types[name].dtype for name in main.body.yields)
        outputs = [
            Port(name, UNTYPED.dtype, None, "optional") if dtype == OBJECT else Port(name, dtype, None)
            for name, dtype in zip(self.module.output_names, dtypes, strict=False)
        ]
        return Signature(ports, outputs, self.module.dims)

    def generate_inputs(self, options: CheckOptions, given: Sequence[Arrays]) -> list[Arrays]:
        return inputs.generate(self.signature, options, given, self._module_for)

    def _module_for(self, input_set: Arrays) -> Module:
        bind(self.module, input_set)
        return self.module

    def read_inputs(self, given: object) -> Arrays:
        return inputs.read_inputs(self.signature, given)

    def read_expected(self, given: object) -> Arrays:
        return inputs.read_expected(self.signature, given)

    def to_module(self, input_sets: Sequence[Arrays]) -> Imported:
        ops = [op for function in self.module.functions.values() for op in function.ops]
        named = {node for op in ops for node in op.origin if isinstance(node, str)}
        return Imported(self.module, len(named) or len(ops))

    def witnesses(self) -> list[Witness]:
        return []
