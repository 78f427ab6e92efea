"""Finds attention in a graph: a matmul, a softmax along the last axis of its result, and a matmul of that."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilegate.ir import Op, Region, Type
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Fill, Matmul, Reduce, host_reason

MAX_OPS = 40  # between the two matmuls


@dataclass(frozen=True)
class Attention:
    scores: Op  # the first matmul
    between: tuple[Op, ...]  # all that is made of its result, in order
    mix: Op  # the second

    @property
    def ops(self) -> tuple[Op, ...]:
        return self.scores, *self.between, self.mix


@dataclass(frozen=True)
class Softmax:
    """A softmax whose division can wait until after the second matmul, so that one sweep over the keys is enough."""

    logits: str
    peak: Op
    exponential: Op
    total: Op
    quotient: Op
    zeroes_nan: bool  # a row that is all masked gives 0, as in PyTorch


def attentions_in(region: Region, types: Mapping[str, Type]) -> list[Attention]:
    """List those of which nothing else reads the scores or the weights."""
    definitions = {value.name: op for op in region.ops for value in op.results}
    readers: dict[str, set[Op | None]] = {name: {None} for name in region.yields}
    for op in region.ops:
        for name in op.reads:
            readers.setdefault(name, set()).add(op)
    found: list[Attention] = []
    for mix in (op for op in region.ops if op.kind == "matmul"):
        attention = _ending_in(mix, definitions, types)
        if (
            attention is None
            or any(map(host_reason, attention.ops))
            or any(each.mix is attention.scores for each in found)
        ):
            continue
        inner = {op.result.name for op in attention.ops[:-1]}
        is_private = all(readers[name] <= set(attention.ops) for name in inner)
        if is_private and inner.isdisjoint(mix.operands[1:]):
            found.append(attention)
    return found


def _ending_in(mix: Op, definitions: Mapping[str, Op], types: Mapping[str, Type]) -> Attention | None:
    shape = types[mix.operands[0]].shape
    batch, contract = Matmul(mix).batch, Matmul(mix).contract
    if contract != 1 or shape[-1] == 1 or shape[:batch] != mix.result.type.shape[:batch]:
        return None
    order: list[Op] = []  # the ops that are made of a matmul's result, each after its operands
    is_from_scores: dict[str, bool] = {}

    def visit(name: str, depth: int) -> bool:
        op = definitions.get(name)
        if name not in is_from_scores and op is not None and depth < MAX_OPS:
            is_along_keys = op.kind == "reduce" and Reduce(op).axes == (len(shape) - 1,)
            if op.kind == "matmul":
                is_from_scores[name] = op.result.type.shape == shape and Matmul(op).contract == 1
            elif has(op, Trait.ELEMENTWISE) or (is_along_keys and types[op.operands[0]].shape == shape):
                is_from_scores[name] = any([visit(operand, depth + 1) for operand in op.operands])  # noqa: C419
            if is_from_scores.get(name):
                order.append(op)
        return is_from_scores.get(name, False)

    visit(mix.operands[0], 0)
    kinds = [op.kind for op in order]
    has_a_peak = any(op.kind == "reduce" and Reduce(op).combine == "max" for op in order)
    if kinds.count("matmul") != 1 or not has_a_peak or {"exp", "lookup"}.isdisjoint(kinds) or len(order) > MAX_OPS:
        return None
    return Attention(order[0], tuple(order[1:]), mix)


def plain_softmax(attention: Attention, definitions: Mapping[str, Op]) -> Softmax | None:
    """Match `exp(x − max x) ÷ Σ exp(x − max x)` as the second matmul's operand, with no other reduction."""
    weights = definitions[attention.mix.operands[0]]
    quotient = _unless_nan(weights, definitions) or weights
    if quotient.kind != "div" or sum(op.kind == "reduce" for op in attention.between) != 2:
        return None
    exponential, total = (definitions.get(name, quotient) for name in quotient.operands)
    if exponential.kind != "exp" or not _reduces(total, exponential.result.name, "add"):
        return None
    shifted = definitions[exponential.operands[0]]
    if shifted.kind != "sub" or not _reduces(
        peak := definitions.get(shifted.operands[1], shifted), shifted.operands[0], "max"
    ):
        return None
    return Softmax(shifted.operands[0], peak, exponential, total, quotient, zeroes_nan=quotient is not weights)


def _reduces(op: Op, operand: str, combine: str) -> bool:
    return op.kind == "reduce" and op.operands == (operand,) and Reduce(op).combine == combine


def _unless_nan(op: Op, definitions: Mapping[str, Op]) -> Op | None:
    """Find the `x` of `select(not(x == x), 0, x)`."""
    if op.kind != "select" or not definitions.keys() >= set(op.operands):
        return None
    is_nan, zero, kept = map(definitions.__getitem__, op.operands)
    is_a_number = definitions.get(is_nan.operands[0]) if is_nan.kind == "not" else None
    tests_it = is_a_number is not None and is_a_number.kind == "eq" and set(is_a_number.operands) == {op.operands[2]}
    return kept if tests_it and zero.kind == "fill" and Fill(zero).value == 0 else None
