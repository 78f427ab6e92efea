"""`tilegate reduce` beside `polygraphy debug reduce`, on the same failure.

    python benchmarks/reduction.py MODEL.onnx...

Each model's inputs are `inputs-0.npz` beside it. The failure is this file's plug-in pass, and polygraphy is given
`tilegate check` with it as the command that tells a bad model from a good one.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from tilegate.ir.rewrite import map_graph_ops
from tilegate.plugins import Plugin

BIN = Path(sys.executable).parent
BLAME = "The pass add-as-max breaks values-unchanged"

plugin = Plugin()


@plugin.ir_pass("add-as-max", after="simplify")
def add_as_max(module):
    """Miscompiles the sum of two computed tensors of one shape: a residual connection."""
    types, weights = module.main.types, {op.result.name for op in module.main.ops if op.kind == "const"}

    def is_residual(op):
        shapes = [types[name].shape for name in op.operands if name in types and name not in weights]
        return op.kind == "add" and len(shapes) == 2 and shapes[0] == shapes[1] and len(shapes[0]) > 2

    return map_graph_ops(module, lambda op: [replace(op, kind="max") if is_residual(op) else op])


def ours(model, small):
    inputs = model.with_name("inputs-0.npz")
    return [BIN / "tilegate", "reduce", model, "--inputs", inputs, "--plugin", __file__, "-o", small]


def polygraphy(model, small):
    from polygraphy.json import save_json

    inputs = dict(np.load(model.with_name("inputs-0.npz")))
    save_json([inputs], small.with_name("inputs.json"))
    shapes = [f"{name}:{str(list(value.shape)).replace(' ', '')}" for name, value in inputs.items()]
    flags = ["--load-inputs", "inputs.json", "--model-input-shapes", *shapes, "--fail-regex", BLAME]
    check = [BIN / "tilegate", "check", "polygraphy_debug.onnx", "--plugin", __file__, "--pass-limit", "5"]
    return [BIN / "polygraphy", "debug", "reduce", model, "-o", small, "--mode", "bisect", *flags, "--check", *check]


def measure(command_for, model):
    with tempfile.TemporaryDirectory() as folder:
        command = command_for(model.resolve(), small := Path(folder, "small.onnx"))
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        return len(onnx.load(small).graph.node), time.perf_counter() - start


def main(models):
    print("| Model | Nodes | tilegate | polygraphy | Time ratio |\n| --- | --- | --- | --- | --- |")
    for model in models:
        (left, seconds), (their_left, their_seconds) = measure(ours, model), measure(polygraphy, model)
        cells = [f"{left} left in {seconds:.1f} s", f"{their_left} left in {their_seconds:.1f} s"]
        size = len(onnx.load(model).graph.node)
        print(f"| {model.parent.name} | {size} | {' | '.join(cells)} | {seconds / their_seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
