"""Records what a release offers and what it stores, for the tests beside this file to hold every later one to.

    git worktree add ../release COMMIT && make -C ../release .venv/.installed
    PYTHONPATH=../release ../release/.venv/bin/python tests/promises/record.py tests/promises/COMMIT

The folder must already hold `written/`: the files that a user writes, and tilegate only reads. Postgres, Redis and a C
compiler are needed. Record a release once. If a test then fails, mend the code or add a migration, never the record.
"""

import getpass
import gzip
import io
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir, closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import onnx
import surface

import tilegate
from tests.support import processes
from tests.support.processes import TILEGATE, Daemon, tilegate_here
from tests.support.servers import Postgres, Redis
from tilegate import ir
from tilegate.client import Client
from tilegate.ir.rewrite import map_graph_ops
from tilegate.options import CheckOptions
from tilegate.plugins import Plugin

HEADER = '<ir_version: 9, opset_import: ["": 19]>'
DENSE = """
dense (float[batch, 4] x) => (float[batch, 2] y)
<float[4, 2] w = {0.5, -1, 0.25, 2, -0.75, 1.5, 1, 0.125}, float[2] b = {0.5, -0.25}> {
    [product] p = MatMul(x, w)
    [shift] y = Sub(p, b)
}"""
QUANTISED = """
quantised (float[batch, 4] x) => (float[batch, 4] y, int8[batch, 4] q) <float scale = {0.03}, int8 zero = {3}> {
    [squash] y = Tanh(x)
    [quantise] q = QuantizeLinear(y, scale, zero)
}"""
BRANCHING = """
branching (float[batch, 4] x) => (float[batch, 4] y, int64[2, found] places) <float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = up () => (float[batch, 4] a) { a = Exp(x) },
        else_branch = down () => (float[batch, 4] b) { b = Neg(x) }
    >
    places = NonZero(x)
}"""
INPUTS = {"x": np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)}
FAULT = "swapped-operands@fuse"
RACE = "load-ahead-of-wait@insert-sync"
LEVELS = {"graph": "import", "tile": "tile", "machine": "insert-sync"}
BARE_BOARD = """
labels = ["arm64"]
commands = { build = "make -s", run = "./program {arguments}", identify = "echo a board", toolchain = "echo some cc" }
"""


