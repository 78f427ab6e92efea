"""A check that does what its "graph" says, one step a line, to make a worker's child misbehave on cue.

Run as a module, this is a real worker around that check, with a short lease.
"""

import os
import signal
import sys
import time
from pathlib import Path

from tilegate.report import Blame, Finding, PassReport, Report


def check(submission, progress):
    return play(submission.graph.read_text(), progress, submission)


def play(script, progress, submission=None):
    rows, notes = [], []
    for step in script.split(";"):
        match step.split():
            case ["pass", name]:
                progress.started(name)
                rows.append(PassReport(name=name, status="passed"))
                progress.finished(rows[-1])
            case ["start", name]:
                progress.started(name)
            case ["sleep", seconds]:
                time.sleep(float(seconds))
            case ["allocate", mebibytes]:
                bytearray(int(mebibytes) * 2**20)
            case ["write-pid", path]:
                Path(f"{path}.draft").write_text(str(os.getpid()))
                Path(f"{path}.draft").replace(path)
            case ["wait-for", path]:
                while not Path(path).exists():
                    time.sleep(0.02)
            case ["list-files"]:
                root = submission.graph.parent.parent
                notes += sorted(f"{p.relative_to(root)}={p.read_text()}" for p in root.rglob("*") if p.is_file())
            case ["quote-paths"]:
                message = f"cannot parse {submission.graph} or {submission.inputs[0]}"
                rows.append(PassReport(name="import", findings=[Finding(rule="r", code="C", message=message)]))
                progress.finished(rows[-1])
            case ["leave", name, content]:
                (submission.out / name).parent.mkdir(parents=True, exist_ok=True)
                (submission.out / name).write_text(content)
            case ["fail", rule]:
                return Report(verdict="failed", summary="It failed.", blame=Blame(pass_="tile", rule=rule))
            case ["not-fit"]:
                return Report(verdict="rejected", summary="It is too large.", out_of_memory=True)
            case ["die"]:
                os.kill(os.getpid(), signal.SIGKILL)
            case _:
                raise ValueError(step)
    return Report(verdict="passed", summary="The script ended.", passes=rows, notes=notes)


def work(database_url, broker_url, blob_url):
    from tests.support import scripted  # under this name the child can find `check` without running the module again
    from tilegate.cli import running
    from tilegate.workers import worker
    from tilegate.workers.child import Caps
    from tilegate.workers.runner import Runner
    from tilegate.workers.sandbox import Sandbox

    worker.RECONCILE_SECONDS = float(os.environ.get("RECONCILE_SECONDS", "0.2"))
    with running.as_a_daemon(), running.shared_store(database_url, broker_url, blob_url) as store:
        store.jobs.lease_seconds = 2
        runner = Runner(store, Sandbox(Caps(60, 2**30)), check=scripted.check)
        with worker.Worker(runner, 2, float(os.environ.get("DRAIN_SECONDS", "0")), retention_days=None):
            print("up", flush=True)
            running.until_stopped()


if __name__ == "__main__":
    work(*sys.argv[1:])
