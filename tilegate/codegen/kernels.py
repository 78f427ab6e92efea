"""A kernel as a C function: its loops, and one intrinsic for each instruction."""

import textwrap
from collections.abc import Mapping, Sequence

from tilegate.codegen.lines import Lines
from tilegate.codegen.syntax import Identifiers, comment, dtype, integer
from tilegate.errors import Rejected
from tilegate.ir import Function, Op, Region, Size, Type, Value
from tilegate.ir.sizes import names_in, product
from tilegate.ops import Trait, has
from tilegate.ops.attributes import (
    Copy,
    Fill,
    Flag,
    Indexed,
    Iota,
    Lookup,
    Loop,
    Matmul,
    Reduce,
    Requantize,
    Scan,
    loops_in,
    named_pipe,
)
from tilegate.ops.tiles import clamped, unread_temporaries
from tilegate.ops.units import pipe_of
from tilegate.targets import Target

_COMBINERS = {"set": "TG_IDENTITY", "add": "TG_ADD", "mul": "TG_MUL", "min": "TG_MIN", "max": "TG_MAX"}


def free_sizes(kernel: Function) -> list[str]:
    """List the sizes that a kernel takes from its caller: dynamic dimensions, and the trips of loops around it."""
    types = [(each.shape, each.valid, each.address) for each in kernel.types.values()]
    used = names_in((*types, *(tuple(op.attrs.values()) for op in kernel.ops)))
    return sorted(used - {name for loop in loops_in(kernel) for name in (*loop.vars, loop.counter)})


def purpose(kernel: Function) -> str:
    """Choose a word for what a kernel does, from the names of our own primitives."""
    kinds = [op.kind for op in kernel.ops if has(op, Trait.COMPUTE)]
    return next((kind for kind in ("matmul", "reduce", "scan") if kind in kinds), kinds[-1] if kinds else "copy")


