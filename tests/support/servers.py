"""Private Postgres, Redis and S3 servers, on free ports of loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.processes import eventually


def free_port():
    return free_ports(1)[0]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Server:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _spawn(self, line, **details):
        self.process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **details)
        eventually(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, f"{line[0]} did not start"

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Postgres(Server):
    @staticmethod
    def initdb():
        """None if the server is not installed."""
        debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        return debians[-1] if debians else shutil.which("initdb")

    def __init__(self):
        if not (initdb := self.initdb()):
            pytest.skip("Install PostgreSQL's server, as with `apt install postgresql`.")
        self.programs, self.port = Path(initdb).resolve().parent, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="tilegate-postgres-"))
        self.account = {"cwd": self.folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(self.folder, "nobody")
            self.account["user"] = "nobody"
        line = [initdb, "-D", "data", "-U", "tilegate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL, **self.account)

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = ["-D", "data", "-F", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._spawn([self.programs / "postgres", *options], **self.account)

    def stop(self):
        self.process.send_signal(signal.SIGINT)  # SIGTERM would wait for the clients to leave
        self.process.wait(30)

    @contextmanager
    def frozen(self):
        """Stop the server and its backends. The kernel goes on accepting connections for it."""
        self.process.send_signal(signal.SIGSTOP)
        backends = self.backends()
        _signal_each(backends, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_each([*backends, self.process.pid], signal.SIGCONT)

    def backends(self):
        children = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(self.process.pid)])
        return [int(pid) for pid in children.split()]

    def sql(self, statement):
        line = [*self._client("psql", "postgres"), "--no-psqlrc", "--command", statement]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)

    def disconnect(self, name):
        self.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")

    def new_database(self, like="template1"):
        name = f"test_{uuid.uuid4().hex}"
        copying = ["--template", like.rpartition("/")[2]]
        subprocess.run([*self._client("createdb", name), *copying], check=True)
        return f"postgresql://tilegate@127.0.0.1:{self.port}/{name}"

    def drop_database(self, name):
        """Files that are deleted before they reach the disk cost far less than they would when the server ends."""
        subprocess.run([*self._client("dropdb", name), "--force"], check=True)

    def _answers(self):
        return subprocess.run(self._client("pg_isready", "-q")).returncode == 0

    def _client(self, program, argument):
        return [self.programs / program, "-h", "127.0.0.1", "-p", str(self.port), "-U", "tilegate", argument]


def _signal_each(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class PgBouncer(Server):
    """In transaction mode. It hands out its connections in turn, so two transactions seldom get the same."""

    def __init__(self, postgres):
        self.program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self.program:
            pytest.skip("Install PgBouncer, as with `apt install pgbouncer`.")
        self.postgres, self.port = postgres, free_port()

    def start(self):
        users, settings = (self.postgres.folder / f"pgbouncer-{self.port}.{kind}" for kind in ("txt", "ini"))
        users.write_text('"tilegate" ""\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {users}\n"
            "pool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 0\n"
        )
        self._spawn([self.program, settings], **self.postgres.account)

    def pooled(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")


class PooledPostgres(Postgres):
    """Its databases are reached through PgBouncer."""

    def __enter__(self):
        self.pooler = PgBouncer(self).__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.pooler.stop()
        super().__exit__()

    def new_database(self, like="template1"):
        self.disconnect(like.rpartition("/")[2])  # the pooler keeps its connections, and a template may have none
        return self.pooler.pooled(super().new_database(like))


class Redis(Server):
    """It saves nothing, so a restart also empties it. Given a certificate, it speaks only TLS."""

    def __init__(self, certificate=None):
        if not shutil.which("redis-server"):
            pytest.skip("Install Redis, as with `apt install redis-server`.")
        self.port, self.certificate = free_port(), certificate
        self.url = f"{'rediss' if certificate else 'redis'}://127.0.0.1:{self.port}/0"

    def start(self):
        ports = ["--port", str(self.port)]
        if self.certificate:
            ports = ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            ports += ["--tls-cert-file", self.certificate.path, "--tls-key-file", self.certificate.key]
        self._spawn(["redis-server", "--bind", "127.0.0.1", *ports, "--save", ""])


class S3(Server):
    """SeaweedFS, whose one process is a master, a volume server, a filer and the S3 gateway."""

    ACCOUNT = {  # noqa: RUF012
        "AWS_ACCESS_KEY_ID": "tilegate",
        "AWS_SECRET_ACCESS_KEY": "only-for-tests",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }

    def __init__(self):
        if not shutil.which("weed"):
            pytest.skip("Install SeaweedFS, as with `micromamba install -c conda-forge seaweedfs`.")
        self.folder = Path(tempfile.mkdtemp(prefix="tilegate-s3-"))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self.ports["s3.port"]
        self.url = f"http://127.0.0.1:{self.port}"

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        flags = self.ports | {"ip": "127.0.0.1", "dir": self.folder, "s3.port.iceberg": 0, "master.peers": "none"}
        flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 512, "volume.max": 100}
        flags |= {f"{part}.localSocket": self.folder / f"{part}.sock" for part in ("filer", "s3")}
        line = ["weed", "server", "-s3", *(f"-{flag}={value}" for flag, value in flags.items())]
        self._spawn(line, cwd=self.folder, env=os.environ | self.ACCOUNT)

    def new_bucket(self):
        import boto3

        keys = self.ACCOUNT["AWS_ACCESS_KEY_ID"], self.ACCOUNT["AWS_SECRET_ACCESS_KEY"]
        name = f"test-{uuid.uuid4().hex}"
        boto3.Session(*keys, region_name="us-east-1").client("s3", endpoint_url=self.url).create_bucket(Bucket=name)
        return f"s3://{name}"
