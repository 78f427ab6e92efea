"""How much longer a small job takes through the service, from upload to report, than in a warm process."""

from statistics import median

import tilegate
from benchmarks.service.measuring import seconds_of
from tests.support.cluster import cluster
from tests.support.processes import EXAMPLES
from tilegate.client import Client

GRAPH, SAMPLES = EXAMPLES / "mlp.onnx", 20


def measure(name: str, url: str) -> None:
    def through_service() -> None:
        report = client.wait(client.submit(GRAPH, options={"fresh": True}))
        if report.verdict != "passed":
            raise RuntimeError(report.summary)

    with Client(url) as client:
        pairs = [(seconds_of(lambda: tilegate.check(GRAPH)), seconds_of(through_service)) for _ in range(2 + SAMPLES)]
    warm, served = (1000 * median(times) for times in zip(*pairs[2:], strict=True))
    print(f"{name:20}{warm:5.0f} ms warm, {served:5.0f} ms served: {served - warm:.0f} ms more")


def main() -> None:
    with cluster() as servers:
        with servers.api() as api, servers.worker():
            measure("Postgres and Redis", api.url)
        with servers.daemon("serve", "--port", 0) as embedded:
            measure("embedded", embedded.url)


if __name__ == "__main__":
    main()
