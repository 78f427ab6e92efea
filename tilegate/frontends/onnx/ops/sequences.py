"""Sequences and optionals. Inside a graph they are Python's lists and None, and cost nothing at run time."""

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.host import unpack
from tilegate.frontends.onnx.node import Item, Node, Subgraph, integer
from tilegate.frontends.onnx.ops.creation import checked_shape
from tilegate.frontends.onnx.ops.shapes import pieces, require_few_pieces
from tilegate.frontends.onnx.registry import op
from tilegate.ir.sizes import ceil_div
from tilegate.ops.primitive import IllTyped, require


def _elements(sequence: Item) -> list[Tensor]:
    elements = unpack(sequence)
    if not isinstance(elements, list):
        raise IllTyped("it needs a sequence")
    return elements


def _index(position: Tensor, length: int, past_end: bool = False) -> int:
    index = integer(position)
    require(-length <= index < length + past_end, f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


@op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@op("SequenceConstruct", any_value=True)
def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@op("SequenceLength", any_value=True)
def sequence_length(sequence: Item, *, node: Node) -> Tensor:
    return node.builder.sizes(len(_elements(sequence)))


@op("SequenceAt", any_value=True)
def sequence_at(sequence: Item, position: Tensor) -> Tensor:
    elements = _elements(sequence)
    return elements[_index(position, len(elements))]


@op("SequenceInsert", any_value=True)
def sequence_insert(sequence: Item, tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    elements = _elements(sequence)
    index = len(elements) if position is None else _index(position, len(elements), past_end=True)
    return [*elements[:index], tensor, *elements[index:]]


@op("SequenceErase", any_value=True)
def sequence_erase(sequence: Item, position: Tensor | None = None) -> list[Tensor]:
    elements = _elements(sequence)
    require(bool(elements), "its sequence is empty")
    index = len(elements) - 1 if position is None else _index(position, len(elements))
    return [*elements[:index], *elements[index + 1 :]]


@op("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is not None and split.rank:
        return pieces(x, axis, checked_shape(x, split))
    assumptions, total = x.builder.assumptions, x.shape[x.axis(axis)]
    [each] = [1] if split is None else checked_shape(x, split)
    require(assumptions.at_most(1, each), "its pieces would be empty")
    number = assumptions.static(ceil_div(total, each))
    require_few_pieces(number)
    parts = pieces(x, axis, [each] * (number - 1) + [total - each * (number - 1)]) if number else []
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@op("ConcatFromSequence", any_value=True)
def concat_from_sequence(sequence: Item, *, axis: int, new_axis: int = 0, node: Node) -> Tensor:
    elements = _elements(sequence)
    require(bool(elements), "its sequence is empty")
    return node.builder.concat([each.unsqueeze(axis) for each in elements] if new_axis else elements, axis)


@op("SequenceMap", any_value=True)
def sequence_map(sequence: Item, *others: Item, body: Subgraph) -> tuple[list[Tensor], ...]:
    elements = _elements(sequence)
    columns = [each if isinstance(each, list) else [each] * len(elements) for each in map(unpack, others)]
    require(all(len(column) == len(elements) for column in columns), "its sequences differ in length")
    rows = [body(*row) for row in zip(elements, *columns, strict=True)]
    return tuple([row[index] for row in rows] for index in range(len(body.proto.output)))


@op("Optional", any_value=True)
def optional(value: Item = None, *, type: object = None) -> Item:
    return value


@op("OptionalHasElement", any_value=True)
def optional_has_element(value: Item = None, *, node: Node) -> Tensor:
    return node.builder.constant(unpack(value) is not None)


@op("OptionalGetElement", any_value=True)
def optional_get_element(value: Item) -> Item:
    element = unpack(value)
    require(element is not None, "its optional is empty")
    return element
