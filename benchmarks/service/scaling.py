"""Jobs a minute with two workers of one slot each, against one."""

from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.service.measuring import seconds_of
from tests.support.cluster import cluster
from tests.support.processes import EXAMPLES
from tilegate.client import Client

GRAPH, JOBS_EACH, TURNS = EXAMPLES / "attention.onnx", 8, 3


def run_batch(client: Client, graph: Path, size: int) -> None:
    specs = [client.prepare(graph, options={"name": str(k), "fresh": True}) for k in range(size)]
    if (batch := client.batch(client.submit_batch(specs), wait=280))["verdict"] != "passed":
        raise RuntimeError(batch)


def main() -> None:
    rates: dict[int, list[float]] = {1: [], 2: []}
    with cluster() as servers, servers.api() as api, servers.worker(concurrency=1), Client(api.url) as client:
        for workers in [1, 2] * TURNS:
            with ExitStack() as stack:
                if workers == 2:
                    stack.enter_context(servers.worker(concurrency=1))
                run_batch(client, GRAPH, 3 * workers)  # until each has imported the compiler
                size = JOBS_EACH * workers
                rates[workers].append(60 * size / seconds_of(lambda size=size: run_batch(client, GRAPH, size)))
    one, two = map(median, rates.values())
    print(f"{one:.0f} jobs a minute with one worker, {two:.0f} with two: {two / one:.2f} times as many")


if __name__ == "__main__":
    main()
