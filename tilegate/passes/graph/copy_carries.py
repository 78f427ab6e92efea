"""The `copy-carries` pass."""

from dataclasses import replace

from tilegate.ir import Module, Op, Region, Value
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.rewrite import FunctionPool, Names, map_regions, outline, with_attrs, with_body, with_ops
from tilegate.ops.units import unit_for
from tilegate.pipeline import Context, Pass, use_def


class CopyCarries(Pass):
    """Adds the copies that let branches and loops move nothing themselves.

    Afterwards all that a region yields, and all that a loop starts from, is written by a kernel for that purpose
    alone. `allocate` can then put it at the address where the next trip, or what follows, will look.
    """

    name = "copy-carries"
    requires = ("inlined",)
    provides = "carried"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        if not any(op.regions for op in module.main.body.ops):
            return module
        copier = _Copier(module, context)
        main = with_body(module.main, copier.region(module.main.body))
        return replace(module, functions={**module.functions, main.name: main, **copier.pool.functions})


class _Copier:
    """Adds the copies to the entry function, and collects their kernels."""

    def __init__(self, module: Module, context: Context) -> None:
        self.types, self.uses = dict(module.main.types), context.analyse(use_def, module.main)
        self.pool, self.names = FunctionPool(module.functions), Names(self.types)
        self.target = context.target

    def region(self, region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            if op.kind == "loop":
                op = replace(op, operands=tuple(self._copy(name, op, ops) for name in op.operands))
            ops.append(map_regions(op, lambda inner, owner=op: self._owning_yields(self.region(inner), owner)))  # type: ignore[misc]
        return with_ops(region, ops)

    def _owning_yields(self, region: Region, owner: Op) -> Region:
        ops, yields = list(region.ops), list(region.yields)
        carried = {param.name for param in region.params}
        direct = {index for index in range(len(yields)) if self._is_written_in_place(region, index)}
        for index, name in enumerate(yields):
            if self._storage(name) in carried:  # read it before any copy below overwrites it
                yields[index] = self._copy(name, owner, ops)
        yields = [name if index in direct else self._copy(name, owner, ops) for index, name in enumerate(yields)]
        return with_ops(region, ops, yields)

    def _is_written_in_place(self, region: Region, index: int) -> bool:
        name = region.yields[index]
        writer = self.uses.definitions.get(name)
        if writer is None or writer.kind != "call" or writer not in region.ops or region.yields.index(name) != index:
            return False
        if index >= len(region.params):
            return True
        later = [read for op in region.ops[region.ops.index(writer) :] for read in op.reads]
        return region.params[index].name not in map(self._storage, [*later, *region.yields])

    def _storage(self, name: str) -> str:
        while (op := self.uses.definitions.get(name)) and op.kind == "reshape":
            name = op.operands[0]
        return name

    def _copy(self, name: str, owner: Op, ops: list[Op]) -> str:
        if self.types[name].dtype not in DTYPES:
            return name
        copy = Value(self.names.fresh("copy"), self.types[name])
        self.types[copy.name] = copy.type
        op = Op("identity", (name,), (copy,), origin=owner.origin)
        if unit_for(op, self.types, self.target) is None:  # the copy engines move bytes of any type
            rank = len(shape := copy.type.shape)
            op = with_attrs(replace(op, kind="slice"), start=(0,) * rank, step=(1,) * rank, shape=shape)
        body, call = outline([op], [copy.name], self.types)
        ops.append(with_attrs(call, callee=self.pool.add("copy", body, primitive=True)))
        return copy.name
