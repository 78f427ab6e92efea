"""Collects ops into regions, and regions into a module."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilegate.frontends.builder.assumptions import Assumptions, Example, NotStatic
from tilegate.frontends.builder.constant_evaluation import ConstantEvaluator, sizes_used
from tilegate.frontends.builder.folding import fold, is_symbolic, sizes_array
from tilegate.frontends.builder.functions import outline_functions
from tilegate.frontends.builder.tensor import Depends, Operand, Tensor
from tilegate.ir import Attrs, Constant, Dim, Expr, Function, Module, Op, Region, Size, Type, Value, symbol
from tilegate.ir.dtypes import DTYPES, Array, dtype_name, is_float
from tilegate.ir.rewrite import Names
from tilegate.ir.sizes import names_in
from tilegate.ops import PRIMITIVES
from tilegate.ops.elementwise import cast
from tilegate.ops.primitive import require
from tilegate.ops.typing import result_types
from tilegate.simulator import Host

MAX_CONCAT = 32  # longer ones become a tree, so that no kernel grows with the graph


@dataclass
class _Scope:
    """A region that is still being built."""

    ops: list[Op] = field(default_factory=list)
    names: dict[Tensor, str] = field(default_factory=dict)  # known tensors that an op has needed


class Builder:
    """A graph under construction.

    Methods raise `IllTyped` for what the graph gets wrong, and `NotStatic` for a loop that must be unrolled.
    """

    def __init__(self, params: Sequence[Value], dims: Sequence[Dim], examples: Sequence[Example], host: Host) -> None:
        self.params, self.dims = tuple(params), tuple(dims)
        self.assumptions = Assumptions(examples)
        self.constants = ConstantEvaluator(self.assumptions, host)
        self.names = Names([*(param.name for param in params), *(dim.name for dim in dims)])
        self.trips: list[Size] = []  # of the loops around what is being built, the outermost first
        self.inputs = {param.name: Tensor(self, param.type, param.name) for param in params}
        self.named = dict(self.inputs)
        self.scopes = [_Scope()]
        self.origin: tuple[str, ...] = ()
        self.functions: list[tuple[str, int, int]] = []

    @contextmanager
    def node(self, *names: str) -> Iterator[None]:
        """Mark the ops made in this block as coming from these submitted nodes, the innermost last."""
        outer = self.origin, self.assumptions.node
        self.origin, self.assumptions.node = names, names[-1]
        try:
            yield
        finally:
            self.origin, self.assumptions.node = outer

    @contextmanager
    def function(self, name: str) -> Iterator[None]:
        """Turn the ops made in this block into a function, and a call of it. Blocks inside it stay inline."""
        start, earlier = len(self.scopes[0].ops), len(self.functions)
        yield
        if len(self.scopes) == 1:
            self.functions[earlier:] = [(re.sub(r"\W", "_", name, flags=re.ASCII)[:40], start, len(self.scopes[0].ops))]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Forget what this block assumed, if it raises. Its ops are then dead, and `finish` drops them."""
        restore = self.assumptions.checkpoint()
        try:
            yield
        except Exception:
            restore()
            self.constants.values.clear()
            raise

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Forget what this block assumed, however it ends."""
        restore = self.assumptions.checkpoint()
        try:
            yield
        finally:
            restore()
            self.constants.values.clear()

    # Values from nothing.

    def _known(self, type_: Type, array: Array) -> Tensor:
        depends = Depends.SIZES if is_symbolic(array, type_) else Depends.NOTHING
        return Tensor(self, type_, known=array, depends=depends)

    def constant(self, array: Any) -> Tensor:
        array = np.asarray(array)
        return self._known(Type(dtype_name(array.dtype), array.shape), array)

    def sizes(self, sizes: Size | Sequence[Size]) -> Tensor:
        """Make an int64 scalar or vector that holds these sizes."""
        array = sizes_array(sizes, "int64")
        return self._known(Type("int64", array.shape), array)

    def full(self, shape: Sequence[Size], value: Any, dtype: str) -> Tensor:
        return self.emit("fill", dtype=dtype, shape=tuple(shape), value=self.scalar(value, dtype))

    def iota(self, shape: Sequence[Size], axis: int = 0, dtype: str = "int64") -> Tensor:
        """Make a tensor in which each element is its own index along `axis`."""
        return self.emit("iota", dtype=dtype, shape=tuple(shape), axis=axis % len(shape))

    @staticmethod
    def scalar(value: Any, dtype: str) -> bool | float | Size:
        """Turn a number into an attribute, rounded to `dtype`."""
        if isinstance(value, Expr):
            return value
        with np.errstate(all="ignore"):
            rounded = cast(np.asarray(value), dtype)
        return float(rounded.item()) if is_float(dtype) else bool(rounded) if dtype == "bool" else int(rounded.item())

    # Ops.

    def emit(self, kind: str, *operands: Tensor, **attrs: Any) -> Tensor:
        """Add one primitive, on operands that meet its type rule as they are."""
        infer, op = PRIMITIVES[kind].infer, Op(kind, attrs=attrs)
        assert infer is not None, f"{kind} has a method of its own"
        for operand in operands:
            require(operand.dtype in DTYPES, f"{kind} cannot work on a value of type {operand.dtype}")
        result = infer(op, *(operand.type for operand in operands))
        knowns = [operand.known for operand in operands if operand.known is not None]
        if len(knowns) == len(operands) and (known := fold(op, result, knowns)) is not None:
            return self._known(result, known)
        return self._append(replace(op, operands=tuple(map(self.name_of, operands))), [result], operands)[0]

    def elementwise(self, kind: str, *operands: Operand) -> Tensor:
        """Add an elementwise op that broadcasts as numpy does, settling symbolic sizes by assumption where it must."""
        values = operands[1:] if kind == "select" else operands
        dtypes = [operand.dtype for operand in values if isinstance(operand, Tensor)]
        require(bool(dtypes), "one of its values must be a tensor, to give the dtype")
        tensors = [each if isinstance(each, Tensor) else self.full((), each, dtypes[0]) for each in operands]
        return self.emit(kind, *self.align(tensors))

    def align(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Reshape the tensors so that along each axis their sizes are one size, or a literal 1."""
        shapes = [list(tensor.shape) for tensor in tensors]
        for axis in range(-max(map(len, shapes)), 0):
            having = [shape for shape in shapes if len(shape) >= -axis]
            for _ in range(2):  # the second round spreads a spelling that the first only settled late
                for index, a in enumerate(having):
                    for b in having[index + 1 :]:
                        a[axis], b[axis] = self.assumptions.broadcast(a[axis], b[axis])
        return [tensor.reshape(shape) for tensor, shape in zip(tensors, shapes, strict=True)]

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        axis, shape = parts[0].axis(axis), list(parts[0].shape)
        for part in parts:
            require(part.rank == len(shape), f"it joins {parts[0].type} to {part.type}")
            shape = [
                a if k == axis else self.assumptions.same(a, b)
                for k, (a, b) in enumerate(zip(shape, part.shape, strict=True))
            ]
        parts = [part.reshape([*shape[:axis], part.shape[axis], *shape[axis + 1 :]]) for part in parts]
        while len(parts) > 1:
            groups = (parts[start : start + MAX_CONCAT] for start in range(0, len(parts), MAX_CONCAT))
            parts = [self.emit("concat", *group, axis=axis) if len(group) > 1 else group[0] for group in groups]
        return parts[0]

    def host(self, model: bytes, operands: Sequence[Tensor], results: Sequence[Type], reason: str) -> list[Tensor]:
        """Add a serialised ONNX model, whose inputs are the operands in order, to run on the host."""
        op = Op("host", tuple(map(self.name_of, operands)), attrs=self.host_attrs(model, reason))
        return self._append(op, results, operands)

    @staticmethod
    def host_attrs(model: bytes, reason: str) -> Attrs:
        return {"model": Constant(np.frombuffer(model, np.uint8)), "reason": reason}

    # Control flow.

    def branch(
        self, condition: Tensor, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Add an `if`. Both branches must give the same types."""
        regions = tuple(self._region((), build) for build in (then, otherwise))
        return self._control(Op("if", (self.name_of(condition),), regions=regions))

    def loop(
        self,
        carried: Sequence[Tensor],
        body: Callable[[Size, list[Tensor]], Sequence[Tensor]],
        trips: Size | None,
        conditional: bool = False,
    ) -> list[Tensor]:
        """Add a loop.

        `body(trip, carried)` gives the next carried values, then any to stack. See the primitive `loop`.
        """
        var = self.names.fresh("t")
        params = [Tensor(self, tensor.type, self.names.fresh("carried")) for tensor in carried]
        self.named.update((str(param.name), param) for param in params)

        def build() -> list[Tensor]:
            results = list(body(symbol(var), list(params)))
            return [*map(self._respelled, results, params), *results[len(params) :]]

        attrs: dict[str, Any] = {"var": var}
        if trips is not None:
            attrs["trips"] = trips
        if conditional:
            attrs["conditional"] = True
        with self.assumptions.counting(var, trips):
            region = self._region(params, build)
        return self._control(Op("loop", tuple(map(self.name_of, carried)), (), attrs, (region,)))

    @contextmanager
    def on_trip(self, number: Size) -> Iterator[None]:
        """Bracket the body of one of the graph's own loops, whether it is unrolled or not."""
        self.trips.append(number)
        try:
            yield
        finally:
            self.trips.pop()

    def _respelled(self, new: Tensor, old: Tensor) -> Tensor:
        if new.rank != old.rank or not all(map(self.assumptions.equal, new.shape, old.shape)):
            raise NotStatic("a carried value changes its shape")
        return new.reshape(old.shape)

    def _region(self, params: Sequence[Tensor], build: Callable[[], Sequence[Tensor]]) -> Region:
        self.scopes.append(scope := _Scope())
        try:
            yields = tuple(map(self.name_of, build()))
        finally:
            self.scopes.pop()
        return Region(tuple(Value(str(param.name), param.type) for param in params), tuple(scope.ops), yields)

    def _control(self, op: Op) -> list[Tensor]:
        inner = (name for region in op.regions for name in region.yields)
        types = {name: self.named[name].type for name in (*op.operands, *inner)}
        return self._append(op, result_types(op, types, Module({}), {}), [self.named[name] for name in op.reads])

    # Names, and the finished module.

    def _append(self, op: Op, types: Sequence[Type], reads: Sequence[Tensor]) -> list[Tensor]:
        if self.assumptions.trips and any(names_in(type_.shape) & self.assumptions.trips.keys() for type_ in types):
            raise NotStatic("a shape changes from trip to trip")
        depends = max([Depends.SIZES if sizes_used(op) else Depends.NOTHING, *(read.depends for read in reads)])
        results = tuple(Value(self.names.fresh(op.kind), type_) for type_ in types)
        self.scopes[-1].ops.append(op := replace(op, results=results, origin=self.origin))
        tensors = [Tensor(self, value.type, value.name, None, op, reads, depends) for value in results]
        self.named.update((value.name, tensor) for value, tensor in zip(results, tensors, strict=True))
        return tensors

    def name_of(self, tensor: Tensor) -> str:
        """Get the name under which ops read a tensor.

        A known tensor gets an op only now, when something needs it at run time.
        """
        if tensor.known is None:
            return str(tensor.name)
        for scope in self.scopes:
            if tensor in scope.names:
                return scope.names[tensor]
        self.scopes[-1].names[tensor] = name = self._materialise(tensor.known, tensor.type)
        return name

    def _materialise(self, known: Array, type_: Type) -> str:
        def append(kind: str, result: Type, *operands: str, **attrs: Any) -> str:
            reads = [self.named[name] for name in operands]
            return str(self._append(Op(kind, operands, attrs=attrs), [result], reads)[0].name)

        dtype = type_.dtype
        if dtype in DTYPES and known.size == 1:
            value = self.scalar(known.flat[0], dtype)
            return append("fill", type_, dtype=dtype, shape=type_.shape, value=value)
        if dtype in DTYPES and known.dtype == object:
            parts = [self._materialise(known.ravel()[k : k + 1], Type(dtype, (1,))) for k in range(known.size)]
            joined = append("concat", Type(dtype, (known.size,)), *parts, axis=0)
            return joined if known.ndim == 1 else append("reshape", type_, joined, shape=type_.shape)
        return append("const", type_, value=Constant(known))

    def finish(self, outputs: Sequence[tuple[str, Tensor]]) -> Module:
        yields = tuple(self.name_of(tensor) for _, tensor in outputs)
        body, functions = outline_functions(Region(self.params, tuple(self.scopes[0].ops), yields), self.functions)
        served = self.assumptions.examples
        return Module(
            {"main": Function("main", body), **functions},
            outputs=tuple(name for name, _ in outputs),
            dims=tuple(replace(dim, hint=max(example.sizes[dim.name] for example in served)) for dim in self.dims),
            guards=tuple(self.assumptions.guards.values()),
            pinned=self.assumptions.pinned,
        )
