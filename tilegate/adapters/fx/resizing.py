"""Makes a second input set for a graph with dynamic dimensions, in which each has another size."""

from collections.abc import Iterator
from typing import Any

import torch

from tilegate.adapters.fx.programs import Program
from tilegate.adapters.fx.tracing import Tensors


def at_other_sizes(program: Program, inputs: Tensors) -> Iterator[Tensors]:
    """Yield input sets within the dimensions' ranges, the larger first. They repeat the example's values."""
    traced = {node.name: node.meta.get("val") for node in program.placeholders}
    shapes = {name: traced[name].shape for name in inputs if isinstance(traced.get(name), torch.Tensor)}
    dynamic = [size.node for shape in shapes.values() for size in shape if isinstance(size, torch.SymInt)]
    symbols = sorted({each for size in dynamic for each in size.expr.free_symbols}, key=str)
    for direction in (1, -1) if symbols else ():
        environment = dynamic[0].shape_env
        sizes = {each: _moved(environment, each, direction * (k + 1)) for k, each in enumerate(symbols)}
        yield inputs | {name: _resized(inputs[name], shape, sizes) for name, shape in shapes.items()}


def _moved(environment: Any, symbol: Any, step: int) -> int:
    usual, allowed = int(environment.backed_var_to_val[symbol]), environment.var_to_range[symbol]
    return next(size for size in (usual + step, usual - step, usual) if size in allowed or size == usual)


def _resized(tensor: torch.Tensor, shape: Any, sizes: dict[Any, int]) -> torch.Tensor:
    for axis, size in enumerate(shape):
        if isinstance(size, torch.SymInt):
            tensor = tensor.index_select(axis, torch.arange(int(size.node.expr.subs(sizes))) % tensor.shape[axis])
    return tensor
