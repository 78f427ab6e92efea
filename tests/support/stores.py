"""Stores with jobs in them."""

import io
import shutil
import uuid
from dataclasses import replace

from tilegate import migrations
from tilegate.report import Blame, Finding, Numerics, PassReport, Report
from tilegate.report.model import Run
from tilegate.store.jobs.request import BatchSpec, JobOptions, JobRequest, Upload
from tilegate.store.jobs.state_machine import NewJob
from tilegate.store.settings import Settings
from tilegate.store.store import Store

PASSED = Report(verdict="passed", summary="All is well.")
NO_ANSWER = Report(verdict="error", summary="The worker was lost.")


def open_store(folder, **urls):
    folder.mkdir(exist_ok=True)
    store = Store(replace(Settings.embedded(folder), **urls))
    migrations.upgrade(store.database)
    store.broker.ping()
    return store


class Stores:
    """Makes empty stores by copying one, since migrating would cost more than most tests do."""

    def __init__(self, tmp_path_factory):
        self.folder, self.template = tmp_path_factory.mktemp("store"), None
        open_store(self.folder).close()

    def fresh(self, folder, postgres=None):
        for name in ("jobs.db", "broker.db"):
            shutil.copy(self.folder / name, folder)
        settings = Settings.embedded(folder)
        return Store(replace(settings, database_url=self.migrated(postgres)) if postgres else settings)

    def migrated(self, postgres):
        if self.template is None:
            self.template = postgres.new_database()
            open_store(self.folder, database_url=self.template).close()
        return postgres.new_database(like=self.template)


def upload(store, name, content, project="default"):
    return Upload(name=name, digest=store.ownership.keep(project, io.BytesIO(content)))


def enqueue(store, graph, **parts):
    """Queue a job whose graph file holds this text, and return its id."""
    request = JobRequest(**{"options": JobOptions(), "graph": upload(store, "model.onnx", graph.encode())} | parts)
    return store.jobs.submit(NewJob(request.model_dump_json(), "default", "model")).id


def report_of(store, job_id):
    text = store.queries.report(store.queries.job(job_id))
    return text and Report.model_validate_json(text)


def passed(cycles=1000, peak=1000, moved=1000):
    run = Run(cycles=cycles, peak_bytes={"UB": peak}, moved_bytes={"DDR->UB": moved, "L1->L0A": 7})
    rows = [PassReport(name="tile", status="passed", seconds=0.5, numerics=Numerics(max_abs_error=0.25))]
    return Report(verdict="passed", summary="All is well.", passes=rows, runs=[run])


def failed(pass_="tile", rule="fits", op="view#4", node="node"):
    finding = Finding(rule=rule, code="BROKEN", message=f"{node} is wrong", op=op, origin=[node])
    rows = [PassReport(name=pass_, status="failed", findings=[finding])]
    return Report(verdict="failed", summary=finding.message, blame=Blame(pass_=pass_, rule=rule, op=op), passes=rows)


def rejected(summary="model.onnx is empty."):
    return Report(verdict="rejected", summary=summary)


def passed_on(*sets):
    """A report with a run for each pair of a size and its cycles."""
    runs = [Run(dims={"seq": seq}, cycles=cycles, peak_bytes={"UB": seq}) for seq, cycles in sets]
    return Report(verdict="passed", summary="All is well.", runs=runs)


def request_for(store, graph=b"graph", **options):
    graph = upload(store, "model.onnx", graph, options.get("project", "default"))
    return JobRequest(graph=graph, options=JobOptions(**options))


def finish_next(store, report=PASSED, artifacts=None, compiler=None):
    """End the next job. Unless a compiler is named, each has one of its own, so that no report contradicts another."""
    lease, _ = store.jobs.claim("worker", compiler or uuid.uuid4().hex)
    store.jobs.finish(lease, report, artifacts)
    return lease.job_id


def ran(store, report=PASSED, compiler=None, **options):
    """Submit a job to an empty queue, end it with this report, and return its id."""
    store.admission.submit(request_for(store, **options))
    return finish_next(store, report, compiler=compiler)


def batch_of(store, *names, key=None, **options):
    jobs = [request_for(store, name=name, **options) for name in names]
    return store.admission.submit_batch(
        BatchSpec(jobs=[job.model_dump(include={"graph", "options"}) for job in jobs]), key
    )
