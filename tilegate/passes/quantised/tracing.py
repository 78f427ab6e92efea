"""Follows each float of a graph back to the integers that it was made from, an op at a time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from tilegate.ir import Op
from tilegate.ir.dtypes import DTYPES, Array, is_integer, limits, numpy_dtype
from tilegate.ir.sizes import Interval, bounds, product
from tilegate.ops import PRIMITIVES, Trait, has
from tilegate.ops.attributes import Reduce
from tilegate.ops.fixed_point import MAX_TABLE
from tilegate.passes.quantised.forms import Affine, NotInteger, Rounded, Table, Term, compact, require, scalar
from tilegate.passes.quantised.moving import moved, moved_table, settled
from tilegate.passes.quantised.products import Products
from tilegate.passes.quantised.requantising import centred
from tilegate.passes.writer import GraphWriter
from tilegate.targets import Target

FRACTION_BITS = 30  # of a softmax's exponentials and quotients
MOST_ELEMENTS = 2**31  # of a dimension that has no range


class Tracer:
    """What is known of each value, by its name. One may have a table as well as a form."""

    def __init__(self, graph: GraphWriter, target: Target, ranges: Mapping[str, Interval]) -> None:
        self.graph, self.ranges, self.products = graph, ranges, Products(graph, target, ranges)
        self.has_tables = target.vector_for("lookup", "int8", "uint8", "int32") is not None
        self.forms: dict[str, Affine | Rounded] = {}
        self.tables: dict[str, Table] = {}
        self._rules: dict[str, Callable[[Op], Affine | Rounded]] = {
            "cast": self._cast,
            "add": self._sum,
            "sub": self._sum,
            "mul": self._product,
            "div": self._quotient,
            "neg": lambda op: self._affine(op.operands[0]).times(-np.ones(())),
            "min": self._clamp,
            "max": self._clamp,
            "round": lambda op: Rounded(self._affine(op.operands[0])),
            "exp": self._exponential,
            "reduce": self._reduction,
            "matmul": self._matmul,
        }

    def follow(self, op: Op) -> None:
        """Learn what can be learnt of an op's one result."""
        name = op.result.name
        with suppress(NotInteger), np.errstate(all="ignore"):
            self.tables[name] = self._table(op)
        rule = self._movement if _only_moves(op) else self._rules.get(op.kind)
        if rule is None or op.result.type.dtype != "float32":
            return
        with suppress(NotInteger), np.errstate(all="ignore"):
            self.forms[name] = form = rule(op)
            if self.has_tables and name not in self.tables and op.kind in ("sub", "reduce"):
                self.tables[name] = _tabulated(form)

    def whole(self, name: str) -> Term:
        """Take a tensor of integers for a term."""
        dtype = self.graph.types[name].dtype
        require(is_integer(dtype) and 8 <= DTYPES[dtype].bits <= 32)
        return Term(name, *limits(dtype))

    # Tables.

    def _table(self, op: Op) -> Table:
        require(self.has_tables and op.operands)
        source = op.operands[0]
        if op.kind == "cast" and self.graph.types[source].dtype in ("int8", "uint8"):
            require(self.graph.constant(source) is None)  # a zero point is an operand of a table, not its index
            term = self.whole(source)
            self.tables[source] = Table(
                source, term.low, np.arange(term.low, term.high + 1).astype(self._numpy(source))
            )
        if _only_moves(op):
            require(source in self.tables)
            return moved_table(self.graph, op, self.tables[source])
        tables = [self.tables[name] for name in op.operands if name in self.tables]
        require(has(op, Trait.ELEMENTWISE) and len({(table.index, table.start) for table in tables}) == 1)
        require(self.graph.types[tables[0].index].shape == op.result.type.shape)
        operands = [self.tables[name].entries if name in self.tables else self._one(name) for name in op.operands]
        compute = PRIMITIVES[op.kind].evaluate
        assert compute is not None
        return replace(tables[0], entries=np.asarray(compute(op.attrs, *operands)))

    def _numpy(self, name: str) -> np.dtype[np.generic]:
        return numpy_dtype(self.graph.types[name].dtype)

    def _one(self, name: str) -> Array:
        require(product(self.graph.types[name].shape) == 1)
        known = self.graph.constant(name)
        if known is None:
            raise NotInteger
        return known.reshape(())

    # Affine forms.

    def _affine(self, name: str) -> Affine:
        form = self.forms.get(name)
        if not isinstance(form, Affine):
            raise NotInteger
        return form

    def _settled(self, name: str) -> Affine:
        return settled(self.graph, self._affine(name))

    def _with_a_constant(self, op: Op) -> tuple[str, Array] | None:
        """Split a binary op's operands into one that is traced and one that is constant, if they are so."""
        orders = [op.operands, op.operands[::-1]] if has(op, Trait.COMMUTATIVE) else [op.operands]
        for traced, other in orders:
            if traced in self.forms and (known := self.graph.constant(other)) is not None:
                require(self.graph.types[traced].shape == op.result.type.shape)
                return traced, compact(known)
        return None

    def _ready_for(self, name: str, constant: Array) -> Affine:
        form = self._affine(name) if constant.size == 1 else self._settled(name)
        require(not form.only_for_max)
        return form

    def _cast(self, op: Op) -> Affine:
        return Affine((self.whole(op.operands[0]),))

    def _movement(self, op: Op) -> Affine:
        form = self._affine(op.operands[0])
        is_wide = len(form.terms) > 1 or DTYPES[self.graph.types[form.terms[0].value].dtype].bits > 16
        if is_wide and has(op, Trait.PERMUTES):
            return replace(form, moves=(*form.moves, op))
        return moved(self.graph, op, settled(self.graph, form))

    def _sum(self, op: Op) -> Affine | Rounded:
        sign = np.array(1.0 if op.kind == "add" else -1.0)
        if split := self._with_a_constant(op):
            name, constant = split
            if isinstance(rounded := self.forms[name], Rounded):
                shift = scalar(sign * constant)
                require(shift.is_integer())
                return Rounded(rounded.steps, rounded.zero + int(shift), rounded.low + shift, rounded.high + shift)
            return self._ready_for(name, constant).plus(sign * constant)
        a, b = self._settled(op.operands[0]), self._settled(op.operands[1]).times(sign)
        require(not (a.is_clamped or b.is_clamped or a.only_for_max or b.only_for_max))
        return self._below_its_peak(op) or Affine(a.terms + b.terms, compact(a.offset + b.offset))

    def _below_its_peak(self, op: Op) -> Affine | None:
        """Give `x − max(x)`, with which a softmax begins, as one small integer that is never above 0."""
        peak = self.graph.definitions.get(op.operands[1]) if op.kind == "sub" else None
        if peak is None or peak.kind != "reduce" or peak.operands != op.operands[:1]:
            return None
        term, top = self._settled(op.operands[0]).term, self._settled(op.operands[1]).term
        if Reduce(peak).combine != "max" or term.high - term.low >= MAX_TABLE:
            return None
        difference = self.graph.add("sub", *(self.graph.cast(each.value, "int32") for each in (term, top)))
        return Affine((Term(difference, term.low - term.high, 0, term.scale),))

    def _exponential(self, op: Op) -> Affine:
        """Give a softmax's exponentials in fixed point. The largest is 1, so the errors of small ones do not matter."""
        source = self.graph.definitions[op.operands[0]] if op.operands[0] in self.forms else op
        require(op.result.name in self.tables and self._below_its_peak(source))
        table = self.tables[op.result.name]
        entries = tuple(np.rint(np.ldexp(table.entries.astype(np.float64), FRACTION_BITS)).astype(np.int64).tolist())
        value = self.graph.add("lookup", table.index, dtype="int32", start=table.start, table=entries)
        return Affine((_fraction(value),))

    def _product(self, op: Op) -> Affine:
        if split := self._with_a_constant(op):
            return self._ready_for(*split).times(split[1])
        a, b = (self._settled(name).term for name in op.operands)
        require(not (a.is_rounded or b.is_rounded) and a.reach * b.reach < 2**31)
        value = self.graph.add("mul", *(self.graph.cast(centred(self.graph, each), "int32") for each in (a, b)))
        return Affine((Term(value, -a.reach * b.reach, a.reach * b.reach, compact(a.scale * b.scale)),))

    def _quotient(self, op: Op) -> Affine:
        if split := self._with_a_constant(op):
            return self._ready_for(*split).times(1 / split[1])
        graph, (weights, total) = self.graph, map(self.graph.definitions.get, op.operands)
        require(weights and weights.kind == "exp" and total and total.kind == "reduce")
        require(total and total.operands == op.operands[:1] and Reduce(total).combine == "add")
        top, bottom = (graph.cast(self._affine(name).term.value, "int64") for name in op.operands)
        return Affine(
            (_fraction(graph.add("div", graph.add("shl", top, graph.literal(FRACTION_BITS, "int64")), bottom)),)
        )

    def _clamp(self, op: Op) -> Affine | Rounded:
        if (split := self._with_a_constant(op)) is None:
            raise NotInteger
        form, limit, choose = self.forms[split[0]], scalar(split[1]), min if op.kind == "min" else max
        require(isinstance(form, Affine) or limit.is_integer())
        return replace(form, low=choose(form.low, limit), high=choose(form.high, limit))

    def _reduction(self, op: Op) -> Affine:
        form, axes = self._settled(op.operands[0]), Reduce(op).axes
        shape = self.graph.types[op.operands[0]].shape
        require(len(form.terms) == 1 and self.graph.types[form.terms[0].value].shape == shape)
        [term] = form.terms
        varies = partial(_varies_along, axes, len(shape))
        require(not any(map(varies, (term.scale, term.zero, form.offset))))
        _, most = bounds(product(tuple(shape[axis] for axis in axes)), self.ranges)
        if Reduce(op).combine in ("min", "max"):
            require((term.scale > 0).all() and (Reduce(op).combine == "max" or not form.only_for_max))
            peaks = replace(term, value=self.graph.again(op, term.value))
            return replace(form, terms=(peaks,), only_for_max=False)
        require(Reduce(op).combine == "add")
        reach = form.term.reach * int(min(most, MOST_ELEMENTS))
        require(reach < 2**63)
        wide = self.graph.cast(centred(self.graph, term), "int32" if reach < 2**31 else "int64")
        return Affine((Term(self.graph.again(op, wide), -reach, reach, term.scale, is_rounded=term.is_rounded),))

    def _matmul(self, op: Op) -> Affine:
        require(len(op.operands) == 2)
        a, b = (self._settled(name).term for name in op.operands)
        return Affine((self.products.multiply(op, a, b),))


def _only_moves(op: Op) -> bool:
    return has(op, Trait.MOVEMENT) or op.kind == "gather"


def _varies_along(axes: tuple[int, ...], rank: int, values: Array) -> bool:
    return any(size != 1 for axis, size in enumerate(values.shape, rank - values.ndim) if axis in axes)


def _fraction(value: str) -> Term:
    return Term(value, 0, 2**FRACTION_BITS, np.array(2.0**-FRACTION_BITS), is_rounded=True)


def _tabulated(form: Affine | Rounded) -> Table:
    if not isinstance(form, Affine):
        raise NotInteger
    term = form.term
    require(term.is_uniform and term.high - term.low < MAX_TABLE)
    entries = term.scale * (np.arange(term.low, term.high + 1) - term.zero)
    return Table(term.value, term.low, entries.astype(np.float32))
