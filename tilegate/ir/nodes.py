"""The IR: one set of immutable nodes for the graph, tile and machine levels.

Constructors validate nothing, and operands are names. A broken module therefore loads, prints and
hashes like any other, and only the rules in `tilegate.checks` judge it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from tilegate.ir.dtypes import Array, dtype_name
from tilegate.ir.loop_names import with_usual_names
from tilegate.ir.sizes import Size

Shape: TypeAlias = tuple[Size, ...]
Attrs: TypeAlias = Mapping[str, Any]  # bool, int, float, str, Expr, Constant, or tuples of them

# Properties that lowering establishes, in order. Each implies those before it.
STAGES = ("normalized", "fused", "inlined", "tiled", "assigned", "moved", "shaped", "allocated", "synchronized")


class Constant:
    """A tensor known at compile time. It is never copied, and hashed at most once."""

    def __init__(self, array: Array, digest: str | None = None) -> None:
        self.array = array
        self.dtype = dtype_name(array.dtype)
        if digest is not None:
            self.digest = digest

    @cached_property
    def digest(self) -> str:
        hasher = hashlib.sha256(f"{self.dtype}{self.array.shape}".encode())
        if self.array.dtype.kind in "OUS":
            hasher.update(ascii(self.array.tolist()).encode())
        else:
            hasher.update(np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data)
        return hasher.hexdigest()[:32]

    def __repr__(self) -> str:
        return f"weight({self.digest!r})"

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.digest == other.digest


@dataclass(frozen=True)
class Type:
    """A value's dtype and shape, and, as lowering decides them, where it lives."""

    dtype: str
    shape: Shape = ()
    tier: str | None = None
    valid: Shape | None = None  # the part of a tile that holds data, when it is known
    slots: int = 1  # more than one makes a rotating buffer
    address: Size | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def start(self) -> Size:
        """The address of a value that is known to have one."""
        if self.address is None:
            raise ValueError(f"{self} has no address")
        return self.address

    @cached_property
    def text(self) -> str:
        words = [f"{self.dtype}{list(self.shape)}"]
        if self.valid is not None:
            words.append(f"valid{list(self.valid)}")
        if self.tier is not None:
            words.append(f"in {self.tier}")
        if self.slots != 1:
            words.append(f"slots({self.slots})")
        if self.address is not None:
            words.append(f"at({self.address})")
        return " ".join(words)

    def __repr__(self) -> str:
        return self.text


UNTYPED = Type("?")  # what a hand-written result has until `normalize` infers its type


@dataclass(frozen=True)
class Value:
    """A name with its type, where it is defined."""

    name: str
    type: Type = UNTYPED


