"""Finds the smallest change to one layer's weights that a default check catches, and blames on the pass that made it.

python -m benchmarks.sensitivity MODEL.onnx ... [--jobs 2] [--verbose]

A plug-in pass multiplies the weights of one layer by 1 + x, for x on a grid of 1 and 3 times each power of ten. Each
figure is the worst of the first, the middle and the last layer. Under "split", the pass also deals that layer's weights
into two halves, applies each, and adds the results. That is sound, and gives the fault rounding noise to hide in. With
x = 0 it must pass, or the cell says "false alarm".

In a quantised model, the pass moves one zero point by one step, again in the first, the middle and the last place.
"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tilegate
from tilegate.ir import Constant, Module, Op, Value
from tilegate.ir.rewrite import map_graph_ops, with_attrs
from tilegate.plugins import Plugin

PASS = "nudge"
GRID = (1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0)
AIM = GRID.index(1e-5)
LINEAR = ("MatMul", "Gemm", "Conv", "ConvTranspose")
MOVEMENT = ("transpose", "reshape", "slice", "cast")
# For each op that takes integers: the positions of a tensor and of its zero point.
ZERO_POINTS = {"DequantizeLinear": [(0, 2)], "MatMulInteger": [(0, 2), (1, 3)], "ConvInteger": [(0, 2), (1, 3)]}


@dataclass(frozen=True)
class Nudge:
    """What the pass does to one layer, which is known by its position among the weighted ones."""

    layer: int
    change: float
    split: bool

    def parts(self, weights: np.ndarray) -> list[np.ndarray]:
        """Scale the weights, and return arrays that add up to them exactly."""
        scaled = (weights.astype(np.float64) * (1 + self.change)).astype(weights.dtype)
        if not self.split:
            return [scaled]
        first = np.random.default_rng(0).random(weights.shape) < 0.5
        return [scaled * first, scaled * ~first]


def onnx_layers(model: onnx.ModelProto, split: bool) -> list[onnx.NodeProto]:
    held = {each.name for each in model.graph.initializer}
    kinds = LINEAR if split else (*LINEAR, "LSTM", "GRU", "RNN")
    return [node for node in model.graph.node if node.op_type in kinds and node.input[1] in held]


def nudge_onnx(nudge: Nudge, model: onnx.ModelProto) -> onnx.ModelProto:
    node = onnx_layers(model, nudge.split)[nudge.layer]
    parts = nudge.parts(_held(model, node.input[1]))
    names = [f"{node.input[1]}.part{k}" for k in range(len(parts))]
    model.graph.initializer.extend(map(numpy_helper.from_array, parts, names))
    node.input[1] = names[0]
    if nudge.split:
        result = node.output[0]
        other = helper.make_node(node.op_type, [node.input[0], names[1]], [f"{result}.part1"], f"{node.name}.part1")
        other.attribute.extend(node.attribute)
        node.output[0] = f"{result}.part0"
        total = helper.make_node("Add", [node.output[0], other.output[0]], [result], f"{node.name}.sum")
        _insert(model, list(model.graph.node).index(node) + 1, other, total)
    return model


def ir_layers(module: Module) -> list[tuple[Op, list[Op]]]:
    """List each matmul of weights, with the ops that lead from the constant to one of its operands."""
    layers = []
    for function in module.functions.values():
        makers = {value.name: op for op in function.body.walk() for value in op.results}
        for op in (op for op in function.body.walk() if op.kind == "matmul"):
            for chain in ([makers[name]] for name in op.operands if name in makers):
                while chain[0].kind in MOVEMENT and chain[0].operands[0] in makers:
                    chain.insert(0, makers[chain[0].operands[0]])
                if chain[0].kind == "const":
                    layers.append((op, chain))
    return layers


def nudge_ir(nudge: Nudge, module: Module) -> Module:
    matmul, chain = ir_layers(module)[nudge.layer]
    constant, *movement = chain

    def copy(op: Op, suffix: str, *operands: str) -> Op:
        return replace(op, operands=operands, results=(Value(f"{op.result.name}.{suffix}", op.result.type),))

    ops, products = [], []
    for k, part in enumerate(nudge.parts(constant.attrs["value"].array)):
        ops.append(copy(with_attrs(constant, value=Constant(part)), f"part{k}"))
        for op in movement:
            ops.append(copy(op, f"part{k}", ops[-1].result.name, *op.operands[1:]))
        operands = [ops[-1].result.name if name == chain[-1].result.name else name for name in matmul.operands]
        ops.append(copy(matmul, f"part{k}", *operands))
        products.append(ops[-1].result.name)
    if nudge.split:
        ops.append(Op("add", tuple(products), matmul.results, origin=matmul.origin))
    else:
        ops[-1] = replace(ops[-1], results=matmul.results)
    return map_graph_ops(module, lambda op: ops if op is matmul else [op])


def zero_points(model: onnx.ModelProto, of_weights: bool) -> list[tuple[onnx.NodeProto, int]]:
    """List each node that reads a zero point of weights, or else of an activation, with that input's position."""
    held = {each.name: each for each in model.graph.initializer}

    def is_wanted(tensor: str) -> bool:
        return len(held[tensor].dims) > 1 if of_weights and tensor in held else not of_weights and tensor not in held

    return [
        (node, point)
        for node in model.graph.node
        for tensor, point in ZERO_POINTS.get(node.op_type, ())
        if any(node.input[point : point + 1]) and is_wanted(node.input[tensor])
    ]


