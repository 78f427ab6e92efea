"""The types that an op's results must have."""

from collections.abc import Mapping

from tilegate.ir import UNTYPED, Function, Module, Op, Region, Type
from tilegate.ir.dtypes import DTYPES, FUNCTION
from tilegate.ir.sizes import product
from tilegate.ops.attributes import Call, GraphLoop, Loop
from tilegate.ops.primitive import PRIMITIVES, IllTyped, require


def plain(type_: Type) -> Type:
    """Strip a type of where it lives."""
    return Type(type_.dtype, type_.shape)


def aliases(function: Function) -> dict[str, str]:
    """Find the function behind each name that a chain of `let`s binds to one."""
    found: dict[str, str] = {}
    for op in function.ops:
        if op.kind == "let" and op.results:
            callee = found.get(op.operands[0]) if op.operands else op.callee
            if callee is not None:
                found[op.result.name] = callee
    return found


def call_parts(op: Op, known: Mapping[str, str]) -> tuple[str | None, tuple[str, ...]]:
    """Find a call's callee, if it can be told, and its arguments."""
    if op.callee is not None or not op.operands:
        return op.callee, op.operands
    return known.get(op.operands[0]), op.operands[1:]


def result_types(op: Op, types: Mapping[str, Type], module: Module, known: Mapping[str, str]) -> list[Type]:
    """Apply an op's type rule, or raise `IllTyped`. Its arity and attributes must be right already."""
    operands = [types[name] for name in op.operands]
    if infer := PRIMITIVES[op.kind].infer:
        for operand in operands:
            require(operand.dtype in DTYPES, f"it cannot work on a value of type {operand.dtype}")
        return [infer(op, *operands)]
    match op.kind:
        case "let":
            require(bool(operands) != (op.callee is not None), "it needs either one operand or a `callee`")
            return [plain(operands[0]) if operands else Type(FUNCTION)]
        case "call":
            return _call(op, types, module, known)
        case "if":
            _require_condition(operands[0])
            taken, other = (_yields(region, types) for region in op.regions)
            require(not any(region.params for region in op.regions), "its regions take no parameters")
            require(taken == other, f"its branches give {taken} and {other}")
            return taken
        case "loop" | "for":
            return _loop(op, list(map(plain, operands)), types)
    return _declared(op)


def _declared(op: Op) -> list[Type]:
    require(all(value.type != UNTYPED for value in op.results), "its results' types must be written out")
    return [plain(value.type) for value in op.results]


def _yields(region: Region, types: Mapping[str, Type]) -> list[Type]:
    if missing := [name for name in region.yields if name not in types]:
        raise IllTyped(f"nothing defines %{missing[0]}")
    return [plain(types[name]) for name in region.yields]


def _require_condition(condition: Type) -> None:
    require(condition.dtype == "bool" and product(condition.shape) == 1, f"its condition is {condition}, not one bool")


def _call(op: Op, types: Mapping[str, Type], module: Module, known: Mapping[str, str]) -> list[Type]:
    if op.callee is None:
        require(bool(op.operands) and types[op.operands[0]].dtype == FUNCTION, "it calls what is not a function")
    name, arguments = call_parts(op, known)
    require(Call(op).in_place in (None, *range(len(op.operands))), "`in_place` is the position of none of its operands")
    if name is None or name not in module.functions:
        return _declared(op)
    callee = module.functions[name]
    given, wanted = [plain(types[name]) for name in arguments], [plain(value.type) for value in callee.body.params]
    require(given == wanted, f"@{callee.name} takes {wanted}, and is given {given}")
    return _yields(callee.body, callee.types)


def _loop(op: Op, carried: list[Type], types: Mapping[str, Type]) -> list[Type]:
    body = op.regions[0]
    params, yields = [plain(value.type) for value in body.params], _yields(body, types)
    same = carried == params == yields[: len(carried)]
    require(same, f"it starts with {carried}, and its body takes {params} and yields {yields}")
    stacked = yields[len(carried) :]
    if op.kind == "for":
        nest = Loop(op)
        require(len(nest.vars) == len(nest.trips), "`vars` and `trips` differ in length")
        require(not stacked, "it yields more than it carries")
        require(not (carried and nest.parallel), "a parallel loop cannot carry values")
        return carried
    loop = GraphLoop(op)
    if loop.conditional:
        require(bool(carried) and not stacked, "a conditional loop carries its condition, and stacks nothing")
        _require_condition(carried[0])
        return carried
    if (trips := loop.trips) is None:
        raise IllTyped("it has neither `trips` nor a condition")
    return carried + [Type(each.dtype, (trips, *each.shape)) for each in stacked]
