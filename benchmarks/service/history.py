"""Each history query over HTTP, at 100,000 jobs with 2 million pass rows, and at a tenth of that."""

import argparse
import random
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

from benchmarks.service import past
from benchmarks.service.measuring import Connection, p95, seconds_of
from tests.support.cluster import cluster
from tilegate.store.database import Database
from tilegate.store.history.results import key_of

SAMPLES = 60


def paths(commits: int, draw: Callable[[int], int]) -> dict[str, str]:
    model, commit, bug = draw(past.MODELS), 1 + draw(commits - 1), 10 * draw(2)
    old, new = (past.job_id("vision", each, model) for each in (commit - 1, commit))
    one = f"project=vision&name=model-{model}&branch=main"
    return {
        "jobs": "/v1/jobs",
        "jobs of a model": f"/v1/jobs?{one}",
        "jobs of a commit": f"/v1/jobs?project=vision&commit=c{commit}",
        "jobs that failed": "/v1/jobs?project=vision&verdict=failed",
        "jobs by pass and rule": f"/v1/jobs?pass=pass-{bug}&rule=rule-{bug}&limit=20",
        "jobs until a time": f"/v1/jobs?project=vision&until=2025-01-0{2 + draw(3)}T00:00",
        "jobs of a cause": f"/v1/jobs?cause={key_of('vision', str(bug))}&limit=20",
        "findings": "/v1/findings?project=vision",
        "findings by rule": f"/v1/findings?rule=rule-{bug}&limit=20",
        "findings of a commit": f"/v1/findings?project=vision&commit=c{commit}",
        "findings of a model": f"/v1/findings?project=vision&name=model-{model}&limit=5",
        "first failure": f"/v1/history/first-failure?{one}",
        "causes": "/v1/history/causes?project=vision",
        "trend": f"/v1/history/trend?{one}",
        "builds": "/v1/history/builds?project=vision&branch=main",
        "diff of jobs": f"/v1/history/diff/jobs?before={old}&after={new}",
        "diff of builds": f"/v1/history/diff/builds?project=vision&before=c{commit - 1}&after=c{commit}",
        "gate": f"/v1/gate?project=vision&commit=c{commit}&against=main",
    }


def measure(services: dict[int, Connection]) -> None:
    """The two sizes take turns, so that a busy moment falls on both."""
    small, large = services
    print(f"{'query':24}{'p95 ms':>8}{'median':>8}{'at 1/10':>9}{'ratio':>7}")
    for name in paths(small, random.randrange):
        times: dict[int, list[float]] = {commits: [] for commits in services}
        for _ in range(3 + SAMPLES):
            for commits, service in services.items():
                path = paths(commits, random.randrange)[name]
                times[commits].append(1000 * seconds_of(partial(service.ask, "GET", path)))
        tenth, whole = times[small][3:], times[large][3:]
        print(f"{name:24}{p95(whole):8.1f}{median(whole):8.1f}{median(tenth):9.1f}{median(whole) / median(tenth):7.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", action="store_true", help="instead of Postgres")
    sqlite = parser.parse_args().sqlite
    with cluster() as servers, ExitStack() as stack:
        addresses = {}
        for commits in (100, 1000):
            url = f"sqlite:///{servers.folder}/{commits}.db" if sqlite else servers.postgres.new_database()
            urls = servers.migrated(url)
            with closing(Database(url)) as database:
                past.fill(database, commits)
            addresses[commits] = stack.enter_context(servers.api(**urls)).url
        measure({commits: Connection(address) for commits, address in addresses.items()})


if __name__ == "__main__":
    main()
