"""Writes a graph in the manner of the IR's text form, so that the same pages can show and compare it."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import torch

from tilegate.adapters.fx.programs import target_name
from tilegate.adapters.fx.tensors import dtype_name, pack
from tilegate.adapters.recordings.wire import Unsupported

FUNCTION = "forward"

_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+), in \S+(?:\n +(?!File ")(?P<code>.+))?')
_TORCH = str(Path(torch.__file__).parent)


def source_line(node: torch.fx.Node) -> str | None:
    """Return the innermost line of the user's own code that made a node, if its tracer kept that."""
    frames = list(_FRAME.finditer(node.meta.get("stack_trace") or ""))
    own = [frame for frame in frames if not frame["file"].startswith((_TORCH, "<"))]
    if not (frame := next(reversed(own or frames), None)):
        return None
    return f"{frame['file']}:{frame['line']}" + (f": {frame['code'].strip()}" if frame["code"] else "")


def to_text(module: torch.fx.GraphModule, constants: dict[str, Any]) -> str:
    """Write a graph. `constants` has the value of each node that is a weight."""
    lines = []
    for index, node in enumerate(module.graph.nodes):
        if node.op == "output":
            lines.append(f"  return {_argument(node.args[0])}")
        else:
            source = f" from {json.dumps(line, ensure_ascii=False)}" if (line := source_line(node)) else ""
            lines.append(f"  %{node.name} = {_definition(module, node, constants)}  #{index}{source}")
    return "".join(line.replace("\n", " ") + "\n" for line in [f"func @{FUNCTION}() {{", *lines, "}"])


def _definition(module: torch.fx.GraphModule, node: torch.fx.Node, constants: dict[str, Any]) -> str:
    if node.name in constants:
        return _argument(constants[node.name])
    arguments = [*map(_argument, node.args), *(f"{key}={_argument(value)}" for key, value in node.kwargs.items())]
    call = f"{target_name(node)}({', '.join(arguments)})"
    layer = dict(module.named_modules(remove_duplicate=False)).get(node.target) if node.op == "call_module" else None
    if layer is None:
        return call
    weights = (f"{name}={_argument(value)}" for name, value in layer.state_dict().items())
    return f"{call} [{', '.join(filter(None, [node.target, layer.extra_repr(), *weights]))}]"


def _argument(value: Any) -> str:
    if isinstance(value, torch.fx.Node):
        return f"%{value.name}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_argument, value))})"
    if isinstance(value, torch.Tensor):
        return _tensor(value)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))[:200]


def _tensor(tensor: torch.Tensor) -> str:
    """Write a small tensor by its values, and a large one by a digest, so that a diff shows a changed weight."""
    try:
        data = pack(tensor).data
    except Unsupported:
        return "weight(?)"
    is_small = tensor.numel() <= 4
    shown = ", ".join(map(str, tensor.flatten().tolist())) if is_small else hashlib.sha256(data).hexdigest()[:8]
    return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}({shown})"