def step_zero_point(of_weights: bool, place: int, model: onnx.ModelProto) -> onnx.ModelProto:
    """Move one zero point by a step, for one reader. Of weights with one for each channel, move only the first."""
    node, position = zero_points(model, of_weights)[place]
    old, new = node.input[position], f"{node.input[position]}.stepped"
    if any(each.name == old for each in model.graph.initializer):
        points = _held(model, old).copy()
        points.flat[0] += 1 if points.flat[0] < np.iinfo(points.dtype).max else -1
        model.graph.initializer.append(numpy_helper.from_array(points, new))
    else:  # from DynamicQuantizeLinear, which makes uint8
        model.graph.initializer.append(numpy_helper.from_array(np.array(1, np.uint8), f"{old}.step"))
        _insert(model, list(model.graph.node).index(node), helper.make_node("Add", [old, f"{old}.step"], [new]))
    node.input[position] = new
    return model


def _held(model: onnx.ModelProto, name: str) -> np.ndarray:
    return numpy_helper.to_array(next(each for each in model.graph.initializer if each.name == name))


def _insert(model: onnx.ModelProto, position: int, *nodes: onnx.NodeProto) -> None:
    for node in reversed(nodes):
        model.graph.node.insert(position, node)


@dataclass(frozen=True)
class Trial:
    """The checks of one model."""

    path: Path
    verbose: bool

    def catches(self, level: str, rewrite: Callable, what: str) -> bool:
        """Tell whether a default check fails for the values that this pass changed. Raises for any other failure."""
        plugin = Plugin()
        register = plugin.onnx_pass(PASS) if level == "ONNX" else plugin.ir_pass(PASS, after="simplify")
        register(lambda graph: rewrite(graph))
        report = tilegate.check(self.path, plugins=[plugin]).report
        if self.verbose:
            print(f"{self.path}, {level}, {what}: {report.verdict}: {report.summary}", file=sys.stderr, flush=True)
        if report.verdict == "passed":
            return False
        if not any(row.name == PASS and row.numerics.status == "failed" for row in report.passes):
            raise RuntimeError(f"{self.path}, {level}, {what}: {report.summary}")
        return report.blame.pass_ == PASS

    def smallest(self, level: str, layers: int, split: bool) -> str:
        """Find the least change on the grid that is caught in each of three layers."""

        def caught(layer: int, change: float) -> bool:
            nudge = Nudge(layer, change, split)
            return self.catches(level, partial(nudge_onnx if level == "ONNX" else nudge_ir, nudge), str(nudge))

        if not layers:
            return "–"
        first, *others = chosen = _three(layers)
        if split and any(caught(layer, 0) for layer in chosen):
            return "false alarm"
        least = _climb(partial(caught, first), AIM)
        if least == AIM:
            while least > 0 and caught(first, GRID[least - 1]):
                least -= 1
        for layer in others:
            least = _climb(partial(caught, layer), least)
        return f"{GRID[least]:.0e}".replace("e-0", "e-") if least < len(GRID) else "missed"

    def steps_caught(self, model: onnx.ModelProto, of_weights: bool) -> str:
        places = _three(len(zero_points(model, of_weights)))
        what = f"zero point of {'weights' if of_weights else 'activation'}"
        caught = [self.catches("ONNX", partial(step_zero_point, of_weights, k), f"{what} {k}") for k in places]
        return f"{sum(caught)} of {len(caught)}" if places else "–"

    def cells(self) -> Iterator[str]:
        model = onnx.load(self.path)
        yield str(self.path.parent.name if self.path.stem == "model" else self.path.stem)
        has_float_layers = bool(onnx_layers(model, split=False))
        in_ir = len(ir_layers(tilegate.compile_graph(self.path, until="simplify"))) if has_float_layers else 0
        for split in (False, True):
            yield self.smallest("ONNX", len(onnx_layers(model, split)), split)
            yield self.smallest("IR", in_ir, split)
        yield self.steps_caught(model, of_weights=False)
        yield self.steps_caught(model, of_weights=True)


def _three(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1}) if count else []


def _climb(caught: Callable[[float], bool], start: int) -> int:
    """Return the first position on the grid, from `start` up, whose change is caught."""
    return next((k for k in range(start, len(GRID)) if caught(GRID[k])), len(GRID))


def row_of(trial: Trial) -> str:
    return _row(list(trial.cells()))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL.onnx")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to check in")
    parser.add_argument("--verbose", action="store_true", help="print each check's summary to standard error")
    options = parser.parse_args()

    columns = ("Model", "ONNX pass", "IR pass", "ONNX, split", "IR, split", "Activation's zero point", "Weights'")
    print(_row(columns), _row(["---"] * len(columns)), sep="\n", flush=True)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for row in pool.map(row_of, [Trial(path, options.verbose) for path in options.models]):
            print(row, flush=True)


if __name__ == "__main__":
    main()
