"""How long `tilegate --help` takes, and `tilegate submit` up to its first request, beside an empty interpreter."""

import socket
import subprocess
import sys
import time
from statistics import median

from benchmarks.service.measuring import seconds_of
from tests.support.processes import EXAMPLES, TILEGATE

SAMPLES = 15


def to_the_end(*line: object) -> float:
    return seconds_of(lambda: subprocess.run(list(map(str, line)), check=True, stdout=subprocess.DEVNULL))


def to_first_request() -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        url, start = f"http://127.0.0.1:{listener.getsockname()[1]}", time.perf_counter()
        with subprocess.Popen([TILEGATE, "submit", EXAMPLES / "mlp.onnx", "--url", url]) as process:
            with listener.accept()[0] as connection:
                connection.recv(1)
                seconds = time.perf_counter() - start
                process.kill()
            return seconds


def main() -> None:
    samples = [
        (to_the_end(sys.executable, "-c", ""), to_the_end(TILEGATE, "--help"), to_first_request())
        for _ in range(SAMPLES)
    ]
    for name, times in zip(("python -c ''", "--help", "submit"), zip(*samples, strict=True), strict=True):
        print(f"{name:14}{median(times):.2f} s, at best {min(times):.2f} s")


if __name__ == "__main__":
    main()
