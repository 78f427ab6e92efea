"""What `make demo` runs: start the embedded service, fill it with a short history, and serve until Ctrl-C.

Every job is real. Only the commits are made up: each stands for a change to a compiler, played here by an option.
"""

import argparse
import hashlib
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console

import tilegate
from tilegate.client import Client
from tilegate.report import terminal

TILEGATE = Path(sys.executable).with_name("tilegate")
ROOT = Path(__file__).parent.parent
DEVICE = "onnxruntime"  # it needs no toolchain
MODELS = {
    "mlp": {"inputs": [ROOT / "examples/mlp-inputs.npz"], "expected": [ROOT / "examples/mlp-expected.npz"]},
    "convnet": {},
    "attention": {},
}
OPTIONS = {"mlp": {"devices": [DEVICE]}, "convnet": {"target": "tiny"}, "attention": {"dims": {"seq": 200}}}
COMPILERS = {"tvm": ["tvm_passes.py", ROOT / "examples/mlp.onnx"], "torch": ["fx_passes.py"]}

# What each commit stands for, the options of all its jobs, and the fault that is injected into each model.
COMMITS = [
    ("before the optimiser", {"opt_level": 0}, {}),
    ("the optimiser is switched on", {}, {}),
    ("new inputs", {"seed": 1}, {}),
    (
        "faults are injected on purpose",
        {},
        {"convnet": "wrong-pad-value@tile", "attention": "load-ahead-of-wait@insert-sync"},
    ),
]


def free_port():
    """Return 8000 if it is free, and otherwise 0, which lets the system choose."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", 8000))
        except OSError:
            return 0
    return 8000


@contextmanager
def daemon(log, *arguments):
    """Yields the line that it prints once it is up."""
    # In a session of its own, Ctrl-C reaches it once, from here, instead of twice.
    details = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with log.open("w") as errors, subprocess.Popen([TILEGATE, *arguments], stderr=errors, **details) as process:
        try:
            yield process.stdout.readline() or sys.exit(log.read_text())
        finally:
            process.terminate()


def harmful_seed(name, fault):
    """The seed picks the fault's site, and at some sites a fault does no harm."""
    graph = ROOT / f"examples/{name}.onnx"
    reports = ((seed, tilegate.check(graph, inject=fault, seed=seed, **OPTIONS[name]).report) for seed in range(20))
    return next(seed for seed, report in reports if report.verdict == "failed")


def build(client, labels, options, faults):
    """Submit one commit's jobs as a batch, and return them once they have ended."""
    specs = []
    for name, files in MODELS.items():
        own = labels | {"name": name} | OPTIONS[name] | options
        if name in faults:
            own |= {"inject": faults[name], "seed": harmful_seed(name, faults[name])}
        specs.append(client.prepare(ROOT / f"examples/{name}.onnx", **files, options=own))
    batch = client.submit_batch(specs)
    while not client.batch(batch, wait=20)["finished"]:
        pass
    return sorted(client.jobs(batch=batch), key=lambda job: job["name"])


def fill(url):
    parent = None
    with Client(url) as client:
        for story, options, faults in COMMITS:
            commit = hashlib.sha1(story.encode()).hexdigest()
            print(f"\nCommit {commit[:8]}: {story}", flush=True)
            labels = {"project": "demo", "branch": "main", "commit": commit, "parent": parent}
            for job in build(client, labels, options, faults):
                if faults:  # the last commit's reports are shown whole
                    print(flush=True)
                    terminal.show(job["name"], client.report(job["id"]), Console())
                else:
                    print(f"  {job['name']:10}{job['verdict']:9}{job['summary']}", flush=True)
                if job["verdict"] != ("failed" if job["name"] in faults else "passed"):
                    sys.exit(f"That job should not have ended so. See {url}/jobs/{job['id']}")
            parent = commit


def show_outside_compilers(url, data):
    """Record the passes of each compiler that is installed. They are checked here, and only the report is sent."""
    for package, (script, *arguments) in COMPILERS.items():
        if find_spec(package):
            print(f"\nAn outside compiler: {package}", flush=True)
            folder = data / f"{package}-passes"
            subprocess.run([sys.executable, ROOT / "examples/traces" / script, *arguments, folder], check=True)
            if subprocess.run([TILEGATE, "trace", folder, "--url", url, "--project", "compilers"]).returncode:
                sys.exit(f"That job should have passed. Its snapshots are in {folder}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="keep the service's data here; by default, each demo starts afresh")
    data = parser.parse_args().data
    if data is None:
        shutil.rmtree(data := ROOT / ".tilegate/demo", ignore_errors=True)
    data.mkdir(parents=True, exist_ok=True)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        greeting = stack.enter_context(daemon(data / "serve.log", "serve", "--data", data, "--port", str(free_port())))
        url = greeting.split()[-1]
        stack.enter_context(daemon(data / "agent.log", "agent", "--url", url, "--device", DEVICE))
        fill(url)
        show_outside_compilers(url, data)
        print(f"\nThe dashboard is at {url}, and the API at {url}/docs. Ctrl-C stops the service.", flush=True)
        while True:
            time.sleep(3600)


if __name__ == "__main__":
    main()
