"""Branches, loops and calls. They stay branches and loops wherever the types allow, and are specialised where not."""

from collections.abc import Sequence
from contextlib import suppress

from tilegate.frontends.builder import Depends, NotStatic, Tensor
from tilegate.frontends.onnx.ops.control import MAX_UNROLLED_TRIPS
from tilegate.frontends.tflite.registry import Node, op
from tilegate.ir import Size
from tilegate.ops.primitive import IllTyped


def _truth(condition: Tensor) -> bool:
    """Work out a condition now, which specialises the program on it."""
    return bool(condition.builder.constants.sizes(condition.reshape(())).item())


@op("IF", any_grid=True)
def if_(
    condition: Tensor, *operands: Tensor, node: Node, then_subgraph_index: int, else_subgraph_index: int
) -> list[Tensor]:
    if condition.depends == Depends.DATA:
        with suppress(NotStatic, IllTyped), node.builder.attempt():
            return node.builder.branch(
                condition.reshape(()),
                lambda: node.run(then_subgraph_index, operands),
                lambda: node.run(else_subgraph_index, operands),
            )
    return node.run(then_subgraph_index if _truth(condition) else else_subgraph_index, operands)


@op("WHILE", any_grid=True)
def while_(*initial: Tensor, node: Node, cond_subgraph_index: int, body_subgraph_index: int) -> Sequence[Tensor]:
    def goes_on(values: Sequence[Tensor]) -> Tensor:
        return node.run(cond_subgraph_index, values)[0].reshape(())

    # What the body only hands on is not carried, so that a weight stays a constant and a shape stays known.
    kept = node.unchanged_by(body_subgraph_index)
    changing = [index for index in range(len(initial)) if index not in kept]

    def with_kept(carried: Sequence[Tensor]) -> list[Tensor]:
        new = dict(zip(changing, carried, strict=True))
        return [new.get(index, value) for index, value in enumerate(initial)]

    def trip(_: Size, carried: list[Tensor]) -> list[Tensor]:
        results = node.run(body_subgraph_index, with_kept(carried[1:]))
        changed = [results[index] for index in changing]
        return [goes_on(with_kept(changed)), *changed]

    with suppress(NotStatic, IllTyped), node.builder.attempt():
        start = [goes_on(initial), *(initial[index] for index in changing)]
        return with_kept(node.builder.loop(start, trip, None, conditional=True)[1:])
    values: Sequence[Tensor] = initial
    for _ in range(MAX_UNROLLED_TRIPS + 1):
        if not _truth(goes_on(values)):
            return values
        values = node.run(body_subgraph_index, values)
    raise IllTyped(f"it has to be unrolled, which passes the limit of {MAX_UNROLLED_TRIPS:,} trips")


@op("CALL_ONCE")
def call_once(*, node: Node, init_subgraph_index: int) -> list[Tensor]:
    return node.run(init_subgraph_index, [])


@op("STABLEHLO_COMPOSITE", any_grid=True)
def composite(*operands: Tensor, node: Node, decomposition_subgraph_index: int) -> list[Tensor]:
    return node.run(decomposition_subgraph_index, operands)
