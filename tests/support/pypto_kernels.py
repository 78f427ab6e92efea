"""Small kernels, written by hand as PyPTO 0.2 dumps them at each stage."""

import math
from enum import IntEnum

UB, L1, L0A, L0B, L0C, DDR = 0, 1, 2, 3, 4, 15
V, M, MTE1, MTE2, MTE3, FIX = 1, 2, 3, 4, 5, 10
TENSOR_GRAPH, TILE_GRAPH, EXECUTE_GRAPH, BLOCK_GRAPH = range(4)
FLOAT32 = 7
_ALLOCS = {UB: "UB_ALLOC", L1: "L1_ALLOC", L0A: "L0A_ALLOC", L0B: "L0B_ALLOC", L0C: "L0C_ALLOC"}


class Stage(IntEnum):
    WHOLE = 0
    TILED = 1
    MOVED = 2
    PADDED = 3
    SHAPED = 4
    BLOCK = 5
    RESERVED = 6
    PLACED = 7
    FREED = 8
    SYNCHRONIZED = 9


class Kernel:
    """A function at one stage. Its ops are numbered from 100, and are also known by names that no dump holds."""

    def __init__(self, name, stage):
        self.name, self.stage = name, stage
        self.operations, self.tensors, self.named = [], {}, {}
        self.inputs, self.outputs = [], []
        self.ends = dict.fromkeys(_ALLOCS, 0)

    def __getitem__(self, name):
        return self.named[name]

    def label(self, name):
        return "{opcode}#{opmagic}".format(**self[name])

    def result(self, name):
        return self.tensors[self[name]["ooperands"][0]]

    def remove(self, *names):
        for name in names:
            self.operations.remove(self[name])

    def dumped(self):
        graphtype = TILE_GRAPH if self.stage < Stage.BLOCK else BLOCK_GRAPH
        return {
            "func_magicname": self.name,
            "graphtype": graphtype if self.stage else TENSOR_GRAPH,
            "incasts": [[magic, [slot]] for slot, magic in enumerate(self.inputs)],
            "outcasts": [[magic, [len(self.inputs)]] for magic in self.outputs],
            "operations": self.operations,
            "tensors": list(self.tensors.values()),
            "rawtensors": [
                {"rawmagic": magic, "rawshape": tensor["shape"], "datatype": FLOAT32}
                for magic, tensor in self.tensors.items()
            ],
        }

    def tensor(self, valid, tier):
        magic, shape = len(self.tensors) + 1, list(valid)
        if tier == UB and self.stage >= Stage.PADDED:
            shape[-1] += -shape[-1] % 8
        has_valid = self.stage >= Stage.SHAPED or shape != list(valid)
        self.tensors[magic] = {
            "magic": magic,
            "rawtensor": magic,
            "shape": shape,
            "offset": [0, 0],
            "dynvalidshape": [[0, size] for size in valid] if has_valid else [],
            "mem_type": {"asis": tier, "tobe": tier},
        }
        if tier != DDR and self.stage >= Stage.PLACED:
            start = self.ends[tier]
            self.ends[tier] += 4 * math.prod(shape)
            self.tensors[magic]["mem_range"] = [start, self.ends[tier]]
        if tier != DDR and Stage.RESERVED <= self.stage < Stage.FREED:
            self.operations.append({"opmagic": 500 + magic, "opcode": _ALLOCS[tier], "ooperands": [magic]})
        return magic

    def op(self, name, opcode, operands, results, attr=None, **options):
        number = sum("line" in each for each in self.named.values())
        op = {"opmagic": 100 + number, "opcode": opcode, "ioperands": operands, "ooperands": results, "attr": attr}
        op |= {"op_attr": {f"op_attr_{key}": value for key, value in options.items()}}
        self._add(name, op | {"file": "kernels/layer.py", "line": 10 + number})
        return results[0]

    def load(self, name, source, offsets, shape, tier, opcode="COPY_IN"):
        tile = self.tensor(shape, tier)
        if self.stage < Stage.MOVED:
            return self.op(name, "VIEW", [source], [tile], [tier, 2, *offsets, 0, 0])
        return self.op(name, opcode, [source], [tile], copy_attr(0, tier, offsets, shape, self._shape(source)))

    def store(self, name, tile, whole, offsets, shape):
        tier = self.tensors[tile]["mem_type"]["asis"]
        if self.stage < Stage.MOVED:
            self.op(name, "ASSEMBLE", [tile], [whole], [tier, 2, *offsets, 0, 0])
        else:
            self.op(name, "COPY_OUT", [tile], [whole], copy_attr(1, tier, offsets, shape, self._shape(whole)))

    def hand_over(self, name, source, destination, event):
        """Set a flag and wait for it, once the block has its flags."""
        queue = {"pipe_id": source, "trig_pipe": destination, "event_id": event}
        self._sync(f"set {name}", "SYNC_SRC", sync_queue=queue)
        self._sync(f"wait {name}", "SYNC_DST", sync_queue=dict(queue))

    def barrier(self, name, opcode):
        self._sync(f"barrier {name}", opcode)

    def _sync(self, name, opcode, **fields):
        if self.stage == Stage.SYNCHRONIZED:
            self._add(name, {"opmagic": 900 + len(self.named), "opcode": opcode, **fields})

    def _add(self, name, op):
        self.named[name] = op
        self.operations.append(op)

    def _shape(self, magic):
        return self.tensors[magic]["shape"]


