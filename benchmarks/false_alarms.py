"""Checks random graphs on the built-in targets in turn, and prints each one that does not pass.

python -m benchmarks.false_alarms --count 2000 --jobs 2 [--seed 0] [--keep DIR]

The graphs are valid and no fault is injected, so each line is a false alarm or a fault of tilegate's own. A seed
always gets the same target: `--seed S --count 1` repeats one line.
"""

import argparse
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import tilegate
from tests.support.random_graphs import RandomGraph
from tilegate.targets import builtin_names


@dataclass(frozen=True)
class Outcome:
    seed: int
    target: str
    verdict: str
    summary: str
    witnessed: bool


def check_one(seed: int, keep: Path | None) -> Outcome:
    graph, targets = RandomGraph(seed), builtin_names()
    target = targets[seed % len(targets)]
    report = tilegate.check(graph.model, [graph.inputs], target=target).report
    if keep and report.verdict != "passed":
        keep.mkdir(parents=True, exist_ok=True)
        onnx.save(graph.model, keep / f"{seed}-{target}.onnx")
        np.savez(keep / f"{seed}-{target}-inputs.npz", **graph.inputs)
    return Outcome(seed, target, report.verdict, report.summary, bool(report.witness))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=2000, help="how many graphs to check")
    parser.add_argument("--seed", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to check in")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each graph that does not pass, and its inputs")
    options = parser.parse_args()

    seeds = range(options.seed, options.seed + options.count)
    verdicts: Counter[str] = Counter()
    witnessed = 0
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for outcome in pool.map(partial(check_one, keep=options.keep), seeds):
            verdicts[outcome.verdict] += 1
            witnessed += outcome.witnessed
            if outcome.verdict != "passed":
                print(f"seed {outcome.seed} on {outcome.target}: {outcome.verdict}: {outcome.summary}", flush=True)
    for verdict, count in verdicts.most_common():
        print(f"{count:5} {verdict}")
    print(f"{witnessed:5} of {len(seeds)} had a witness")
    return int(verdicts["passed"] < len(seeds))


if __name__ == "__main__":
    sys.exit(main())
