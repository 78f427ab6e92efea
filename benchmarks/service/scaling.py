"""Jobs a minute with two workers of one slot each, against one."""

import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.service.measuring import seconds_of
from tests.support.cluster import cluster
from tests.support.processes import EXAMPLES
from tilegate.client import Client

GRAPH, JOBS_EACH, TURNS = EXAMPLES / "attention.onnx", 16, 3


def run_batch(client: Client, size: int) -> None:
    spec = client.prepare(GRAPH)
    specs = [spec | {"options": {"name": str(k), "fresh": True}} for k in range(size)]
    if (batch := client.batch(client.submit_batch(specs), wait=280))["verdict"] != "passed":
        raise RuntimeError(batch)


def run_loops(count: int) -> None:
    """What the machine itself allows. If other work has a core, this does not scale either."""
    for loop in [subprocess.Popen([sys.executable, "-c", "sum(range(10**8))"]) for _ in range(count)]:
        loop.wait()


def main() -> None:
    jobs: dict[int, list[float]] = {1: [], 2: []}
    loops: dict[int, list[float]] = {1: [], 2: []}
    with cluster() as servers, servers.api() as api, servers.worker(concurrency=1), Client(api.url) as client:
        for workers in [1, 2] * TURNS:
            with ExitStack() as stack:
                if workers == 2:
                    stack.enter_context(servers.worker(concurrency=1))
                run_batch(client, 4 * workers)  # until each has imported the compiler
                size = JOBS_EACH * workers
                jobs[workers].append(60 * size / seconds_of(partial(run_batch, client, size)))
                loops[workers].append(workers / seconds_of(partial(run_loops, workers)))
    one, two = map(median, jobs.values())
    print(f"{one:.0f} jobs a minute with one worker, {two:.0f} with two: {two / one:.2f} times as many")
    print(f"Two bare loops did {median(loops[2]) / median(loops[1]):.2f} times the work of one")


if __name__ == "__main__":
    main()
