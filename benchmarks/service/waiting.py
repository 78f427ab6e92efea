"""What idle waiters cost the API, and how soon one hears of its job's end. `--sqlite` leaves Postgres out."""

import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from random import uniform
from statistics import median
from urllib.parse import urlsplit

from benchmarks.service.measuring import Connection, cpu_seconds, p95, seconds_of
from tests.support.cluster import cluster
from tests.support.stores import enqueue, open_store
from tilegate.service.server import allow_many_connections
from tilegate.store.store import Store

WAITERS, IDLE_SECONDS, GETS, ENDINGS = 2000, 30, 1000, 30


def hold(url: str, path: str) -> socket.socket:
    address = urlsplit(url)
    connection = socket.create_connection((address.hostname, address.port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode())
    return connection


def until_idle(pid: int) -> None:
    while True:
        before = cpu_seconds(pid)
        time.sleep(2)
        if cpu_seconds(pid) - before < 0.3:
            return


def get_seconds(urls: Sequence[str], path: str) -> list[float]:
    """Time a `GET` on each API, taking turns."""
    connections = [Connection(url) for url in urls]
    turns = [[seconds_of(lambda each=each: each.ask("GET", path)) for each in connections] for _ in range(GETS)]
    return [median(times) for times in zip(*turns, strict=True)]


def seconds_to_hear(store: Store, url: str) -> float:
    job_id = enqueue(store, "graph")
    with hold(url, f"/v1/jobs/{job_id}?wait=600") as waiter:
        time.sleep(uniform(1.5, 2))  # past the quicker polls that follow a waiter's coming
        store.jobs.cancel(job_id)
        return seconds_of(lambda: waiter.recv(1))


def main() -> None:
    allow_many_connections()
    with cluster() as servers, ExitStack() as stack:
        if "--sqlite" in sys.argv:
            servers.urls = servers.migrated(f"sqlite:///{servers.folder}/jobs.db")
        store = stack.enter_context(closing(open_store(servers.folder, **servers.urls)))
        ids = [enqueue(store, "graph") for _ in range(WAITERS)]
        crowded, empty = (stack.enter_context(servers.api()) for _ in range(2))
        for number, job_id in enumerate(ids):
            stack.enter_context(hold(crowded.url, f"/v1/jobs/{job_id}{'/events' if number % 2 else '?wait=3600'}"))
        until_idle(pid := crowded.process.pid)
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        print(f"{WAITERS:,} waiters, half on event streams: {(cpu_seconds(pid) - before) / IDLE_SECONDS:.1%} of a core")
        among, alone = get_seconds([crowded.url, empty.url], f"/v1/jobs/{ids[0]}")
        print(f"A job's GET: {1000 * among:.1f} ms, {among / alone:.2f} of its time with none")
        heard = [1000 * seconds_to_hear(store, crowded.url) for _ in range(ENDINGS)]
        print(f"An end is heard in {median(heard):.0f} ms; p95 {p95(heard):.0f} ms; at most {max(heard):.0f} ms")


if __name__ == "__main__":
    main()
