"""Submissions a second, with a token and from four connections, against a bare route that inserts one row."""

import json
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx

from benchmarks.service.measuring import Connection, cpu_seconds
from tests.support.cluster import cluster
from tests.support.processes import EXAMPLES, Daemon
from tilegate.client import Client
from tilegate.store.database import Database
from tilegate.store.tokens import Tokens

CONNECTIONS, TURNS, SECONDS = 4, 12, 0.5
LABELS = {"project": "vision", "branch": "main", "commit": "c1"}


def hammer(request: httpx.Request) -> int:
    connection, count, end = Connection(str(request.url)), 0, time.monotonic() + SECONDS
    body, headers = request.read(), dict(request.headers)
    while time.monotonic() < end:
        connection.ask("POST", request.url.path, body, headers)
        count += 1
    return count


def measure(contenders: dict[str, tuple[Daemon, httpx.Request]]) -> None:
    """They take short turns, so that a busy moment falls on all."""
    counts, cpu = Counter[str](), dict.fromkeys(contenders, 0.0)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for _, request in contenders.values():
            hammer(request)
        for name, (server, request) in list(contenders.items()) * TURNS:
            before = cpu_seconds(server.process.pid)
            counts[name] += sum(pool.map(hammer, [request] * CONNECTIONS))
            cpu[name] += cpu_seconds(server.process.pid) - before
    for name, count in counts.items():
        rate, share = count / (TURNS * SECONDS), count / counts["bare route"]
        print(f"{name:12}{rate:6.0f} a second, {share:.2f} of bare; {1000 * cpu[name] / count:.2f} ms of CPU each")


def main() -> None:
    with cluster() as servers:
        url, graph = servers.urls["database_url"], EXAMPLES / "mlp.onnx"
        with closing(Database(url)) as database:
            _, token = Tokens(database).create("benchmark", ["submit"])
        with servers.api() as api, Daemon(sys.executable, "-m", "benchmarks.service.bare", url) as bare:
            with Client(api.url, token) as client:
                spec = client.prepare(graph, options=LABELS)
            jobs, headers = f"{api.url}/v1/jobs", {"Authorization": f"Bearer {token}"}
            parts = {"graph": (graph.name, graph.read_bytes()), "options": (None, json.dumps(LABELS))}
            measure(
                {
                    "bare route": (bare, httpx.Request("POST", f"{bare.url}/rows", json={"name": "model"})),
                    "by digest": (api, httpx.Request("POST", jobs, json=spec, headers=headers)),
                    "multipart": (api, httpx.Request("POST", jobs, files=parts, headers=headers)),
                }
            )


if __name__ == "__main__":
    main()
