"""The Compose file's own commands, started as processes on a private Postgres and Redis.

Run as a module, this starts them, runs the command that it is given with the API's address added, and stops them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.processes import ROOT, TILEGATE, Daemon
from tests.support.servers import Postgres, Redis


def compose_services():
    """The services, as Compose itself reads and validates them."""
    for program in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(program[0]):
            version = subprocess.run([*program, "version", "--short"], capture_output=True, text=True)
            if version.returncode == 0 and not version.stdout.startswith("1."):
                config = subprocess.check_output([*program, "config", "--format", "json"], cwd=ROOT)
                return json.loads(config)["services"]
    pytest.skip("Install Docker Compose 2 or later. It needs no Docker engine for this.")


@contextmanager
def deployment(postgres, redis, folder):
    """Yields the API's address. Only addresses differ from the file's."""
    services = compose_services()
    urls = {
        "TILEGATE_DATABASE_URL": postgres.new_database(),
        "TILEGATE_BROKER_URL": redis.url,
        "TILEGATE_BLOB_URL": (folder / "blobs").as_uri(),
    }

    def details(name):
        environment = {key: urls.get(key, value) for key, value in services[name]["environment"].items()}
        return {"cwd": folder, "env": os.environ | environment | {"PATH": f"{TILEGATE.parent}:{os.environ['PATH']}"}}

    subprocess.run(services["migrate"]["command"], check=True, **details("migrate"))
    worker = Daemon(*services["worker"]["command"], **details("worker"))
    api = Daemon(*services["api"]["command"], "--host", "127.0.0.1", "--port", 0, **details("api"))
    with ExitStack() as stack:
        stack.callback(api.process.kill)  # in case the worker fails to start
        stack.enter_context(worker)
        url = stack.enter_context(api).url
        _, *probe = services["api"]["healthcheck"]["test"]
        subprocess.run([word.replace("http://127.0.0.1:8000", url) for word in probe], check=True, **details("api"))
        yield url


if __name__ == "__main__":
    with (
        Postgres() as postgres,
        Redis() as redis,
        tempfile.TemporaryDirectory() as folder,
        deployment(postgres, redis, Path(folder)) as url,
    ):
        status = subprocess.run([*sys.argv[1:], url]).returncode
    sys.exit(status)
