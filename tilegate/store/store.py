"""The parts of the store, opened together. This is all that the API and the workers share."""

from contextlib import suppress

from sqlalchemy.exc import ArgumentError

from tilegate.store.blobs.ownership import BlobOwnership
from tilegate.store.blobs.storage import open_blobs
from tilegate.store.broker import Broker
from tilegate.store.cache import SharedCache
from tilegate.store.database import Database
from tilegate.store.devices.runs import Lab
from tilegate.store.history.questions import History
from tilegate.store.history.waivers import WaiverBook
from tilegate.store.jobs.activity import Activity
from tilegate.store.jobs.admission import Admission
from tilegate.store.jobs.batches import Batches
from tilegate.store.jobs.campaigns import Campaigns
from tilegate.store.jobs.queries import Queries
from tilegate.store.jobs.state_machine import Jobs
from tilegate.store.retention import Retention
from tilegate.store.settings import BadSetting, Settings
from tilegate.store.tokens import Tokens
from tilegate.store.webhooks import Webhooks
from tilegate.store.worker_registry import WorkerRegistry


class Store:
    """All that the service keeps.

    Opening one connects to no server, so a process can start before its database or broker does.
    """

    def __init__(self, settings: Settings) -> None:
        self.database = open_database(settings.database_url)
        self.broker = Broker(settings.broker_url)
        self.blobs = open_blobs(settings.blob_url)
        self.jobs = Jobs(self.database)
        self.ownership = BlobOwnership(self.database, self.blobs)
        self.admission = Admission(self.jobs, self.ownership)
        self.tokens = Tokens(self.database)
        self.workers = WorkerRegistry(self.database)
        self.lab = Lab(self.database)
        self.queries = Queries(self.database)
        self.activity = Activity(self.database)
        self.batches = Batches(self.database)
        self.campaigns = Campaigns(self.admission)
        self.history = History(self.database)
        self.waivers = WaiverBook(self.database)
        self.webhooks = Webhooks(self.database)
        self.cache = SharedCache(self.database)
        self.retention = Retention(self.database, self.blobs)

    def close(self) -> None:
        self.broker.close()
        self.database.close()


def open_database(url: str) -> Database:
    if url.startswith(("postgresql://", "postgresql+psycopg://", "postgres://", "sqlite:///")):
        with suppress(ArgumentError, ValueError):
            return Database(url)
    raise BadSetting("The database URL must look like postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///PATH.")