class KernelWriter:
    """Writes one kernel's C function."""

    def __init__(self, kernel: Function, target: Target, sizes: Mapping[str, str], out: Lines) -> None:
        self.kernel, self.target, self.out = kernel, target, out
        self.ids = Identifiers({name: sizes[name] for name in free_sizes(kernel)})
        self.arguments = list(self.ids.sizes.values())
        self.unread = unread_temporaries(kernel)

    def write(self, name: str) -> None:
        kernel, ids, out = self.kernel, self.ids, self.out
        out.add(comment(f"The kernel {kernel.name}."))
        with out.function(f"void {name}", "tg_core *core", "const tg_tile *tensors", "const tg_size *sizes"):
            for index, size in enumerate(self.arguments):
                out.add(f"const tg_size {size} = sizes[{index}];")
            params = [param.name for param in kernel.body.params]
            for index, tensor in enumerate([*params, *kernel.body.yields]):
                ids.values[tensor] = ids.fresh("in" if index < len(params) else "out")
                out.add(f"const tg_tile *{ids.values[tensor]} = &tensors[{index}];  {comment(self._about(tensor))}")
            for counter in dict.fromkeys(loop.counter for loop in loops_in(kernel) if loop.counter):
                ids.sizes[counter] = ids.fresh("trips")
                out.add(f"tg_size {ids.sizes[counter]} = 0;")
            self._region(kernel.body)

    def _about(self, tensor: str) -> str:
        type_ = self.kernel.types[tensor]
        return f"{type_.dtype}[{self.ids.listed(type_.shape).replace(' * ', ' x ')}]"

    def _region(self, region: Region) -> None:
        for op in region.ops:
            if op.kind == "for":
                self._loop(op)
            elif has(op, Trait.SYNC):
                self._synchronise(op)
            elif has(op, Trait.ALIAS):
                self._alias(op)
            elif op.kind == "buffer":
                self._tile(op.result, clamped(op))
            elif op.result.name not in self.unread:  # whose valid shape might take the write out of its tile
                self._instruction(op)

    def _loop(self, op: Op) -> None:
        """Write a `for`. A loop moves nothing, so what it carries is the tile that it started from."""
        loop, ids = Loop(op), self.ids
        body = loop.body
        for start, param, result in zip(op.operands, body.params, op.results, strict=True):
            ids.values[param.name] = ids.values[result.name] = ids.values[start]
        names, trips = loop.vars, loop.trips
        index = ids.fresh("i" if len(names) == 1 else "n")
        first, step = ("core->index", f"{index} += core->count") if loop.spread else ("0", f"{index}++")
        if loop.counter:
            step += f", {ids.sizes[loop.counter]}++"
        with self.out.block(f"for (tg_size {index} = {first}; {index} < {ids.size(product(trips))}; {step})"):
            if len(names) == 1:
                ids.sizes[names[0]] = index
            else:
                self._unravel(index, names, trips)
            self._region(body)

    def _unravel(self, index: str, names: Sequence[str], trips: Sequence[Size]) -> None:
        ids = self.ids
        for axis, name in enumerate(names):
            inner = product(trips[axis + 1 :])
            position = index if inner == 1 else f"tg_div({index}, {ids.size(inner)})"
            ids.sizes[name] = ids.fresh("i")
            position = f"tg_mod({position}, {ids.size(trips[axis])})" if axis else position
            self.out.add(f"const tg_size {ids.sizes[name]} = {position};")

    def _synchronise(self, op: Op) -> None:
        if op.kind == "fence":
            self.out.call("tg_fence", "core")
            return
        flag = Flag(op)
        pipes = map(self._pipe, flag.pipes)
        self.out.call("tg_set" if op.kind == "set" else "tg_wait", "core", *pipes, self.ids.size(flag.id))

    def _alias(self, op: Op) -> None:
        if Copy(op).fill is not None:
            raise Rejected(f"{self.kernel.name} has a view that pads. Only a copy can do that on the machine.")
        source = self.ids.values[op.operands[0]]
        how = [self._box(op), self.ids.shape(clamped(op))] if op.kind == "view" else [self.ids.shape(clamped(op))]
        name = self.ids.values[op.result.name] = self.ids.fresh("t")
        self.out.call(f"const tg_tile *{name} = {'VIEW' if op.kind == 'view' else 'RESHAPE'}", source, *how)

    def _instruction(self, op: Op) -> None:
        operands = [self.ids.values[name] for name in op.operands]
        result = self.ids.values[op.result.name] if has(op, Trait.STORES) else self._tile(op.result)
        intrinsic, *arguments = self._intrinsic(op, result, operands)
        pipe = named_pipe(op) or pipe_of(op, self.kernel.types, self.target)
        self.out.call(intrinsic, "core", self._pipe(pipe), *arguments)

    def _intrinsic(self, op: Op, result: str, operands: list[str]) -> list[str]:
        ids, of = self.ids, op.result.type.dtype
        match op.kind:
            case "copy" if not Copy(op).has_box:
                return ["tg_copy", result, *operands]
            case "copy" | "copy_in":
                value = Copy(op).fill
                fill = "NO_FILL" if value is None else ids.scalar(value, of)
                return ["tg_load", result, *operands, self._box(op), fill]
            case "copy_out":
                return ["tg_store", result, self._box(op), *operands]
            case "gather_in":
                return ["tg_gather", result, operands[0], self._box(op), integer(Indexed(op).axis), operands[1]]
            case "scatter_out":
                place = [self._box(op), integer(Indexed(op).axis), operands[1]]
                return ["tg_scatter", _COMBINERS[Indexed(op).combine], result, *place, operands[0]]
            case "matmul":
                left, right, addend = [*operands, "NULL"][:3]
                matmul = Matmul(op)
                return ["tg_matmul", result, left, right, addend, integer(matmul.batch), integer(matmul.contract)]
            case "reduce":
                return ["tg_reduce", _COMBINERS[Reduce(op).combine], result, *operands]
            case "scan":
                return ["tg_scan", _COMBINERS[Scan(op).combine], result, *operands, integer(Scan(op).axis)]
            case "fill":
                return ["tg_fill", result, ids.scalar(Fill(op).value, of)]
            case "iota":
                return ["tg_iota", result, integer(Iota(op).axis), ids.size(Iota(op).start)]
            case "requantize":
                numbers = map(integer, (Requantize(op).zero, *Requantize(op).ends))
                return ["tg_requantize", result, *operands, f"TG_TIES_{Requantize(op).rounding.upper()}", *numbers]
            case "lookup":
                start, table = Lookup(op).start, Lookup(op).table
                return ["tg_lookup", result, *operands, integer(start), integer(len(table)), self._table(table)]
            case "cast" | "select":
                return [f"tg_{op.kind}", result, *operands]
            case "identity" | "bitcast":
                return ["tg_copy", result, *operands]
            case kind if has(op, Trait.ELEMENTWISE):
                return ["tg_unary" if len(operands) == 1 else "tg_binary", f"TG_{kind.upper()}", result, *operands]
        raise Rejected(f"{self.kernel.name} has a `{op.kind}`, which is no instruction of the machine.")

    def _table(self, entries: Sequence[int]) -> str:
        name = self.ids.fresh("table")
        with self.out.block(f"static const int64_t {name}[] =", end=";"):
            for line in textwrap.wrap(self.ids.listed(entries), 96):
                self.out.add(line)
        return name

    def _tile(self, value: Value, valid: tuple[Size, ...] | None = None) -> str:
        type_, ids = value.type, self.ids
        valid = next(shape for shape in (type_.valid, valid, type_.shape) if shape is not None)
        name = ids.values[value.name] = ids.fresh("t")
        place = self._tier(type_), ids.size(type_.start), dtype(type_.dtype), ids.shape(type_.shape)
        if valid == type_.shape:
            self.out.call(f"const tg_tile *{name} = TILE", *place)
        else:
            self.out.call(f"const tg_tile *{name} = PART", *place, ids.shape(valid))
        return name

    def _box(self, op: Op) -> str:
        copy = Copy(op)
        fields = {"offset": copy.offset, "axes": copy.axes, "steps": copy.steps}
        listed = [f".{key} = {{{self.ids.listed(sizes)}}}" for key, sizes in fields.items() if sizes]
        return f"BOX({', '.join(listed) or '.offset = {0}'})"

    # The target's schema allows only letters, digits and `_` in the names of its tiers and pipes.

    def _tier(self, type_: Type) -> str:
        if type_.tier not in self.target.tiers:
            raise Rejected(f'{self.kernel.name} has a tile in {type_.tier}, which target "{self.target.name}" lacks.')
        return f"TIER_{type_.tier}"

    def _pipe(self, pipe: str | None) -> str:
        if pipe not in self.target.pipes:
            raise Rejected(f'{self.kernel.name} uses the pipe {pipe}, which target "{self.target.name}" lacks.')
        return f"PIPE_{pipe}"
