"""How good the generated programs are, by the cycle model, on the target `default`.

python benchmarks/machine.py FOLDER_OF_MODELS
"""

import sys
from pathlib import Path

from models import FULL_SIZE, dims_of, matmul
from quantised import quantised

import tilegate


def row(name, graph, **options):
    report = tilegate.check(graph, numerics="end-to-end", probes=0, **options).report
    if report.verdict != "passed":
        sys.exit(f"{name}: {report.summary}")
    [run] = report.runs
    arena = f"{run.arena_bytes / run.live_bytes:.2f}" if run.live_bytes else "-"
    ratios = " | ".join(f"{run.cycles / bound:.2f}" for bound in (run.lower_bound_cycles, run.work_bound_cycles))
    print(f"| {name} | {run.cycles:,} | {ratios} | {arena} |", flush=True)


def main(folder):
    print("| Graph | Cycles | ÷ lower bound | ÷ work bound | DDR arena ÷ live bytes |")
    print("| --- | --- | --- | --- | --- |")
    row("4096³ float16 matmul", matmul(4096))
    for path in [*(folder / f"{name}.onnx" for name in FULL_SIZE), quantised(folder / "resnet50.onnx")]:
        row(path.stem, path, dims=dims_of(path))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
