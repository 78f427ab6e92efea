"""Measures the fuzzer: graphs a second, what they cover, and how soon it finds each faulty plug-in.

python benchmarks/fuzzing.py [--graphs 1000] [--jobs 2] [PLUGIN.py…]

Its peer is the loop that the simplest fuzzer has: ONNX Runtime on each graph, with its optimiser off and then on.
"""

import argparse
import math
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import onnx
from onnxruntime import InferenceSession

from tilegate.frontends.onnx.registry import OPS
from tilegate.frontends.onnx.sessions import start_session
from tilegate.fuzz import Plan, fuzz
from tilegate.fuzz.graphs import draw_graph
from tilegate.fuzz.plan import Subject
from tilegate.report.fuzzing import Tally

PLUGIN_SECONDS = 60


class Found(Exception):
    pass


def throughput(graphs: int, jobs: int) -> Tally:
    began = time.perf_counter()
    drawn = [draw_graph(seed) for seed in range(graphs)]
    drawing = time.perf_counter() - began
    for graph in drawn:
        for start in (start_session, InferenceSession):
            with suppress(Exception):  # its optimiser fails on a few
                start(graph.model.SerializeToString()).run(None, graph.inputs)
    peer = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        tally = fuzz(Plan(), Path(folder), seconds=math.inf, numbers=range(graphs), jobs=jobs)
    print(f"Drawing alone: {graphs / drawing:.0f} graphs a second, on one core")
    print(f"With ONNX Runtime's two runs: {graphs / peer:.0f}")
    print(
        f"With a whole check: {graphs / tally.seconds:.1f} on {jobs} cores, {tally.seconds * jobs / peer:.0f}× its time"
    )
    return tally


def coverage(tally: Tally) -> None:
    ours = {name for (domain, name), entry in OPS.items() if not domain and not entry.on_host}
    attributes = {f"{name}.{each}" for name in tally.ops for each in onnx.defs.get_schema(name).attributes}
    print(f"Ops: {len(tally.ops)}, and {len(ours & tally.ops.keys())} of the {len(ours)} that run on the NPU")
    print(f"Attributes: {len(attributes & tally.attributes.keys())} of those ops' {len(attributes)}")
    print("Not drawn:", *sorted(ours - tally.ops.keys()))


def time_to_find(plugin: Path, target: str, jobs: int) -> str:
    def watch(tally: Tally) -> None:
        if tally.failures:
            raise Found(f"{next(iter(tally.failures))} after {tally.seconds:.0f} s and {tally.graphs} graphs")

    plan = Plan((Subject(target, (plugin,)),), reduce_seconds=0)
    with tempfile.TemporaryDirectory() as folder:
        try:
            tally = fuzz(plan, Path(folder), seconds=PLUGIN_SECONDS, numbers=range(sys.maxsize), jobs=jobs, watch=watch)
        except Found as found:
            return str(found)
    return f"nothing in {tally.graphs} graphs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plugins", type=Path, nargs="*", help="faulty plug-ins, each to be fuzzed for a minute")
    parser.add_argument("--graphs", type=int, default=1000, help="how many to time; 0 times none")
    parser.add_argument("--target", default="default", help="for the plug-ins")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    if options.graphs:
        coverage(throughput(options.graphs, options.jobs))
    for plugin in options.plugins:
        print(f"{plugin}: {time_to_find(plugin, options.target, options.jobs)}", flush=True)


if __name__ == "__main__":
    main()
