"""What `make demo` runs: start the embedded service, submit the examples to it, and serve until Ctrl-C."""

import json
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

TILEGATE = Path(sys.executable).with_name("tilegate")
ROOT = Path(__file__).parent.parent
GOOD = [
    "examples/mlp.onnx --inputs examples/mlp-inputs.npz --expected examples/mlp-expected.npz",
    "examples/convnet.onnx --target tiny",
    "examples/attention.onnx --dim seq=200",
]


def free_port():
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", 8000))
        except OSError:
            return 0
    return 8000


def submit(url, arguments):
    print(f"\n$ tilegate submit {arguments} --wait", flush=True)
    line = [TILEGATE, "submit", *shlex.split(arguments), "--wait", "--url", url, "--project", "demo"]
    return subprocess.run(line, cwd=ROOT).returncode


def show_off(url):
    for arguments in GOOD:
        if submit(url, arguments) != 0:
            sys.exit("That example should have passed.")
    print("\nNow with a pass that is broken on purpose. This job should fail, and blame that pass.")
    faults = json.loads(subprocess.check_output([TILEGATE, "faults", "--json"]))
    fault = next(fault["name"] for fault in faults if "generate-moves" in fault["passes"])
    submit(url, f"examples/mlp.onnx --inject {fault}@generate-moves")
    print(f"\nThe API is at {url}/docs, and these jobs at {url}/v1/jobs. Ctrl-C stops the service.", flush=True)


def main():
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    data = ROOT / ".tilegate"
    data.mkdir(exist_ok=True)
    line = [TILEGATE, "serve", "--data", data, "--port", str(free_port())]
    # In a session of its own, Ctrl-C reaches the service once, from here, instead of twice.
    with (
        (data / "demo.log").open("w") as log,
        subprocess.Popen(line, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True) as service,
        suppress(KeyboardInterrupt),
    ):
        try:
            if not (greeting := service.stdout.readline()):
                sys.exit((data / "demo.log").read_text())
            show_off(greeting.split()[-1])
            service.wait()
        finally:
            service.terminate()


if __name__ == "__main__":
    main()