def model_of(text):
    return onnx.parser.parse_model(HEADER + text)


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def run(*arguments):
    done = tilegate_here(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def write_models():
    """Fill the working folder with the graphs that all else is made from."""
    onnx.save(model_of(DENSE), "dense.onnx")
    onnx.save(model_of(QUANTISED), "quantised.onnx")
    onnx.save(model_of(BRANCHING), "branching.onnx")
    np.savez("inputs.npz", **INPUTS)
    np.savez("expected.npz", **tilegate.check("dense.onnx", [INPUTS]).outputs[0])
    Path("junk.onnx").write_text("not a graph")
    Path("snapshots").mkdir()
    for name, text in {"0-input": DENSE, "1-tidy": DENSE, "2-flip": DENSE.replace("Sub(p, b)", "Sub(b, p)")}.items():
        onnx.save(model_of(text), f"snapshots/{name}.onnx")


def racing_options():
    for seed in range(50):
        options = {"inject": RACE, "seed": seed, "target": "tiny"}
        blame = tilegate.check("dense.onnx", **options).report.blame
        if blame and blame.rule == "pipe-race":
            return options
    raise AssertionError(f"No seed makes a race of {RACE}.")


def miscompiling_plugin():
    plugin = Plugin()

    @plugin.ir_pass("sub-is-add", after="simplify")
    def sub_is_add(module):
        return map_graph_ops(module, lambda op: [replace(op, kind="add") if op.kind == "sub" else op])

    return plugin


def record_surface(folder):
    for part, describe in surface.PARTS.items():
        lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in describe().items()]
        (folder / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_json(folder / "options.json", CheckOptions().model_dump(mode="json"))


def record_reproducers(folder):
    failures = {
        "injected-fault": tilegate.check("dense.onnx", ["inputs.npz"], ["expected.npz"], inject=FAULT),
        "injected-race": tilegate.check("dense.onnx", **racing_options()),
        "missing-plugin": tilegate.check("dense.onnx", plugins=[miscompiling_plugin()]),
        "onnx-trace": tilegate.trace("snapshots"),
    }
    for name, result in failures.items():
        result.save_reproducer(folder / f"{name}.zip")


def record_reports(folder):
    flags = {
        "passed": ["branching.onnx", "--device", "onnxruntime"],
        "failed": ["dense.onnx", "--inject", FAULT],
        "rejected": ["junk.onnx"],
    }
    for verdict, given in flags.items():
        tilegate_here("check", *given, "--report", folder / f"{verdict}.json")
        assert json.loads((folder / f"{verdict}.json").read_text())["verdict"] == verdict


def record_graphs(folder):
    for name in ("dense.onnx", "inputs.npz"):
        shutil.copy(name, folder)
    for model, levels in {"dense": LEVELS, "branching": ["graph", "machine"]}.items():
        np.savez(folder / f"{model}-outputs.npz", **tilegate.check(f"{model}.onnx", [INPUTS]).outputs[0])
        for level in levels:
            command = ["opt", f"{model}.onnx", "--inputs", "inputs.npz", "--target", "tiny", "--until", LEVELS[level]]
            run(*command, "-o", folder / f"{model}-{level}.json")
            if model == "dense":  # the text of a host op names its model by a digest, and cannot be read back
                run(*command, "-o", folder / f"{model}-{level}.txt")
    tilegate.check("quantised.onnx", [INPUTS, {"x": INPUTS["x"][:1]}], target="tiny").save_order(folder / "order.zip")
    record_sidecar(folder / "with-sidecar.zip")


def record_sidecar(path):
    """Write a graph with weights past 8 MiB, which go beside it. They repeat, so the pair zips to almost nothing."""
    model = model_of("large (float[1] x) => (float[2200000] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(2_200_000, dtype=np.float32) % 7, "w"))
    ir.save(tilegate.compile_graph(model, until="import"), "large.json")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.write("large.json")
        archive.write("large.json.weights")


def run_jobs(client, target_file):
    """Make a history of three commits on two branches, and a job of each other kind. Return the ids by role."""
    jobs = {}

    def ended(role, job_id):
        client.wait(job_id)
        jobs[role] = job_id

    first = {"project": "vision", "branch": "main", "commit": "c1", "commit_time": "2025-01-01T00:00:00Z"}
    second = {"project": "vision", "branch": "main", "commit": "c2", "parent": "c1"}
    topic = {"project": "vision", "branch": "topic", "commit": "c3", "parent": "c1"}
    dense = ("dense.onnx", ["inputs.npz"], ["expected.npz"])

    specs = [client.prepare(*dense, options=first), client.prepare("junk.onnx", options=first)]
    batch = client.submit_batch(specs, "nightly")
    client.batch(batch, wait=120)
    for job in client.jobs(batch=batch):
        jobs[job["verdict"]] = job["id"]
    ended("failed", client.submit(*dense, options=second | {"inject": FAULT}, key="build-2"))
    ended("race", client.submit("dense.onnx", options=topic | racing_options()))
    ended("reused", client.submit(*dense, options=topic))
    ended("trace", client.submit_trace("snapshots", options={"project": "speech"}))
    on_a_board = {"project": "speech", "devices": ["arm64"]}
    ended("device", client.submit("dense.onnx", target_file=target_file, options=on_a_board))
    ended("reduction", client.reduce(jobs["failed"]))
    client.change(jobs["passed"], pinned=True)
    client.waive("vision", "junk.onnx", "It was never a graph.", datetime(2999, 1, 1, tzinfo=UTC), change="missing")
    return jobs


def questions(jobs, batch):
    """List the addresses whose replies are recorded."""
    addresses = [f"/v1/jobs/{job}{part}" for job in jobs.values() for part in ("", "/passes")]
    addresses += [f"/v1/jobs/{job}/report" for role, job in jobs.items() if role not in ("queued", "cancelled")]
    return [
        *addresses,
        "/v1/jobs?kind=all",
        "/v1/jobs?project=vision&verdict=failed&pass=fuse",
        "/v1/findings",
        "/v1/batches",
        f"/v1/batches/{batch}",
        "/v1/waivers",
        "/v1/devices/lab1/history",
        "/v1/history/first-failure?project=vision&name=dense.onnx&branch=main",
        "/v1/history/causes?project=vision",
        "/v1/history/trend?project=vision&name=dense.onnx&target=default",
        "/v1/history/builds?project=vision&branch=main",
        f"/v1/history/diff/jobs?before={jobs['passed']}&after={jobs['failed']}",
        "/v1/history/diff/builds?project=vision&before=c1&after=c2",
        "/v1/gate?project=vision&commit=c2&against=main",
        "/v1/gate?project=vision&commit=c3&against=main",
    ]


def record_service(folder, database_url):
    """Use a service as a team would, and keep its blobs and what it answered. The caller dumps the database."""
    database = ["--database-url", database_url]
    blobs = folder.parent / "blobs"  # one folder for both databases, since most of their blobs are equal
    run("migrate", *database)
    tokens = {
        "admin": run("token", "create", "--name", "operator", "--scope", "admin", *database),
        "speech": run("token", "create", "--name", "reader", "--scope", "read", "--project", "speech", *database),
        "revoked": run("token", "create", "--name", "former", *database),
    }
    [former] = [each for each in json.loads(run("token", "list", "--json", *database)) if each["name"] == "former"]
    run("token", "revoke", former["id"], *database)
    run("webhook", "add", "https://ci.invalid/hook", "--project", "no-batches", *database)  # so it is never called
    Path("lab1.toml").write_text(BARE_BOARD)

    with Redis() as redis:
        servers = [*database, "--broker-url", redis.url, "--blob-url", blobs]
        with Daemon(TILEGATE, "serve", "--port", 0, *servers, quiet=True) as api:
            agent = ["agent", "--url", api.url, "--device", "lab1.toml"]
            with Client(api.url, tokens["admin"]) as client:
                with (
                    Daemon(TILEGATE, "worker", *servers, quiet=True),
                    Daemon(TILEGATE, *agent, env=os.environ | {"TILEGATE_TOKEN": tokens["admin"]}, quiet=True),
                ):
                    jobs = run_jobs(client, folder.parent / "written/target.toml")
                jobs["queued"] = client.submit("quantised.onnx", ["inputs.npz"], options={"project": "speech"})
                jobs["cancelled"] = client.submit("branching.onnx", options={"project": "speech"})
                client.cancel(jobs["cancelled"])
                batch = client.job(jobs["passed"])["batch_id"]
            with httpx.Client(base_url=api.url, headers={"Authorization": f"Bearer {tokens['admin']}"}) as http:
                replies = {each: http.get(each).raise_for_status().json() for each in questions(jobs, batch)}
                metrics = re.findall(r"^# TYPE (tilegate_\w+)", http.get("/metrics").text, re.MULTILINE)

    listings = {kind: json.loads(run(kind, "list", "--json", *database)) for kind in ("token", "webhook")}
    write_json(folder / "index.json", {"jobs": jobs, "tokens": tokens, "listings": listings, "metrics": metrics})
    (folder / "replies.json.gz").write_bytes(gzip.compress(json.dumps(replies, indent=1).encode(), mtime=0))
    (blobs / "incoming").rmdir()


def write_dump(folder, sql):
    """A worker is named for its host, which is the only thing that the dump changes."""
    (folder / "database.sql").write_text(sql.replace(f"'{socket.gethostname()}:", "'worker:"))


def record_sqlite(folder):
    path = Path("jobs.db").resolve()
    record_service(folder, f"sqlite:///{path}")
    with closing(sqlite3.connect(path)) as database:
        write_dump(folder, "\n".join(database.iterdump()) + "\n")


def record_postgres(folder):
    with Postgres() as server:
        url = server.new_database()
        record_service(folder, url)
        line = [server.programs / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
        lines = subprocess.check_output(line, text=True).splitlines(keepends=True)
    for_psql_only = ("--", "\\restrict", "\\unrestrict")
    write_dump(folder, "".join(line for line in lines if line.strip() and not line.startswith(for_psql_only)))


def contents(name, content):
    """Yield a file, and all that is packed in it."""
    yield name, content
    if name.endswith(".gz"):
        yield name, gzip.decompress(content)
    elif zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                yield from contents(f"{name}:{member}", archive.read(member))


def require_nothing_of_this_machine(release):
    places = [tempfile.gettempdir(), processes.ROOT, release, Path.home()]
    words = [f"{place}/" for place in places]
    words += [f"{socket.gethostname()}:", f"{getpass.getuser()}@", os.uname().release]
    for path in filter(Path.is_file, release.rglob("*")):
        for name, content in contents(str(path), path.read_bytes()):
            for word in words:
                assert word.encode() not in content, f"{name} holds {word}"


RECORDERS = {
    "surface": record_surface,
    "reproducers": record_reproducers,
    "reports": record_reports,
    "graphs": record_graphs,
    "sqlite": record_sqlite,
    "postgres": record_postgres,
}


def main(release):
    release = Path(release).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_models()
        for part, record in RECORDERS.items():
            (release / part).mkdir()  # fails, so as not to overwrite a record
            record(release / part)
    require_nothing_of_this_machine(release)


if __name__ == "__main__":
    main(*sys.argv[1:])