def copy_attr(direction, tier, offsets, shape, whole, valid=None):
    def entries(sizes):
        return [part for size in sizes for part in (1, [0, size])]

    valid = shape if valid is None else valid
    return [direction, tier, 2, *entries([*offsets, *shape, *whole]), len(valid), *entries(valid), 0]


def softmax(stage, name="TENSOR_softmax_5"):
    """Compute exp(x − the row's maximum) on 16 × 36, in two tiles whose rows are padded to 40."""
    kernel = Kernel(name, stage)
    x, y = kernel.tensor([16, 36], DDR), kernel.tensor([16, 36], DDR)
    kernel.inputs, kernel.outputs = [x], [y]
    rows = 8 if stage else 16
    for k in range(16 // rows):
        tile = kernel.load(f"load {k}", x, [rows * k, 0], [rows, 36], UB)
        kernel.hand_over(f"loaded {k}", MTE2, V, k)
        top_and_scratch = [kernel.tensor([rows, 1], UB), kernel.tensor([rows, 8], UB)]
        top = kernel.op(f"max {k}", "ROWMAX_SINGLE", [tile], top_and_scratch, AXIS=1)
        kernel.barrier(f"max {k}", "BAR.V")
        wide = kernel.op(f"expand {k}", "EXPAND", [top], [kernel.tensor([rows, 36], UB)], EXPANDDIM=1)
        kernel.barrier(f"expand {k}", "BAR.V")
        less = kernel.op(f"sub {k}", "SUB", [tile, wide], [kernel.tensor([rows, 36], UB)])
        kernel.barrier(f"sub {k}", "BAR.V")
        power = kernel.op(f"exp {k}", "EXP", [less], [kernel.tensor([rows, 36], UB)])
        kernel.hand_over(f"computed {k}", V, MTE3, k)
        kernel.store(f"store {k}", power, y, [rows * k, 0], [rows, 36])
    return kernel


def round_trip(stage, name="TENSOR_round_trip_6"):
    """Copy 8 × 16 to the output by way of a scratch tensor, which is read back under another shape."""
    kernel = Kernel(name, stage)
    x, scratch, reshaped, y = (kernel.tensor(shape, DDR) for shape in ([8, 16], [8, 16], [16, 8], [16, 8]))
    kernel.inputs, kernel.outputs = [x], [y]
    tile = kernel.load("load", x, [0, 0], [8, 16], UB)
    kernel.hand_over("loaded", MTE2, MTE3, 0)
    kernel.store("spill", tile, scratch, [0, 0], [8, 16])
    kernel.op("reshape", "RESHAPE", [scratch], [reshaped])
    kernel.hand_over("spilled", MTE3, MTE2, 0)
    tile = kernel.load("reload", reshaped, [0, 0], [16, 8], UB)
    kernel.hand_over("reloaded", MTE2, MTE3, 1)
    kernel.store("store", tile, y, [0, 0], [16, 8])
    return kernel


def product(stage, name="TENSOR_product_7"):
    """Multiply 16 × 32 by 32 × 16, in two steps of depth."""
    kernel = Kernel(name, stage)
    a, b, c = (kernel.tensor(shape, DDR) for shape in ([16, 32], [32, 16], [16, 16]))
    kernel.inputs, kernel.outputs = [a, b], [c]
    whole_a, whole_b = kernel.load("load a", a, [0, 0], [16, 32], L1), kernel.load("load b", b, [0, 0], [32, 16], L1)
    kernel.hand_over("loaded", MTE2, MTE1, 0)
    depth, sums = 16 if stage else 32, []
    for k in range(32 // depth):
        left = kernel.load(f"left {k}", whole_a, [0, depth * k], [16, depth], L0A, "L1_TO_L0A")
        right = kernel.load(f"right {k}", whole_b, [depth * k, 0], [depth, 16], L0B, "L1_TO_L0B")
        kernel.hand_over(f"fed {k}", MTE1, M, k)
        opcode = "A_MULACC_B" if sums else "A_MUL_B"
        sums = [kernel.op(f"multiply {k}", opcode, [left, right, *sums], [kernel.tensor([16, 16], L0C)])]
        kernel.barrier(f"multiply {k}", "BAR.M")
    kernel.hand_over("multiplied", M, FIX, 0)
    kernel.store("store", sums[0], c, [0, 0], [16, 16])
    return kernel
