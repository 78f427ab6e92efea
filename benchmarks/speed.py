"""tilegate's time and memory beside its peers', in one run. Each figure comes from a fresh process.

python benchmarks/speed.py FOLDER_OF_MODELS [cold] [recheck] [run] [start] [decode] [scale]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import onnx
from models import DECODERS, FULL_SIZE, chain, layers

HERE = Path(__file__).parent
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TVM_NUM_THREADS")
TVM_TAKES = FULL_SIZE[:4]  # it cannot import the others
RECHECKED = ("minilm", "resnet50")
MB = 10**6


class Usage(NamedTuple):
    seconds: float  # of processor time
    wall: float
    peak: int
    printed: str


def measured(*command, cores=1, **variables):
    environment = os.environ | dict.fromkeys(THREADS, "1") | {"ORT_DISABLE_TELEMETRY": "1", "TILEGATE_CACHE": ""}
    allowed, began = sorted(os.sched_getaffinity(0))[-cores:], time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, command)],
        env=environment | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    ) as process:
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}\n{printed[-1000:]}")
    return Usage(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss * 1024, printed)


def checked(path, dims, *flags, **how):
    return measured("-m", "tilegate.cli", "check", path, *(f"--dim={k}={v}" for k, v in dims.items()), *flags, **how)


def worked(work, path, dims):
    """Run one of `work.py`'s functions."""
    return measured(HERE / "work.py", work, path, json.dumps(dims))


def timed(work, path, dims):
    """The seconds that one of them takes, without imports and set-up."""
    return float(worked(work, path, dims).printed)


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")


def row(*cells):
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def cold(models):
    table("Model", "`check`, s", "TVM, s", "Ratio", "Wall time on two cores ÷ one", "Peak, MB")
    ratios = []
    for name in TVM_TAKES:
        one, two, tvm = checked(*models[name]), checked(*models[name], cores=2), worked("tvm", *models[name])
        ratios.append((one.seconds / tvm.seconds, two.wall / one.wall))
        row(name, one.seconds, tvm.seconds, *ratios[-1], f"{one.peak // MB:,}")
    row("Geometric mean", "", "", *map(geometric_mean, zip(*ratios, strict=True)), "")


def with_late_pass(path, dims, altered, cache):
    """The seconds of a check with a plug-in that alters so many kernels."""
    return checked(path, dims, "--cache", cache, "--plugin", HERE / "late_pass.py", ALTER=str(altered)).seconds


def recheck(models):
    table("Model", "Since the last check", "Empty cache, s", "Warm, s", "Ratio")
    for name in RECHECKED:
        path, dims = models[name]
        with tempfile.TemporaryDirectory() as folder:
            late, idle = Path(folder, "late"), Path(folder, "idle")
            first, again = with_late_pass(path, dims, 2, late), with_late_pass(path, dims, 1, late)
            row(name, "A late plug-in alters one kernel differently", first, again, again / first)
            with_late_pass(path, dims, 0, idle)
            again = with_late_pass(path, dims, 1, idle)
            row(name, "A late plug-in that did nothing alters one", first, again, again / first)
            worked("reweigh", path, {"into": str(other := Path(folder, "other.onnx"))})
            first, same, reweighed = (checked(each, dims, "--cache", folder).seconds for each in (path, path, other))
            row(name, "Nothing changed", first, same, same / first)
            row(name, "Every weight changed", first, reweighed, reweighed / first)


def run(models):
    table("Model", "Simulated, s", "Of that, sanitizers", "ONNX Runtime, s", "Ratio")
    for name in FULL_SIZE:
        simulated, sanitized, theirs = json.loads(worked("run", *models[name]).printed)
        row(name, simulated + sanitized, sanitized, theirs, (simulated + sanitized) / theirs)


def start(_):
    table("`check examples/mlp.onnx`, s", "`import onnx, onnxruntime`, s", "Ratio")
    pairs = [
        (checked(HERE.parent / "examples/mlp.onnx", {}), measured("-c", "import onnx, onnxruntime")) for _ in range(5)
    ]
    ours, theirs = (min(each.seconds for each in side) for side in zip(*pairs, strict=True))
    row(ours, theirs, ours / theirs)


def decode(models):
    table("Model", "`check`, s", "File, MB", "Peak, MB", "÷ (2 × file + 500 MB)")
    for name in DECODERS:
        usage, size = checked(*models[name]), models[name][0].stat().st_size
        row(name, usage.seconds, size // MB, f"{usage.peak // MB:,}", usage.peak / (2 * size + 500 * MB))


def scale(models):
    table("Ten times the", "Small, s", "Large, s", "Ratio")
    path, dims = models["minilm"]
    small, large = (timed("check", path, dims | {"batch_size": batch}) for batch in (1, 10))
    row("Batch of minilm", small, large, large / small)
    with tempfile.TemporaryDirectory() as folder:
        for title, make, size in (("Layers, from 4", layers, 4), ("Nodes of a chain, from 1,000", chain, 1000)):
            seconds = []
            for count in (size, 10 * size):
                onnx.save(make(count), Path(folder, "model.onnx"))
                seconds.append(timed("check", Path(folder, "model.onnx"), {}))
            row(title, *seconds, seconds[1] / seconds[0])


def main(folder, wanted):
    paths = {name: folder / f"{name}.onnx" for name in (*FULL_SIZE, *DECODERS)}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        sys.exit(f"{folder} lacks {', '.join(missing)}. benchmarks/get_models.py writes them.")
    # In a child, or each later child would start as large as the largest model.
    models = {name: (path, json.loads(worked("dims", path, {}).printed)) for name, path in paths.items()}
    for part in (cold, recheck, run, start, decode, scale):
        if not wanted or part.__name__ in wanted:
            part(models)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
