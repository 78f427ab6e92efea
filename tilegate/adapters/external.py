"""What all passes of other people's have in common: nothing that they give is taken on trust."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tilegate.checks.pass_faults import PASS_GARBAGE, PassFault
from tilegate.errors import Rejected
from tilegate.ir import Constant, Expr, Function, Module, Op, Region, Type, Value
from tilegate.passes.graph.normalize import infer_types
from tilegate.pipeline import Context, Pass


class OnnxPass(Pass):
    """Rewrites an ONNX file, before `import`."""

    def rewrite(self, source: Path, destination: Path) -> str | None:
        """Write the new model to `destination`, and return what the pass logged, if anything. Raises `PassFault`."""
        raise NotImplementedError

    def run(self, module: Module, context: Context) -> Module:
        raise Rejected(f"The pass {self.name} works on ONNX, so it must come before import.")


def adopted(given: object, before: Module) -> Module:
    """Check that a pass gave a module, and fill in the types and the facts that it left out. Raises `PassFault`."""
    if not isinstance(given, Module):
        raise PassFault(PASS_GARBAGE, f"The pass returned {type(given).__name__}, not a module.")
    if given is before:
        return given
    for name, function in given.functions.items():
        if not isinstance(function, Function) or function.name != name or not _is_region(function.body):
            advice = "ops, operands, results and lists in attributes are tuples, and numbers are Python's own"
            raise PassFault(PASS_GARBAGE, f"The pass left @{name} with parts that are not the IR's: {advice}.")
    properties = tuple(dict.fromkeys([*before.properties, *given.properties]))
    facts = {"outputs": given.outputs or before.output_names, "target": given.target or before.target}
    return infer_types(replace(given, properties=properties, **facts))  # type: ignore[arg-type]


def _is_region(region: object) -> bool:
    if not isinstance(region, Region) or not _all(region.ops, Op):
        return False
    return _are_values(region.params) and _all(region.yields, str) and all(map(_is_op, region.ops))


def _is_op(op: Op) -> bool:
    parts = isinstance(op.kind, str) and _all(op.operands, str) and _are_values(op.results)
    attrs = isinstance(op.attrs, Mapping) and all(map(_is_attribute, op.attrs.values()))
    return (
        parts and attrs and _all(op.origin, str, int) and _all(op.regions, Region) and all(map(_is_region, op.regions))
    )


def _are_values(values: tuple[Value, ...]) -> bool:
    typed = _all(values, Value) and all(isinstance(v.name, str) and isinstance(v.type, Type) for v in values)
    return typed and all(_all(value.type.shape, int, Expr) for value in values)


def _is_attribute(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_attribute, value))
    return isinstance(value, int | float | str | Expr | Constant)


def _all(items: object, *kinds: type) -> bool:
    return isinstance(items, tuple) and all(isinstance(item, kinds) for item in items)
