"""The `split-cores` pass."""

from dataclasses import replace

from tilegate.ir import Function, Module, Op, Region
from tilegate.ir.rewrite import map_kernels, with_attrs, with_ops
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Loop
from tilegate.pipeline import Context, Pass


class SplitCores(Pass):
    """Shares each kernel's outermost parallel loops among the cores."""

    name = "split-cores"
    level = 1
    requires = ("shaped",)
    provides = "split"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        cores = context.target.cores
        return map_kernels(module, lambda kernel: _split(kernel, cores)) if cores > 1 else module


def _split(kernel: Function, cores: int) -> Function:
    storing = [op for op in kernel.body.ops if any(has(inner, Trait.STORES) for inner in Region((), (op,)).walk())]
    # Every core runs what is outside those loops, so a store there would be a race.
    if not storing or not all(map(_is_parallel, storing)):
        return kernel
    ops = [with_attrs(op, spread=True) if op in storing else op for op in kernel.body.ops]
    return replace(kernel, body=with_ops(kernel.body, ops), attrs={**kernel.attrs, "cores": cores})


def _is_parallel(op: Op) -> bool:
    return op.kind == "for" and Loop(op).parallel
