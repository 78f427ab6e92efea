"""Real jobs for the dashboard's tests. The test's own process plays the worker, so that it can stop between passes."""

import tempfile
from functools import cache
from pathlib import Path

import onnx

import tilegate
from tests.support.processes import EXAMPLES
from tests.support.stores import upload
from tilegate.store.jobs.request import JobOptions, JobRequest
from tilegate.workers import handlers
from tilegate.workers.workspace import keep_artifacts, lay_out

HOSTILE = "<script>alert(1)</script>\"'><img src=x onerror=alert(2)>"
RACE = "load-ahead-of-wait@insert-sync"


def hostile_mlp():
    model = onnx.load(EXAMPLES / "mlp.onnx")
    for node in model.graph.node:
        node.name = f"{HOSTILE}{node.name}"
    return model.SerializeToString()


@cache
def racing_seed():
    """One that puts `RACE` at a site of the MLP where it does harm."""
    blames = ((seed, tilegate.check(hostile_mlp(), inject=RACE, seed=seed).report.blame) for seed in range(20))
    return next(seed for seed, blame in blames if blame and blame.rule == "pipe-race")


def submit(store, graph, **options):
    options = JobOptions(**options)
    return store.admission.submit(JobRequest(options=options, graph=upload(store, "m.onnx", graph, options.project))).id


class _Rows:
    def __init__(self, store, lease, after_pass):
        self.store, self.lease, self.after_pass, self.rows = store, lease, after_pass, []

    def started(self, name):
        self.store.jobs.record(self.lease, len(self.rows), [], name)
        if self.rows:
            self.after_pass(self.rows[-1].name)

    def finished(self, row):
        self.store.jobs.record(self.lease, len(self.rows), [row])
        self.rows.append(row)


def work(store, after_pass=lambda name: None):
    """Run the next job as a worker would, but with no sandbox. Returns its id."""
    lease, job = store.jobs.claim("test-worker")
    request = JobRequest.model_validate_json(job.request)
    with tempfile.TemporaryDirectory() as folder:
        submission = lay_out(request, store.ownership, Path(folder))
        report = handlers.HANDLERS[request.kind](submission, _Rows(store, lease, after_pass))
        store.jobs.finish(lease, report, artifacts=keep_artifacts(submission.out, store.ownership, job.project))
    return job.id


def fill(store):
    """One project in which every name is markup, and one that its token must not see. Returns the jobs by role."""

    def run(graph, **options):
        submit(store, graph, **options)
        return work(store)

    graph, labels = hostile_mlp(), {"project": HOSTILE, "name": HOSTILE, "branch": HOSTILE}
    store.lab.check_in("board", ["fpga"], HOSTILE, [HOSTILE], f"{HOSTILE} overheats.")
    store.lab.check_in("secret-board", [], "a board", ["secret-project"], None)
    secret = {"project": "secret-project", "name": "secret-model", "branch": "secret-branch", "commit": "secret-commit"}
    return {
        "passed": run(graph, **labels, commit=f"1{HOSTILE}"),
        "mismatch": run(graph, **labels, commit=f"2{HOSTILE}", inject="wrong-weight-layout@dce"),
        "race": run(graph, **labels, commit=f"3{HOSTILE}", inject=RACE, seed=racing_seed()),
        "rejected": run(b"not a graph", project=HOSTILE, name="junk"),
        "secret": run((EXAMPLES / "mlp.onnx").read_bytes(), **secret, inject="dangling-operand@normalize"),
    }
