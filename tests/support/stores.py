"""Stores with jobs in them."""

import io
import shutil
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
    return Upload(name=name, digest=store.vault.keep(project, io.BytesIO(content)))


def enqueue(store, graph, **parts):
    """Queue a job whose graph file holds this text, and return its id."""
    request = JobRequest(**{"options": JobOptions(), "graph": upload(store, "model.onnx", graph.encode())} | parts)
    return store.jobs.submit(NewJob(request.model_dump_json(), "default", "model")).id


def report_of(store, job_id):
    text = store.queries.report(store.queries.job(job_id))
    return text and Report.model_validate_json(text)
