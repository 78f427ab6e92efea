"""Places the barriers between kernel calls. A kernel ends with its own core's pipes idle, but cores end apart."""

from dataclasses import replace

from tilegate.ir import Module, Op, Region, Type
from tilegate.ir.rewrite import map_regions, with_body, with_ops
from tilegate.ir.sizes import at_most
from tilegate.ops.attributes import cores_of
from tilegate.ops.layout import tensor_bytes

MAX_RUNNING = 16  # calls between two barriers: each is compared with all the others


def with_barriers(module: Module, minimal: bool) -> Module:
    """Add barriers to the entry function: between all calls, or, if `minimal`, only between those that may clash."""
    types = module.main.types

    def clash(earlier: Op, later: Op) -> bool:
        if not minimal or later.kind != "call":
            return True  # the host, or a branch or a loop, may read anything
        if all(cores_of(module.functions[str(op.callee)]) == 1 for op in (earlier, later)):
            return False
        written = [[value.name for value in op.results] for op in (earlier, later)]
        pairs = [(a, b) for a in written[0] for b in (*later.operands, *written[1])]
        pairs += [(a, b) for a in earlier.operands for b in written[1]]
        return any(_may_overlap(types[a], types[b]) for a, b in pairs)

    def ordered(region: Region) -> Region:
        ops: list[Op] = []
        running: list[Op] = []
        for op in region.ops:
            if op.kind not in ("const", "reshape") and any(clash(call, op) for call in running):
                ops.append(Op("barrier", origin=op.origin))
                running.clear()
            ops.append(map_regions(op, ordered))
            if op.kind == "call":
                running.append(op)
            if len(running) > MAX_RUNNING:
                ops.append(Op("barrier", origin=op.origin))
                running.clear()
        if running and region is not module.main.body:
            ops.append(Op("barrier", origin=running[-1].origin))
        return with_ops(region, ops)

    main = with_body(module.main, ordered(module.main.body))
    return replace(module, functions={**module.functions, module.entry: main})


def _may_overlap(a: Type, b: Type) -> bool:
    if a.address is None or b.address is None:
        return False  # weights, inputs and the host's results are never written
    return not (at_most(a.address + tensor_bytes(a), b.address) or at_most(b.address + tensor_bytes(b), a.address))
