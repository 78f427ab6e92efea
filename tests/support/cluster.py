"""A whole service as processes, on a private Postgres and Redis, for the chaos script and the benchmarks."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.processes import TILEGATE, Daemon
from tests.support.servers import Postgres, Redis
from tests.support.stores import open_store


class Cluster:
    def __init__(self, folder, postgres, redis):
        self.folder, self.postgres, self.redis = folder, postgres, redis
        self.urls = self.migrated(postgres.new_database())

    def migrated(self, database_url):
        urls = {"database_url": database_url, "broker_url": self.redis.url, "blob_url": str(self.folder / "blobs")}
        open_store(self.folder, **urls).close()
        return urls

    def api(self, port=0, **settings):
        return self.daemon("serve", "--port", port, **self.urls | settings)

    def worker(self, **settings):
        return self.daemon("worker", **self.urls | settings)

    def daemon(self, *line, **settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TILEGATE_")}
        environment |= {f"TILEGATE_{name.upper()}": str(value) for name, value in settings.items()}
        return Daemon(TILEGATE, *line, quiet=True, cwd=self.folder, env=environment | {"TMPDIR": str(self.folder)})


@contextmanager
def cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield Cluster(folder, stack.enter_context(Postgres()), stack.enter_context(Redis()))
