"""On-chip memory for activations on `edge-int8`, beside Arm's Vela on an Ethos-U55, both optimising for size.

python benchmarks/vela.py MODEL.tflite ...
"""

import csv
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tilegate
from tilegate.ir.dims import ranges_of
from tilegate.ir.sizes import evaluate
from tilegate.ops.layout import tensor_bytes
from tilegate.targets import builtin

KIB = 1024
TARGET = "edge-int8"


def velas_peak(path):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--accelerator-config", "ethos-u55-128", "--optimise", "Size", "--output-dir", folder]
        subprocess.run([sys.executable, "-m", "ethosu.vela", *flags, path], check=True, capture_output=True)
        [summary] = Path(folder).glob("*.csv")
        [row] = csv.DictReader(summary.read_text().splitlines())
    return float(row["sram_memory_used"]) * KIB


def our_run(path):
    """Check the model. Give its run, and the bytes that it spills off the chip."""
    how = {"target": TARGET, "optimise": "size"}
    report = tilegate.check(path, forbid_host=True, **how).report
    if report.verdict != "passed":
        sys.exit(f"{path}: {report.summary}")
    return report.runs[0], spilled_bytes(tilegate.compile_graph(path, **how))


def spilled_bytes(module):
    """Add up the tensors that one kernel leaves off the chip for another."""
    main, sizes = module.main, dict.fromkeys(ranges_of(module), 1)
    storage = {name: name for name in main.types}
    for op in (op for op in main.ops if op.kind == "reshape"):
        storage[op.result.name] = storage[op.operands[0]]
    calls = [op for op in main.ops if op.kind == "call"]
    read = {storage[name] for op in calls for name in op.operands}
    passed_on = (value for op in main.ops if op.kind in ("call", "loop") for value in op.results if value.name in read)
    off_chip = builtin(TARGET).off_chip
    return sum(evaluate(tensor_bytes(value.type), sizes) for value in passed_on if value.type.tier == off_chip)


def main(paths):
    print("| Model | SRAM, KiB | Vela's | Ratio | Tiles in UB, KiB | Spilled to DDR |")
    print("| --- | --- | --- | --- | --- | --- |")
    ratios = []
    for path in paths:
        (run, spilled), theirs = our_run(path), velas_peak(path)
        ours, tiles = run.peak_bytes["SRAM"], run.peak_bytes["UB"]
        ratios.append(ours / theirs)
        name = path.parent.name if path.stem == "model" else path.stem
        print(f"| {name} | {ours / KIB:.2f} | {theirs / KIB:.2f} | {ratios[-1]:.2f} | {tiles / KIB:.1f} | {spilled} |")
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main([Path(each) for each in sys.argv[1:]])
