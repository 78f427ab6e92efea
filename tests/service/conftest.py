from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import client_of, serving
from tests.support.processes import eventually
from tilegate.workers.child import Caps
from tilegate.workers.compiler import PRELOAD
from tilegate.workers.runner import Runner
from tilegate.workers.sandbox import Sandbox


@pytest.fixture
def api(sqlite_store):
    """The API with no worker behind it."""
    return client_of(sqlite_store)


@pytest.fixture
def served(sqlite_store):
    """Run a command against a service, and work off what it queues."""
    runner = Runner(sqlite_store, Sandbox(Caps(120, 2**33), PRELOAD))

    def run(action):
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(action, url)
            eventually(lambda: runner.run_queued() or done.done())
        return done.result()

    with serving(sqlite_store) as url:
        yield run
