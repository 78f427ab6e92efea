"""How good the generated programs are, by the cycle model, on the target `default`.

python benchmarks/machine.py FOLDER_OF_MODELS
"""

import sys
from pathlib import Path

from models import FULL_SIZE, dims_of, matmul

import tilegate


def row(name, graph, **options):
    runs = []
    for level in (1, 0):
        report = tilegate.check(graph, opt_level=level, numerics="end-to-end", **options).report
        if report.verdict != "passed":
            sys.exit(f"{name}, at -O{level}: {report.summary}")
        runs.append(report.runs[0])
    best, plain = runs
    arena = f"{best.arena_bytes / best.live_bytes:.2f}" if best.live_bytes else "-"
    ratios = (f"{run.cycles / run.lower_bound_cycles:.2f}" for run in (best, plain))
    print(f"| {name} | {best.cycles:,} | {' | '.join(ratios)} | {arena} |", flush=True)


def main(folder):
    print("| Graph | Cycles | ÷ lower bound | The same at `-O0` | DDR arena ÷ live bytes |")
    print("| --- | --- | --- | --- | --- |")
    row("4096³ float16 matmul", matmul(4096))
    for name in FULL_SIZE:
        row(name, folder / f"{name}.onnx", dims=dims_of(folder / f"{name}.onnx"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
