"""Puts a model's nodes in order, and refuses a graph that has no order."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import TypeAlias

import onnx

from tilegate.errors import Rejected

Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto
_SHOWN = 6


class TopologyError(Rejected):
    """A graph whose nodes have no sound order. `rule` is what the IR's own rules call this fault."""

    def __init__(self, rule: str, message: str, nodes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.rule, self.nodes = rule, list(nodes)


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    return ((attribute.name, attribute.g) for attribute in node.attribute if attribute.HasField("g"))


def nodes_in(body: Body) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield node
        for _, graph in subgraphs(node):
            yield from nodes_in(graph)


def outer_reads(graph: onnx.GraphProto) -> list[str]:
    """List the names that a subgraph reads from the graphs around it."""
    given, results = _boundary(graph)
    defined = given | {name for node in graph.node for name in node.output}
    reads = [*(name for node in graph.node for name in _reads(node)), *results]
    return [name for name in dict.fromkeys(reads) if name not in defined]


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *(name for _, graph in subgraphs(node) for name in outer_reads(graph))]


def live_nodes(body: Body) -> Iterator[onnx.NodeProto]:
    """Yield the nodes that a body's outputs need, each after those that it reads, whatever order they stand in."""
    nodes = list(body.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    stack = [(makers[name], False) for name in reversed(_boundary(body)[1]) if name in makers]
    seen: set[int] = set()
    while stack:
        index, ready = stack.pop()
        if ready:
            yield nodes[index]
        elif index not in seen:
            seen.add(index)
            stack.append((index, True))
            stack += [(makers[name], False) for name in reversed(_reads(nodes[index])) if name in makers]


def with_attributes(node: onnx.NodeProto, outer: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """Put the attributes of a node's function in place of its references to them."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    resolved = onnx.NodeProto()
    resolved.CopyFrom(node)
    del resolved.attribute[:]
    for each in node.attribute:
        if not each.ref_attr_name or each.ref_attr_name in outer:
            resolved.attribute.append(outer[each.ref_attr_name] if each.ref_attr_name else each)
            resolved.attribute[-1].name = each.name
    return resolved


def misplaced_nodes(model: onnx.ModelProto) -> list[tuple[str, str]]:
    """List each node that stands before one whose result it reads, paired with that one. Call it before `arrange`."""
    return [pair for body, prefix in _bodies(model) for pair in _misplaced(body, prefix)]


def _misplaced(body: Body, prefix: str) -> Iterator[tuple[str, str]]:
    names = [_name_of(node, index, prefix) for index, node in enumerate(body.node)]
    makers = {name: index for index, node in enumerate(body.node) for name in node.output}
    for index, node in enumerate(body.node):
        needs = {makers[name] for name in _reads(node) if name in makers}
        yield from ((names[index], names[need]) for need in sorted(needs) if need > index)
        for attribute, graph in subgraphs(node):
            yield from _misplaced(graph, f"{names[index]}/{attribute}/")


def _bodies(model: onnx.ModelProto) -> list[tuple[Body, str]]:
    """List the main graph and the functions, each with the prefix of its unnamed nodes."""
    return [(model.graph, ""), *((function, f"{function.name}/") for function in model.functions)]


def _name_of(node: onnx.NodeProto, index: int, prefix: str) -> str:
    return f"{prefix}{node.op_type}#{index}" if not node.name or isinstance(node.name, bytes) else node.name


def arrange(model: onnx.ModelProto) -> None:
    """Name every node and sort every graph, in place."""
    for body, prefix in _bodies(model):
        if undefined := _arrange(body, prefix):
            name, reader = next(iter(undefined.items()))
            others = f" Nor does anything define {_some(map(repr, list(undefined)[1:]), ', ')}." * (len(undefined) > 1)
            readers = [node.name for node in nodes_in(body) if name in node.input]
            raise TopologyError("value-defined", f"Nothing defines {name!r}, which {reader}.{others}", readers)


def _arrange(body: Body, prefix: str) -> dict[str, str]:
    """Name and sort one body. Return the names that it reads and does not define, each with who wants it."""
    nodes = list(body.node)
    for index, node in enumerate(nodes):
        node.name = _name_of(node, index, prefix)
    given, results = _boundary(body)
    makers = _makers(nodes, given)
    free: dict[str, str] = {}
    needs: list[set[int]] = []
    for node in nodes:
        reads = dict.fromkeys(filter(None, node.input), f"the node {node.name!r} reads")
        for attribute, graph in subgraphs(node):
            reads |= _arrange(graph, f"{node.name}/{attribute}/")
        needs.append({makers[name] for name in reads if name in makers})
        free |= {name: why for name, why in reads.items() if name not in makers and name not in given}
    free |= {name: f"is an output of {body.name!r}" for name in results if name not in makers and name not in given}
    if any(need >= index for index, each in enumerate(needs) for need in each):
        ordered = [nodes[index].SerializeToString() for index in _order(nodes, needs)]
        del body.node[:]
        body.node.extend(map(onnx.NodeProto.FromString, ordered))
    return free


def _boundary(body: Body) -> tuple[set[str], list[str]]:
    if isinstance(body, onnx.FunctionProto):
        return set(body.input), list(body.output)
    given = (*body.input, *body.initializer, *(sparse.values for sparse in body.sparse_initializer))
    return {each.name for each in given}, [output.name for output in body.output]


def _makers(nodes: list[onnx.NodeProto], given: Set[str]) -> dict[str, int]:
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in given:
                first = f"the node {nodes[makers[name]].name!r}" if name in makers else "an input or a weight"
                message = f"The value {name!r} is defined twice: by {first}, and by the node {node.name!r}."
                raise TopologyError("single-assignment", message, [node.name])
            makers[name] = index
    return makers


def _order(nodes: list[onnx.NodeProto], needs: list[set[int]]) -> list[int]:
    """Find the sound order that is nearest to the given one."""
    readers: list[list[int]] = [[] for _ in nodes]
    for index, each in enumerate(needs):
        for need in each:
            readers[need].append(index)
    ready, order = [index for index, each in enumerate(needs) if not each], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in readers[done]:
            needs[reader].remove(done)
            if not needs[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        cycle = [nodes[index].name for index in _cycle(needs)]
        raise TopologyError("no-cycle", f"The graph has a cycle: {_some(cycle, ' -> ')}.", cycle[1:])
    return order


def _cycle(waiting: list[set[int]]) -> list[int]:
    """Find a cycle. Whatever still waits, waits for another that does, so following them comes round."""
    path: dict[int, int] = {}
    index = next(index for index, each in enumerate(waiting) if each)
    while index not in path:
        path[index] = len(path)
        index = min(waiting[index])
    return [index, *reversed(list(path)[path[index] :])]


def _some(words: Iterable[str], separator: str) -> str:
    listed = list(words)
    return separator.join(listed if len(listed) <= _SHOWN else [*listed[:_SHOWN], f"{len(listed) - _SHOWN} more"])
