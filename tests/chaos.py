"""Sends jobs through Postgres, Redis, the API and two workers while each is hurt in turn, and audits the result.

    python -m tests.chaos [--jobs 500] [--rounds 3]

Every process is this script's own. The exit status is 1 if a job was lost, made twice, ended twice, left stuck or
wrongly judged. Filling the blob store takes the right to mount a tmpfs, and without that it is reported as not run.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import httpx
import psycopg
from redis import Redis

from tests.support.cluster import cluster
from tests.support.processes import EXAMPLES, eventually, is_alive
from tests.support.servers import free_port
from tilegate.client import Client
from tilegate.errors import Rejected
from tilegate.store.blobs.storage import digest_of, place_of
from tilegate.store.jobs.state_machine import LEASE_SECONDS, MAX_LOSSES
from tilegate.store.postgres import STATEMENT_SECONDS

# The database itself notes each write of an outcome, so the audit does not take the service's word for it.
AUDIT = """
CREATE TABLE endings (job_id text);
CREATE FUNCTION note_ending() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO endings VALUES (NEW.id); RETURN NULL; END';
CREATE TRIGGER ending AFTER UPDATE OF state, verdict, report, finished ON jobs FOR EACH ROW
    WHEN (NEW.finished IS NOT NULL OR OLD.finished IS NOT NULL) EXECUTE FUNCTION note_ending();
