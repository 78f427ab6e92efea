"""Each page's time and weight over HTTP, with 100,000 jobs stored, and for a job the size of bert-base.

python -m benchmarks.dashboard bert-base.onnx --dim seq=128 [--sqlite]
"""

import argparse
import re
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median

from sqlalchemy import update

from benchmarks.service import past
from benchmarks.service.measuring import Connection, seconds_of
from tests.support.cluster import cluster
from tilegate.client import Client
from tilegate.store.database import Database
from tilegate.store.tables import CauseRow, Job

COMMITS = 1000
SAMPLES = 7
MAX_SECONDS, MAX_BYTES = 0.3, 1_000_000
FAULT = "wait-dropped@insert-sync"  # it fails at any site, and in the last pass, so that every page is full


def make_recent(database: Database) -> None:
    """The overview's worst case: every job ended within the week that it charts."""
    now = datetime.now(UTC)
    with database.writing() as session:
        for commit in range(COMMITS):
            ended = now - timedelta(days=6) * (1 - commit / COMMITS)
            session.execute(update(Job).where(Job.commit == f"c{commit}").values(finished=ended))
        session.execute(update(CauseRow).values(last_seen=now))


def history_pages() -> dict[str, list[str]]:
    old, new = (past.job_id("vision", commit, 7) for commit in (500, 501))
    filters = ("", "?verdict=failed&project=vision", "?name=model-7&branch=main", "?pass=pass-10&rule=rule-10")
    return {
        "overview": ["/", "/?project=vision&span=month"],
        "builds": ["/builds", "/builds?project=vision&branch=main&commits=20"],
        "a build": [f"/build?project=vision&commit=c{COMMITS - 5}"],
        "jobs": [f"/jobs{query}" for query in filters],
        "models": ["/trends", "/trends?find=model-1"],
        "a trend": ["/trend?project=vision&name=model-7", "/trend?project=vision&name=model-7&branch=main"],
        "side by side": [f"/compare?job={old}&job={new}"],
        "devices": ["/devices"],
        "rules": ["/rules"],
    }


def job_pages(service: Connection, label: str, job_id: str) -> dict[str, list[str]]:
    def linked(page: str, pattern: str) -> list[str]:
        html = service.ask("GET", f"/jobs/{job_id}{page}").decode()
        return list(dict.fromkeys(re.findall(rf'href="(/jobs/{job_id}{pattern})"', html)))

    passes = linked("", r"/passes/\d+")
    return {
        f"{label}: summary": [f"/jobs/{job_id}"],
        f"{label}: passes": passes,
        f"{label}: @main whole": [f"{path}?function=main" for path in passes[::4]],
        f"{label}: memory": linked("/memory", r"/memory(?:\?map=\d+)?"),
        f"{label}: timeline": linked("/timeline", r"/timeline(?:\?schedule=\d+)?"),
    }


def measure(service: Connection, groups: dict[str, list[str]]) -> bool:
    """Prints each group's slowest page, by its median, and its heaviest."""
    print(f"{'pages':28}{'count':>6}{'ms':>7}{'first ms':>10}{'kB':>7}")
    within = True
    for name, paths in groups.items():
        times = [[seconds_of(partial(service.ask, "GET", path)) for _ in range(1 + SAMPLES)] for path in paths]
        seconds, first = max(median(each[1:]) for each in times), max(each[0] for each in times)
        weight = max(len(service.ask("GET", path)) for path in paths)
        print(f"{name:28}{len(paths):6}{1000 * seconds:7.0f}{1000 * first:10.0f}{weight / 1000:7.0f}", flush=True)
        within &= seconds < MAX_SECONDS and weight < MAX_BYTES
    return within


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=N")
    parser.add_argument("--sqlite", action="store_true", help="instead of Postgres")
    given = parser.parse_args()
    dims = {name: int(size) for name, _, size in (each.partition("=") for each in given.dim)}
    with cluster() as servers:
        urls = servers.migrated(f"sqlite:///{servers.folder}/past.db") if given.sqlite else servers.urls
        with closing(Database(urls["database_url"])) as database:
            past.fill(database, COMMITS)
            make_recent(database)
        with servers.api(**urls) as api, Client(api.url) as client:
            jobs = {}
            with servers.worker(**urls):
                for verdict, more in (("passed", {}), ("failed", {"inject": FAULT})):
                    jobs[verdict] = client.submit(given.model, options={"dims": dims, **more})
                    if (report := client.wait(jobs[verdict])).verdict != verdict:
                        sys.exit(f"The model should have {verdict}: {report.summary}")
            service, groups = Connection(api.url), history_pages()
            for verdict, job_id in jobs.items():
                groups |= job_pages(service, verdict, job_id)
            if not measure(service, groups):
                sys.exit(f"A page takes over {1000 * MAX_SECONDS:.0f} ms, or weighs over {MAX_BYTES:,} bytes.")


if __name__ == "__main__":
    main()
