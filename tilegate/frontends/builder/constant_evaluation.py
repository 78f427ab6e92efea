"""Works out a tensor's value while importing, for an op that needs it as a shape, an axis or a pad."""

from collections.abc import Callable, Iterator
from typing import Any

from tilegate.errors import PastLimit
from tilegate.frontends.builder.assumptions import Assumptions, NotStatic
from tilegate.frontends.builder.folding import fold, is_shape_like, is_small, sizes_array
from tilegate.frontends.builder.ratios import fold_ratios
from tilegate.frontends.builder.tensor import Depends, Tensor
from tilegate.ir import Function, Module, Op, Region, Value, symbol
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import evaluate, names_in, product
from tilegate.ops import IllTyped
from tilegate.ops.layout import tensor_bytes
from tilegate.simulator import ExecutionError, Host, Interpreter
from tilegate.simulator.limits import TOO_MANY_TRIPS

MAX_EVALUATED_BYTES = 2**31


class TooCostly(PastLimit):
    """A value that the import needs is past a limit."""


class ConstantEvaluator:
    def __init__(self, assumptions: Assumptions, host: Host) -> None:
        self.assumptions, self.host = assumptions, host
        self.values: dict[Tensor, Any] = {}
        self.interpreter = Interpreter(Module({"main": Function("main", Region())}), host=host)

    def is_constant(self, tensor: Tensor) -> bool:
        """Tell whether a tensor depends on no input, neither on its values nor on its sizes."""
        return tensor.depends == Depends.NOTHING

    def value(self, tensor: Tensor) -> Any:
        """Compute a tensor on the lead input set. The program is specialised on all that this depends on."""
        for each in _ancestry(tensor, self.values.__contains__):
            self.values[each] = self._compute(each)
        return self.values[tensor]

    def sizes(self, tensor: Tensor) -> Array:
        """Compute a tensor with its sizes kept symbolic, specialising only on what is not shape arithmetic."""
        found: dict[Tensor, Array | None] = {}
        for each in _ancestry(tensor, lambda each: each.depends == Depends.NOTHING):
            found[each] = each.known if each.op is None else self._fold(each, each.op, found)
        return self._or_value(tensor, found)

    def _fold(self, tensor: Tensor, op: Op, found: dict[Tensor, Array | None]) -> Array | None:
        involved = (tensor, *tensor.reads)
        if not all(is_small(each.type) for each in involved):
            return None
        if all(is_shape_like(each.type) for each in involved):
            return fold(op, tensor.type, [self._or_value(read, found) for read in tensor.reads], self.assumptions)
        if any(not self.is_constant(read) and found[read] is None for read in tensor.reads):
            return None
        return fold_ratios(op, tensor.dtype, [self._or_value(read, found) for read in tensor.reads], self.assumptions)

    def _or_value(self, tensor: Tensor, found: dict[Tensor, Array | None]) -> Array:
        array: Array = self.value(tensor) if (known := found.get(tensor)) is None else known
        return array

    def _compute(self, tensor: Tensor) -> Any:
        if tensor.known is not None:
            if self.is_constant(tensor):
                return tensor.known
            sizes = [self.assumptions.static(size) for size in tensor.known.flat]
            return sizes_array(sizes, tensor.dtype).reshape(tensor.known.shape)
        if tensor.op is None:
            if tensor.name not in self.assumptions.lead.inputs:
                raise NotStatic("the value is carried by a loop")
            return self.assumptions.pin(str(tensor.name))
        for name in sorted(sizes_used(tensor.op)):
            self.assumptions.static(symbol(name))
        op = tensor.op
        self._require_room(tensor)
        reads = dict(zip(op.reads if op.regions else op.operands, tensor.reads, strict=True))
        function = Function("", Region(tuple(Value(name, read.type) for name, read in reads.items()), (op,)))
        values = {name: self.values[read] for name, read in reads.items()}
        try:
            results = self.interpreter.run_op(function, op, values, self.assumptions.lead.sizes)
        except ExecutionError as error:
            if error.rule == TOO_MANY_TRIPS:
                raise TooCostly(f"The loop at {error.origin[-1]} {error}.") from error
            raise IllTyped(str(error)) from error
        return results[[value.name for value in op.results].index(str(tensor.name))]

    def _require_room(self, tensor: Tensor) -> None:
        """Refuse a huge tensor that is made from smaller ones. A weight may be of any size, and so may its cast."""
        sizes = self.assumptions.lead.sizes
        if not all(names_in(each.shape) <= sizes.keys() for each in (tensor, *tensor.reads)):
            return
        if (needed := evaluate(tensor_bytes(tensor.type), sizes)) <= MAX_EVALUATED_BYTES:
            return
        elements, *operands = (evaluate(product(each.shape), sizes) for each in (tensor, *tensor.reads))
        if elements > sum(operands):
            raise TooCostly(
                f"To import {self.assumptions.node}, a tensor of {tensor.type} has to be computed. Its {needed:,} "
                f"bytes are past the limit of {MAX_EVALUATED_BYTES:,} for a value that the import needs."
            )


def _ancestry(tensor: Tensor, settled: Callable[[Tensor], bool]) -> Iterator[Tensor]:
    """Yield the tensor and those that it is made from, each after its own operands."""
    seen: set[Tensor] = set()
    stack = [(tensor, False)]
    while stack:
        each, ready = stack.pop()
        if ready:
            yield each
        elif each not in seen and not settled(each):
            seen.add(each)
            stack.append((each, True))
            stack += [(read, False) for read in each.reads]


def sizes_used(op: Op) -> frozenset[str]:
    """Find the dims and the counters of outer loops that an op's attributes name."""
    ops = list(Region((), (op,)).walk()) if op.regions else [op]
    used = frozenset().union(*(names_in(value) for each in ops for value in each.attrs.values()))
    return used - {each.attrs.get("var") for each in ops}