@dataclass(frozen=True, eq=False)
class Op:
    """One operation, at any level. `tilegate.ops` says what each kind means."""

    kind: str
    operands: tuple[str, ...] = ()
    results: tuple[Value, ...] = ()
    attrs: Attrs = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    # The submitted nodes that this op came from. In a kernel they are slots: indices into each call's origin.
    origin: tuple[str | int, ...] = ()

    @classmethod
    def making(cls, result: str, kind: str, *operands: str, origin: tuple[str | int, ...] = (), **attrs: Any) -> Op:
        """Make an op with one result, whose type is left to be inferred."""
        return cls(kind, operands, (Value(result),), attrs, origin=origin)

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def callee(self) -> str | None:
        """The function that this op names, if it names one."""
        name = self.attrs.get("callee")
        return name if isinstance(name, str) else None

    @cached_property
    def work(self) -> str:
        """Its kind and its attributes, the callee apart."""
        return f"{self.kind!r}{sorted((key, value) for key, value in self.attrs.items() if key != 'callee')}"

    @cached_property
    def signature(self) -> str:
        """Everything about the op but its names, its regions and its origin."""
        return f"{self.work}{[value.type for value in self.results]}"

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its operands, and the outer values that its regions use."""
        return tuple(dict.fromkeys([*self.operands, *(name for region in self.regions for name in region.captures)]))


@dataclass(frozen=True, eq=False)
class Region:
    """Ops in order, with the values that they are given and those that they yield."""

    params: tuple[Value, ...] = ()
    ops: tuple[Op, ...] = ()
    yields: tuple[str, ...] = ()

    def walk(self) -> Iterator[Op]:
        """Yield every op, nested ones included, in the order of the text form."""
        stack = list(reversed(self.ops))
        while stack:
            op = stack.pop()
            yield op
            stack.extend(inner for region in reversed(op.regions) for inner in reversed(region.ops))

    @cached_property
    def captures(self) -> tuple[str, ...]:
        defined = {value.name for value in self.params} | {value.name for op in self.ops for value in op.results}
        used = dict.fromkeys([*(name for op in self.ops for name in op.reads), *self.yields])
        return tuple(name for name in used if name not in defined)

    @cached_property
    def digest(self) -> str:
        """A hash of the computation. Values and callees count by their order of appearance, not their names."""
        numbers: dict[str, int] = {}
        parts: list[object] = []
        self._describe(numbers, {}, parts)
        return _hash(parts)

    def _describe(self, numbers: dict[str, int], callees: dict[str | None, int], parts: list[object]) -> None:
        def number(names: Iterator[str] | tuple[str, ...]) -> list[int]:
            return [numbers.setdefault(name, len(numbers)) for name in names]

        parts += [number(value.name for value in self.params), [value.type for value in self.params]]
        for op in self.ops:
            callee = op.callee and callees.setdefault(op.callee, len(callees))
            parts += [op.signature, callee, number(op.operands), number(value.name for value in op.results)]
            for region in op.regions:
                region._describe(numbers, callees, parts)
        parts.append(("yield", number(self.yields)))


@dataclass(frozen=True, eq=False)
class Function:
    """A named region: a graph, or a kernel."""

    name: str
    body: Region
    primitive: bool = False  # a kernel: it is lowered as one piece, and calls nothing
    attrs: Attrs = field(default_factory=dict)

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return tuple(self.body.walk())

    @cached_property
    def types(self) -> dict[str, Type]:
        types = {value.name: value.type for value in self.body.params}
        for op in self.ops:
            for region in op.regions:
                types.update((value.name, value.type) for value in region.params)
            types.update((value.name, value.type) for value in op.results)
        return types

    @cached_property
    def callees(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(op.callee for op in self.ops if op.callee is not None))

    @cached_property
    def _numbers(self) -> dict[Op, int]:
        return {op: number for number, op in enumerate(self.ops)}

    def label(self, op: Op) -> str:
        """Name an op as reports do: `view#41`."""
        return f"{op.kind}#{self._numbers[op]}"

    @cached_property
    def canonical_body(self) -> Region:
        """Its body, with a kernel's loops named by their order. A graph's loops are known to its callees by name."""
        return with_usual_names(self.body) if self.primitive else self.body

    @property
    def canonical(self) -> Function:
        return self if self.canonical_body is self.body else replace(self, body=self.canonical_body)

    @cached_property
    def digest(self) -> str:
        """Of this function alone. `Module.digests` includes its callees."""
        return _hash([self.canonical_body.digest, self.primitive, sorted(self.attrs.items())])


@dataclass(frozen=True)
class Dim:
    """A size that the inputs decide."""

    name: str
    label: str  # what the user's graph calls it
    hint: int | None = None  # a typical value: it steers tile sizes and layout, never correctness


@dataclass(frozen=True)
class Guard:
    """A relation between sizes that the compiler assumed, and that each run checks."""

    left: Size
    relation: Literal["==", "<="]
    right: Size
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Module:
    """A whole program: its functions, its dimensions, and what lowering has established about it."""

    functions: Mapping[str, Function]
    entry: str = "main"
    outputs: tuple[str, ...] = ()  # the user's names for what the entry function returns
    dims: tuple[Dim, ...] = ()
    guards: tuple[Guard, ...] = ()
    pinned: Mapping[str, str] = field(default_factory=dict)  # inputs specialised on, and their values' digests
    derived: tuple[tuple[str, Size], ...] = ()  # further named sizes, each in terms of the dims and earlier ones
    properties: tuple[str, ...] = ()
    target: str | None = None  # set by the first pass that depends on it

    @property
    def main(self) -> Function:
        return self.functions[self.entry]

    @property
    def kernels(self) -> list[Function]:
        return [function for function in self.functions.values() if function.primitive]

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.outputs or self.main.body.yields

    def has(self, name: str) -> bool:
        return name in self._implied

    @cached_property
    def _implied(self) -> frozenset[str]:
        reached = max((STAGES.index(name) + 1 for name in self.properties if name in STAGES), default=0)
        return frozenset((*self.properties, *STAGES[:reached]))

    @cached_property
    def digests(self) -> dict[str, str]:
        """Each function's hash, which covers its callees and ignores all names and origins."""
        digests: dict[str, str] = {}
        entered: set[str] = set()
        stack = list(self.functions)
        while stack:
            function = self.functions[stack[-1]]
            if function.name not in entered:
                entered.add(function.name)
                stack += [name for name in function.callees if name in self.functions and name not in entered]
                continue
            callees = [digests.get(name, name) for name in function.callees]
            digests.setdefault(stack.pop(), _hash([function.digest, callees]) if callees else function.digest)
        return digests

    @cached_property
    def digest(self) -> str:
        assumed = [(guard.left, guard.relation, guard.right) for guard in self.guards]
        functions = [self.digests.get(self.entry), sorted(self.digests.values())]
        return _hash([functions, self.outputs, assumed, sorted(self.pinned.items()), self.derived, self.target])


def _hash(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
