"""Writes an ONNX graph in the manner of the IR's text form, so that the same pages can show and compare it."""

import hashlib
import json
from collections.abc import Iterator

import onnx

from tilegate.frontends.onnx.files import is_external
from tilegate.frontends.onnx.structure import subgraphs

FUNCTION = "main"


def to_text(graph: onnx.GraphProto) -> str:
    lines = [f"func @{FUNCTION}({', '.join(map(onnx.helper.printable_value_info, graph.input))}) {{"]
    lines += (f"  %{tensor.name} = {_tensor(tensor)}" for tensor in graph.initializer)
    for index, node in enumerate(graph.node):
        lines += _node(node, "  ", f"  #{index} from {json.dumps(node.name, ensure_ascii=False)}")
    lines += [f"  return {', '.join(map(onnx.helper.printable_value_info, graph.output))}", "}"]
    return "".join(line.replace("\n", "\\n") + "\n" for line in lines)


def _node(node: onnx.NodeProto, indent: str, comment: str) -> Iterator[str]:
    attrs = ", ".join(f"{each.name}={_attribute(each)}" for each in node.attribute if not each.HasField("g"))
    results, operands = (", ".join(f"%{name}" for name in names) for names in (node.output, node.input))
    yield f"{indent}{results} = {node.op_type}({operands}){f' [{attrs}]' if attrs else ''}{comment}"
    for name, graph in subgraphs(node):
        yield f"{indent}  {name}:"
        for inner in graph.node:
            yield from _node(inner, indent + "    ", "")


def _attribute(attribute: onnx.AttributeProto) -> str:
    if attribute.HasField("t"):
        return _tensor(attribute.t)
    try:
        return repr(onnx.helper.get_attribute_value(attribute))[:200]
    except ValueError:
        return "?"


def _tensor(tensor: onnx.TensorProto) -> str:
    """Write a small tensor by its values, and a large one by a digest, so that a diff shows a changed weight."""
    try:
        array = None if is_external(tensor) or tensor.doc_string else onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        array = None
    if array is not None and array.size <= 16:
        return f"{array.dtype}{list(tensor.dims)}({', '.join(map(str, array.flat))})"
    return f"weight{list(tensor.dims)}({hashlib.sha256(tensor.SerializeToString()).hexdigest()[:8]})"
