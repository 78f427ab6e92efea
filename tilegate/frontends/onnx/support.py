"""Whether tilegate knows a model's ops, and whether each node uses its op as the spec says."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import defs

import tilegate.frontends.onnx.ops  # noqa: F401  (it fills OPS)
from tilegate.errors import Rejected
from tilegate.frontends.onnx.registry import OLDEST_OPSET, OPS, has_body, schema_of, standard
from tilegate.frontends.onnx.structure import nodes_in
from tilegate.ops.primitive import require

Opsets = Mapping[str, int]
_KNOWN_IN_EVERY_OPSET = {"Reshape"}  # ONNX Runtime runs no other op in a form from before `OLDEST_OPSET`
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {standard(each.domain): each.version for each in imports}


def all_nodes(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, Opsets]]:
    """Yield the graph's nodes at any depth, and those of the functions that they call."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    opsets = opsets_of(model.opset_import)
    waiting: list[tuple[onnx.GraphProto | onnx.FunctionProto, Opsets]] = [(model.graph, opsets)]
    while waiting:
        body, own = waiting.pop()
        for node in nodes_in(body):
            yield node, own
            if function := functions.pop((node.domain, node.op_type, node.overload), None):
                waiting.append((function, opsets | opsets_of(function.opset_import)))


def has_loops(model: onnx.ModelProto) -> bool:
    """Tell whether a model has a `Loop`, the one op that need not end."""
    return any(node.op_type == "Loop" for node, _ in all_nodes(model))


def require_known_opset(model: onnx.ModelProto) -> None:
    opsets = opsets_of(model.opset_import)
    if not opsets:
        raise Rejected("The model names no opset, so its ops have no meaning. It may be truncated.")
    if opsets.get("", 0) > (newest := defs.onnx_opset_version()):
        raise Rejected(f"The model uses opset {opsets['']}, and the newest that tilegate knows is {newest}.")


def require_known_ops(model: onnx.ModelProto) -> None:
    local = {(each.domain, each.name, each.overload) for each in model.functions}
    unknown: dict[str, list[str]] = {}
    for node, own in all_nodes(model):
        if (node.domain, node.op_type, node.overload) not in local and (lack := lack_of(node, own)) is not None:
            name = f"{node.domain}.{node.op_type}" if standard(node.domain) else node.op_type
            unknown.setdefault(f"{name}{lack}", []).append(node.name)
    if unknown:
        listing = (
            f"{name} (node {nodes[0]!r}{f' and {len(nodes) - 1} more' * (len(nodes) > 1)})"
            for name, nodes in unknown.items()
        )
        raise Rejected(
            f"The graph uses {'an unknown op' if len(unknown) == 1 else 'unknown ops'}: {', '.join(listing)}."
        )


def lack_of(node: onnx.NodeProto, opsets: Opsets) -> str | None:
    """Get what to say after the op's name if the importer lacks it, or None if it has it."""
    domain, name = standard(node.domain), node.op_type
    opset = opsets.get(domain, 1)
    schema = schema_of(domain, name, opset)
    if (domain, name) not in OPS and not has_body(schema):
        return f" in opset {opset}" if schema_of(domain, name, defs.onnx_opset_version()) and not schema else ""
    if not domain and opset < OLDEST_OPSET and name not in _KNOWN_IN_EVERY_OPSET:
        oldest = schema_of(domain, name, OLDEST_OPSET)
        if not schema or not oldest or schema.since_version != oldest.since_version:
            return f" as it was before opset {OLDEST_OPSET}"
    return None


def require_conforming(node: onnx.NodeProto, schema: defs.OpSchema) -> None:
    counted = f"it has {len(node.input)} inputs and {len(node.output)} outputs, which the op cannot have"
    require(schema.min_input <= len(node.input) <= schema.max_input, counted)
    require(0 < len(node.output) <= schema.max_output, counted)
    if "" in node.input:
        for name, formal in zip(node.input, schema.inputs, strict=False):
            require(bool(name) or formal.option == _OPTIONAL, f"its input {formal.name} is missing")
    declared, given = schema.attributes, {attribute.name: attribute.type for attribute in node.attribute}
    for name, kind in given.items():
        require(name in declared, f"the op has no attribute {name!r} in this opset")
        wanted: Any = declared[name].type
        require(int(wanted) == kind, f"its attribute {name!r} must be of type {wanted.name}")
    for name, attribute in declared.items():
        require(name in given or not attribute.required, f"its attribute {name!r} is missing")
