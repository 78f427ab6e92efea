"""PyPTO's dumps, written by hand in its format: one tile is loaded, raised to `exp` and stored."""

import json

UB, L1, L0C, DDR = 0, 1, 4, 15
SHAPE = [8, 16]


def tensor(magic, tier, shaped):
    valid = [[0, size] for size in SHAPE] * shaped
    return {"magic": magic, "rawtensor": magic, "shape": SHAPE, "mem_type": {"asis": tier}, "dynvalidshape": valid}


def op(magic, opcode, source, result, attr=None):
    where = {"file": "kernels/softmax.py", "line": magic - 90}
    return {"opmagic": magic, "opcode": opcode, "ioperands": [source], "ooperands": [result], "attr": attr, **where}


def function(stage):
    window, copy = [2, 0, 0, 0, 0], [0, UB, 2, *[0, 0] * 2, *[0, 8, 0, 16] * 2, 2, [0, 8], [0, 16]]
    load, store = (
        (("CONVERT", [DDR, UB]), ("CONVERT", [UB, DDR])) if stage == 0 else (("COPY_IN", copy), ("COPY_OUT", copy))
    )
    return {
        "func_magicname": "f",
        "graphtype": 1,
        "incasts": [[1, [0]]],
        "outcasts": [[6, [1]]],
        "operations": [
            op(100, "VIEW", 1, 2, [DDR, *window]),
            op(101, load[0], 2, 3, load[1]),
            op(102, "EXP", 3, 4),
            op(103, store[0], 4, 5, store[1]),
            op(104, "ASSEMBLE", 5, 6, [DDR, *window]),
        ],
        "tensors": [tensor(magic, UB if magic in (3, 4) else DDR, stage == 2) for magic in range(1, 7)],
        "rawtensors": [{"rawmagic": magic, "datatype": 7} for magic in range(1, 7)],
    }


def write_dumps(folder, stages, damaged=None, part=None, index=0, **changes):
    """Write a dump for each name, at its stage. In the one named `damaged`, change one entry of `part`."""
    for name, stage in stages.items():
        dumped = function(stage)
        if name == damaged:
            dumped[part][index] |= changes
        (folder / f"{name}.json").write_text(json.dumps({"version": "2.0", "functions": [dumped]}))
