"""How far each output may be from its witness: by its own type, or by the coarsest arithmetic on the way to it."""

from functools import cache

from tilegate.ir import Function, Module, Op
from tilegate.ir.dtypes import DTYPES, is_float, is_integer
from tilegate.ops import Trait, has

SHARES = {"float64": 1e-10, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
NARROW_FLOAT = 0.25  # one step of a float of 8 bits or fewer
# Rounding to an integer turns the last bit of a float into a whole step, and later layers spread that.
QUANTISED = 0.1


def share_of(dtype: str) -> float:
    return SHARES.get(dtype, NARROW_FLOAT) if is_float(dtype) else 0.0


def is_quantised_type(dtype: str) -> bool:
    return is_integer(dtype) and DTYPES[dtype].bits <= 16


def tolerances(module: Module, quantised: float = QUANTISED) -> dict[str, float]:
    """`t` for each value of the entry function."""

    @cache
    def inside(name: str) -> float:
        function = module.functions[name]
        return max((own(op, function) for op in function.ops), default=0.0)

    def own(op: Op, function: Function) -> float:
        if op.callee is not None:
            return inside(op.callee)
        if op.kind == "host":
            return max(SHARES["float32"], *(share_of(value.type.dtype) for value in op.results))
        if not has(op, Trait.COMPUTE) or has(op, Trait.GENERATOR) or op.kind in ("select", "identity", "bitcast"):
            return 0.0
        dtype = op.result.type.dtype
        from_float = op.kind == "cast" and is_float(function.types[op.operands[0]].dtype)
        return quantised if from_float and is_quantised_type(dtype) else share_of(dtype)

    main = module.main
    upstream = dict.fromkeys((param.name for param in main.body.params), 0.0)
    for op in main.body.ops:
        ops = [op, *(inner for region in op.regions for inner in region.walk())]
        share = max([*(upstream[name] for name in op.reads), *(own(each, main) for each in ops)])
        upstream.update((value.name, share) for value in op.results)
    return {name: max(share, share_of(main.types[name].dtype)) for name, share in upstream.items()}