"""
STUCK_SECONDS = 5 * LEASE_SECONDS  # with no job ending
GRAPH = EXAMPLES / "mlp.onnx"
BROKEN_EVERY = 7  # so many jobs apart, a fault is injected, and the right verdict is `failed`
DISK_BYTES_A_JOB = 100_000


class Victims:
    """The service, and each way to hurt it. A fault returns once what it stopped runs again."""

    def __init__(self, servers, stack, jobs):
        self.servers, self.stack, self.port = servers, stack, free_port()
        self.blobs = servers.folder / "blobs"
        self.has_its_own_disk = stack.enter_context(small_disk(self.blobs, 2**24 + DISK_BYTES_A_JOB * jobs))
        self.api = stack.enter_context(servers.api(self.port))
        self.workers = [stack.enter_context(servers.worker()) for _ in range(2)]

    def faults(self):
        return {
            "kill the first worker": partial(self.stop_worker, 0, signal.SIGKILL),
            "empty Redis": self.empty_redis,
            "kill the API": self.kill_api,
            "kill Postgres": self.kill_postgres,
            "freeze a worker past its lease": self.freeze_worker,
            "kill the second worker": partial(self.stop_worker, 1, signal.SIGKILL),
            "kill Redis": self.kill_redis,
            "cut the connections to Postgres": self.cut_connections,
            "drain a worker": partial(self.stop_worker, 0, signal.SIGTERM),
            "freeze Postgres": self.freeze_postgres,
            "fill the blob store": self.fill_blob_store,
            "damage a blob": self.damage_blob,
        }

    def sql(self, statement):
        with psycopg.connect(self.servers.urls["database_url"], autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def until_busy(self, worker=None):
        """A fault that hits nobody at work shows little."""
        name = f"%:{worker.process.pid}" if worker else "%"
        busy = f"SELECT 1 FROM jobs WHERE state = 'running' AND worker LIKE '{name}'"
        with suppress(AssertionError):  # the other may have taken every job
            eventually(lambda: self.sql(busy), seconds=5)

    def stop_worker(self, which, how):
        self.until_busy(worker := self.workers[which])
        worker.process.send_signal(how)
        worker.process.wait(60)
        self.workers[which] = self.stack.enter_context(self.servers.worker())

    def freeze_worker(self):
        self.until_busy(worker := self.workers[1])
        worker.process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(LEASE_SECONDS + 4)
        finally:
            worker.process.send_signal(signal.SIGCONT)

    def kill_api(self):
        self.api.process.kill()
        self.api.process.wait()
        self.api = self.stack.enter_context(self.servers.api(self.port))

    def kill_postgres(self):
        postgres = self.servers.postgres
        backends = postgres.backends()
        postgres.process.kill()
        postgres.process.wait()
        eventually(lambda: not any(map(is_alive, backends)))  # they hold its shared memory until they notice
        postgres.start()

    def freeze_postgres(self):
        with self.servers.postgres.frozen():
            self.require_not_ready("The database is unavailable.")
            time.sleep(STATEMENT_SECONDS)

    def fill_blob_store(self):
        if not self.has_its_own_disk:
            print("     not run: a tmpfs cannot be mounted here")
            return
        with (ballast := self.blobs / "ballast").open("wb", buffering=0) as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, max(1, shutil.disk_usage(self.blobs).free - 2**20))
            while True:
                file.write(bytes(2**20))
        self.require_not_ready("The blob store is full.")
        time.sleep(LEASE_SECONDS)
        ballast.unlink()

    def damage_blob(self):
        """Cut the graph short until a worker has noticed, or a sender has happened to repair it."""
        with GRAPH.open("rb") as graph:
            blob = self.blobs / place_of(digest_of(graph))
        os.truncate(blob, 100)
        with suppress(AssertionError, FileNotFoundError):
            eventually(lambda: blob.stat().st_size > 100, seconds=5)
        httpx.put(f"{self.api.url}/v1/blobs/{blob.name}", content=GRAPH.read_bytes()).raise_for_status()

    def require_not_ready(self, words):
        reply = httpx.get(f"{self.api.url}/readyz", timeout=10)
        assert (reply.status_code, reply.json().get("detail")) == (503, words), reply.text

    def cut_connections(self):
        others = "datname = current_database() AND pid != pg_backend_pid()"
        self.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    def kill_redis(self):
        self.servers.redis.stop()
        time.sleep(1)
        self.servers.redis.start()

    def empty_redis(self):
        with Redis.from_url(self.servers.redis.url) as redis:
            redis.flushall()


@contextmanager
def small_disk(folder, size):
    """Mount a tmpfs on a folder if that is allowed, and tell whether it was."""
    line = ["mount", "--types", "tmpfs", "--options", f"size={size}", "tmpfs", folder]
    is_mounted = subprocess.run(line, stderr=subprocess.DEVNULL).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def options_of(number):
    fault = {} if number % BROKEN_EVERY else {"inject": "wait-dropped@insert-sync"}
    return {"name": str(number), "fresh": True, "probes": 0, **fault}


def with_its_graph(client, submit, specs):
    """Submit, and as a client should, send the graph again if the service has lost it."""
    try:
        return submit(specs)
    except Rejected:
        client.prepare(GRAPH)
        return submit(specs)


def send(client, numbers):
    """Half as a batch and half one by one, spread out so that a fault can meet a request. Returns the accepted ids."""
    spec = client.prepare(GRAPH)
    specs = [spec | {"options": options_of(number)} for number in numbers]
    batch, accepted = with_its_graph(client, client.submit_batch, specs[::2]), []
    for single in specs[1::2]:
        accepted.append(with_its_graph(client, client.submit_spec, single))
        time.sleep(random.uniform(0, 0.2))
    return accepted + [job["id"] for job in client.jobs(batch=batch)]


def torment(victims, jobs, rounds):
    faults, accepted = list(victims.faults().items()) * rounds, []
    with Client(victims.api.url, patience=120) as client, ThreadPoolExecutor(1) as sender:
        for turn, (name, fault) in enumerate(faults):
            sending = sender.submit(send, client, range(turn, jobs, len(faults)))
            victims.until_busy()
            time.sleep(random.uniform(0, 0.3))
            print(f"{len(accepted):5} accepted; {name}", flush=True)
            fault()
            accepted += sending.result()
    return accepted


def settle(victims):
    """Wait for as long as jobs keep ending."""
    left, since = None, time.monotonic()
    while left != 0 and time.monotonic() < since + STUCK_SECONDS:
        time.sleep(0.5)
        [(count,)] = victims.sql("SELECT count(*) FROM jobs WHERE finished IS NULL")
        if count != left:
            left, since = count, time.monotonic()


def right_verdict(number):
    return "failed" if "inject" in options_of(number) else "passed"


def audit(victims, accepted):
    rows = victims.sql("SELECT id, state, verdict, attempt, losses, name, summary FROM jobs")
    endings = Counter(job_id for (job_id,) in victims.sql("SELECT job_id FROM endings"))
    verdicts, retried = Counter(row[2] for row in rows), sum(row[3] > 1 for row in rows)
    print(f"{len(accepted)} accepted, {retried} needed another attempt; verdicts: {dict(verdicts)}")
    return {
        "lost": len(set(accepted) - {row[0] for row in rows}),
        "made twice": len({row[0] for row in rows} - set(accepted)),
        "ended twice": sum(count > 1 for count in endings.values()),
        "stuck": sum(row[1] != "done" or row[0] not in endings for row in rows),
        "wrongly judged": sum(row[2] not in ("error", None, right_verdict(int(row[5]))) for row in rows),
        "given up too soon": sum(row[2] == "error" and row[4] < MAX_LOSSES and "damaged" not in row[6] for row in rows),
        "unfinished batches": len(victims.sql("SELECT 1 FROM batches WHERE finished IS NULL")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3, help="how many times each of the twelve faults strikes")
    given = parser.parse_args()
    if not 0 < 12 * given.rounds <= given.jobs:
        parser.error("each fault needs a job")
    with cluster() as servers, ExitStack() as stack:
        victims = Victims(servers, stack, given.jobs)
        victims.sql(AUDIT)
        accepted = torment(victims, given.jobs, given.rounds)
        settle(victims)
        faults = audit(victims, accepted)
    print(", ".join(f"{count} {fault}" for fault, count in faults.items()))
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
