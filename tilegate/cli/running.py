"""Putting the service's processes together. This is the only place where the API and the workers meet."""

import fcntl
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
from alembic.util import CommandError
from sqlalchemy.exc import DBAPIError

from tilegate import migrations
from tilegate.cli.paths import writing
from tilegate.store.database import NOT_MIGRATED, Database, NotMigrated
from tilegate.store.logs import log_as_json
from tilegate.store.settings import BadSetting, Settings
from tilegate.store.store import Store, open_database
from tilegate.store.tokens import Tokens

if TYPE_CHECKING:
    from tilegate.workers.worker import Worker


@contextmanager
def explained() -> Iterator[None]:
    """Turn what an operator can put right into a message."""
    try:
        yield
    except BadSetting as problem:
        raise click.ClickException(str(problem)) from None
    except NotMigrated:
        raise click.ClickException(NOT_MIGRATED) from None
    except DBAPIError as problem:
        raise click.ClickException(f"Cannot use the database: {problem.orig}") from None
    except CommandError as problem:
        raise click.ClickException(f"Cannot migrate the database. Is it from a newer tilegate? {problem}") from None


@contextmanager
def as_a_daemon() -> Iterator[None]:
    """Log to standard error, and take SIGTERM, like Ctrl-C, as a request to unwind and exit with 0."""
    log_as_json()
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
    """Open a migrated store in a folder, and an empty scratch folder on the same disk."""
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


def require_database(database_url: str | None, data: Path) -> None:
    if not (database_url or data.is_dir()):
        raise click.UsageError("Name the database with --database-url, or an embedded service's folder with --data.")


@contextmanager
def database(database_url: str | None, data: Path, create: bool = False) -> Iterator[Database]:
    """Open the database for an operator's command. An embedded service's is migrated, as `serve` would do."""
    if not create:
        require_database(database_url, data)
    if not database_url:
        with writing(data):
            data.mkdir(parents=True, exist_ok=True)
    with explained(), closing(open_database(database_url or Settings.embedded(data).database_url)) as opened:
        if not database_url:
            migrations.upgrade(opened)
        elif not migrations.is_current(opened):
            raise BadSetting(NOT_MIGRATED)
        yield opened


def has_tokens(database_url: str | None, data: Path) -> bool:
    if not (database_url or data.is_dir()):
        return False
    with database(database_url, data) as opened:
        return bool(Tokens(opened).all())


def worker(
    store: Store,
    scratch: Path | None,
    concurrency: int,
    job_seconds: int,
    job_memory_mib: int,
    drain_seconds: int,
    cache_mib: int,
    retention_days: int | None,
) -> "Worker":
    from tilegate.workers import compiler
    from tilegate.workers.child import Caps
    from tilegate.workers.runner import Runner
    from tilegate.workers.sandbox import Sandbox
    from tilegate.workers.worker import Worker

    # Each child runs this program's script again, as `multiprocessing` has it, so what that imports is loaded too.
    sandbox = Sandbox(Caps(job_seconds, job_memory_mib * 2**20), preload=[*compiler.PRELOAD, "tilegate.cli"])
    runner = Runner(store, sandbox, scratch=scratch, cache_bytes=cache_mib * 2**20)
    return Worker(runner, concurrency, drain_seconds, retention_days)
