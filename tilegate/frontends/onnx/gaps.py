"""The parts of an op's schema that tilegate lacks. A node that uses one is refused by its name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from tilegate.ops.primitive import require


@dataclass(frozen=True)
class Gaps:
    """What is left of one op. Inputs and outputs are by position, under the schema's names."""

    inputs: Mapping[int, str] = field(default_factory=dict)
    outputs: Mapping[int, str] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)  # each with its default, the one value that is taken
    forms: Sequence[str] = ()  # for the manual: what the op's function itself refuses

    def require_unused(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        for role, lacking, given in (("input", self.inputs, node.input), ("output", self.outputs, node.output)):
            for position, name in lacking.items():
                is_used = position < len(given) and bool(given[position])
                require(not is_used, f"tilegate does not support the op with the {role} {name!r}")
        for name, default in self.attributes.items():
            value = attributes.get(name, default)
            stored = float(np.float32(default)) if isinstance(default, float) else default
            require(value in (default, stored), f"tilegate does not support the op with {name}={value!r}")

    def in_words(self) -> Iterator[str]:
        yield from (f"the input `{name}`" for name in self.inputs.values())
        yield from (f"the output `{name}`" for name in self.outputs.values())
        yield from (f"`{name}` other than {default}" for name, default in self.attributes.items())
        yield from self.forms
