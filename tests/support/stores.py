"""Stores with jobs in them."""

import io
from dataclasses import replace

from tilegate import migrations
from tilegate.report import Report
from tilegate.store.jobs import NewJob
from tilegate.store.request import JobOptions, JobRequest, Upload
from tilegate.store.settings import Settings
from tilegate.store.store import Store

PASSED = Report(verdict="passed", summary="All is well.")


def open_store(folder, **urls):
    folder.mkdir(exist_ok=True)
    store = Store(replace(Settings.embedded(folder), **urls))
    migrations.upgrade(store.database)
    store.broker.ping()
    return store


def upload(store, name, content, project="default"):
    return Upload(name=name, digest=store.vault.keep(project, io.BytesIO(content)))


def enqueue(store, graph, **parts):
    """Queue a job whose graph file holds this text, and return its id."""
    request = JobRequest(**{"options": JobOptions(), "graph": upload(store, "model.onnx", graph.encode())} | parts)
    return store.jobs.submit(NewJob(request.model_dump_json(), "default", "model")).id


def report_of(store, job_id):
    text = store.queries.report(store.queries.job(job_id))
    return text and Report.model_validate_json(text)
