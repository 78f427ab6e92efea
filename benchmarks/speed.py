"""tilegate's time and memory beside its peers', in one run. Each figure comes from a fresh process on one thread.

python benchmarks/speed.py FOLDER_OF_MODELS [cold] [run] [checks] [scale]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import onnx
from models import FULL_SIZE, chain, dims_of, layers

WORK = Path(__file__).with_name("work.py")
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TVM_NUM_THREADS")
MIB = 2**20


def measured(*command):
    """Processor seconds, peak bytes and what it printed. None if it failed."""
    environment = os.environ | dict.fromkeys(THREADS, "1") | {"ORT_DISABLE_TELEMETRY": "1"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, command)], env=environment, text=True, **streams) as process:
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    return None if status else (usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, printed)


def timed(work, path, dims):
    """The seconds of one of `work.py`'s functions, without imports and set-up."""
    found = measured(WORK, work, path, json.dumps(dims))
    return found and float(found[2])


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")


def row(*cells):
    words = ("cannot" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(words)} |", flush=True)


def cold(models):
    table("Model", "`tilegate check`, s", "TVM, s", "Ratio", "Peak, MiB", "Allowed, MiB")
    ratios = []
    for name, (path, dims) in models.items():
        seconds, peak, _ = measured("-m", "tilegate.cli", "check", path, *(f"--dim={k}={v}" for k, v in dims.items()))
        tvm = measured(WORK, "tvm", path, json.dumps(dims))
        ratios += [seconds / tvm[0]] if tvm else []
        allowed = (3 * path.stat().st_size + 500 * 10**6) // MIB
        row(name, seconds, tvm and tvm[0], ratios[-1] if tvm else "-", f"{peak // MIB:,}", f"{allowed:,}")
    row("Geometric mean", "", "", geometric_mean(ratios) if ratios else None, "", "")


def run(models):
    table("Model", "Simulated, s", "Of that, sanitizers", "ONNX Runtime, s", "Ratio", "`onnx.reference`, s")
    for name, model in models.items():
        simulated, sanitized, theirs, reference = (
            timed(w, *model) for w in ("simulate", "sanitize", "ort", "reference")
        )
        row(name, simulated + sanitized, sanitized, theirs, (simulated + sanitized) / theirs, reference)


def checks(models):
    table("Model", "All checks, s", "No checks, s", "Ratio")
    for name, model in models.items():
        checked, unchecked = timed("checked", *model), timed("unchecked", *model)
        row(name, checked, unchecked, checked / unchecked)


def scale(models):
    table("Growth", "Small, s", "Large, s", "Ratio")
    path, dims = models["minilm"]
    for work, title in (("check", "minilm, batch 1 to 10"), ("compile", "The same, compiling only")):
        small, large = timed(work, path, dims), timed(work, path, dims_of(path, batch=10))
        row(title, small, large, large / small)
    with tempfile.TemporaryDirectory() as folder:
        for title, make, size in (("4 to 40 layers", layers, 4), ("A chain of 5,000 to 50,000 nodes", chain, 5000)):
            seconds = []
            for count in (size, 10 * size):
                onnx.save(make(count), Path(folder, "model.onnx"))
                seconds.append(timed("check", Path(folder, "model.onnx"), {}))
            row(title, *seconds, seconds[1] / seconds[0])


def main(folder, wanted):
    paths = {name: folder / f"{name}.onnx" for name in FULL_SIZE}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        sys.exit(f"{folder} lacks {', '.join(missing)}. See docs/performance.md.")
    # In a child, or each later child would start as large as the largest model.
    models = {name: (path, json.loads(measured(WORK, "dims", path, "{}")[2])) for name, path in paths.items()}
    for part in (cold, run, checks, scale):
        if not wanted or part.__name__ in wanted:
            part(models)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
