"""Putting the service's processes together. This is the only place where the API and the workers meet."""

import fcntl
import logging
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import click
from alembic.util import CommandError
from sqlalchemy.exc import DBAPIError

from tilegate import migrations
from tilegate.store.settings import BadSetting, Settings
from tilegate.store.store import Store
from tilegate.workers import compiler
from tilegate.workers.child import Caps
from tilegate.workers.runner import Runner
from tilegate.workers.sandbox import Sandbox
from tilegate.workers.worker import Worker


@contextmanager
def explained() -> Iterator[None]:
    """Turn what an operator can put right into a message."""
    try:
        yield
    except BadSetting as problem:
        raise click.ClickException(str(problem)) from None
    except DBAPIError as problem:
        raise click.ClickException(f"Cannot use the database: {problem.orig}") from None
    except CommandError as problem:
        raise click.ClickException(f"Cannot migrate the database. Is it from a newer tilegate? {problem}") from None


@contextmanager
def as_a_daemon() -> Iterator[None]:
    """Log to standard error, and take SIGTERM, like Ctrl-C, as a request to unwind and exit with 0."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.WARNING)
    logging.getLogger("tilegate").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), explained():
        yield


def until_stopped() -> None:
    while True:
        time.sleep(1)  # Python runs a signal's handler only in this thread, whichever one the kernel gave it to


def shared_store(database_url: str | None, broker_url: str | None, blob_url: str | None) -> closing[Store]:
    if not (database_url and broker_url and blob_url):
        raise BadSetting(
            "Set all of --database-url, --broker-url and --blob-url (or their TILEGATE_* variables). "
            "With none of them, `tilegate serve` runs the whole service by itself."
        )
    return closing(Store(Settings(database_url, broker_url, blob_url)))


@contextmanager
def embedded_store(data: Path, blob_url: str | None) -> Iterator[tuple[Store, Path]]:
    """A migrated store in a folder, and an empty scratch folder on the same disk."""
    settings, scratch = Settings.embedded(data), data.resolve() / "tilegate-scratch"
    with ExitStack() as stack:
        try:
            data.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((data / "serve.lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(scratch, ignore_errors=True)  # what a killed service left behind
            scratch.mkdir(exist_ok=True)
        except BlockingIOError:
            raise BadSetting(f"Another `tilegate serve` is using {data}.") from None
        except OSError as problem:
            raise BadSetting(f"Cannot keep data in {data}: {problem.strerror}.") from None
        store = stack.enter_context(closing(Store(replace(settings, blob_url=blob_url or settings.blob_url))))
        migrations.upgrade(store.database)
        store.broker.ping()
        yield store, scratch


def worker(store: Store, scratch: Path | None, concurrency: int, job_seconds: int, job_memory_mib: int) -> Worker:
    sandbox = Sandbox(Caps(job_seconds, job_memory_mib * 2**20), preload=compiler.PRELOAD)
    return Worker(Runner(store, sandbox, scratch=scratch), concurrency)
