"""The whole path, with the real compiler: HTTP, the broker, a worker, its sandbox and the database."""

import json
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import onnx
import pytest

from tests.support.deployment import compose_services, deployment
from tests.support.processes import EXAMPLES, ROOT, serve, tilegate
from tilegate.client import Client

MLP = EXAMPLES / "mlp.onnx"
HEADER = '<ir_version: 10, opset_import: ["": 21]> '
HOSTS = "api:8000", "elsewhere.example:8000"
SETS = [EXAMPLES / "mlp-inputs.npz"], [EXAMPLES / "mlp-expected.npz"]


def test_compose_publishes_only_the_api_and_only_on_loopback():
    ports = {name: service["ports"] for name, service in compose_services().items() if "ports" in service}
    assert {name: [port["host_ip"] for port in published] for name, published in ports.items()} == {
        "api": ["127.0.0.1"]
    }


@pytest.mark.slow
def test_the_commands_of_the_compose_file_finish_a_job(postgres, redis, tmp_path):
    with deployment(postgres, redis, tmp_path) as url, Client(url) as client:
        job_id = client.submit(MLP, *SETS)
        report = client.wait(job_id)
        assert report.verdict == "passed", report.summary
        assert client.passes(job_id) == report.passes
        assert report.passes[-1].name == "insert-sync"
        from_a_container, from_elsewhere = (httpx.get(f"{url}/v1/jobs", headers={"Host": host}) for host in HOSTS)
        assert (from_a_container.status_code, from_elsewhere.status_code) == (200, 403)


@pytest.mark.slow
def test_embedded_mode_keeps_its_jobs_across_a_restart(tmp_path):
    with serve(tmp_path) as service, Client(service.url) as client:
        done = client.submit(MLP)
        report = client.wait(done)
        accepted = [client.submit(MLP, options={"target": "tiny"}) for _ in range(4)]
        assert service.stop() == 0
        assert "Traceback" not in service.log
    with serve(tmp_path, "--path-prefix", "/npu/") as service, Client(service.url) as client:
        assert service.url.endswith("/npu")
        assert client.report(done) == report
        assert [client.wait(job_id).verdict for job_id in accepted] == ["passed"] * 4


class TestEmbedded:
    @pytest.fixture(scope="class")
    @staticmethod
    def data(tmp_path_factory):
        return tmp_path_factory.mktemp("data")

    @pytest.fixture(scope="class")
    @staticmethod
    def url(data):
        with serve(data, "--keep-alive-seconds", 1) as service:
            yield service.url

    def test_an_idle_connection_is_closed_when_the_setting_says(self, url):
        address = httpx.URL(url)
        with socket.create_connection((address.host, address.port), timeout=60) as connection:  # under the default
            connection.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")

    def test_bad_files_are_rejected_without_server_paths_and_work_goes_on(self, url, data, tmp_path):
        with Client(url) as client:
            for content in (b"", b"<html>502</html>", MLP.read_bytes()[:5000]):
                (tmp_path / "broken.onnx").write_bytes(content)
                report = client.wait(client.submit(tmp_path / "broken.onnx"))
                assert report.verdict == "rejected"
                assert str(data) not in report.model_dump_json()
            assert client.wait(client.submit(MLP)).verdict == "passed"

    def test_a_graph_past_a_stated_limit_is_rejected_with_the_limit(self, url, tmp_path):
        graphs = {
            "for a generated input": "g (float[1000000, 1000000] x) => (float[?, ?] y) { y = Relu(x) }",
            "DDR": "g (float[1] x) => (float[?] y) <int64[1] n = {1000000000000}> { y = Expand(x, n) }",
        }
        files = {words: onnx.parser.parse_model(HEADER + text).SerializeToString() for words, text in graphs.items()}
        files["nest"] = b'{"functions": ' + b"[" * 1000 + b"]" * 1000 + b"}"
        with Client(url) as client:
            for words, content in files.items():
                (tmp_path / "graph").write_bytes(content)
                report = client.wait(client.submit(tmp_path / "graph"))
                assert report.verdict == "rejected" and words in report.summary, report.summary

    def test_submit_sends_external_data_and_a_target_file(self, url, tmp_path):
        (tmp_path / "data").mkdir()
        onnx.save(onnx.load(MLP), tmp_path / "net.onnx", save_as_external_data=True, location="data/net.bin")
        target = (ROOT / "tilegate/targets/tiny.toml").read_text().replace('"tiny"', '"mine"')
        (tmp_path / "mine.toml").write_text(target)
        flags = ["--target", "mine.toml", "--inputs", *SETS[0], "--expected", *SETS[1], "--report", "report.json"]
        done = tilegate("submit", "net.onnx", "--url", url, "--wait", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stdout
        assert json.loads((tmp_path / "report.json").read_text())["target"]["name"] == "mine"

    def test_a_graph_cannot_read_the_servers_files(self, url, data, tmp_path):
        onnx.save(onnx.load(MLP), tmp_path / "net.onnx", save_as_external_data=True, location="net.bin")
        shutil.copy(tmp_path / "net.bin", data)  # the right weights, so that reading them would pass
        for location in (str(data / "net.bin"), "../../../net.bin", "../inputs-0/net.bin"):
            model = onnx.load(tmp_path / "net.onnx", load_external_data=False)
            for entry in (e for tensor in model.graph.initializer for e in tensor.external_data if e.key == "location"):
                entry.value = location
            files = {"graph": ("net.onnx", model.SerializeToString()), "inputs": ("net.bin", SETS[0][0].read_bytes())}
            with Client(url) as client:
                report = client.wait(httpx.post(f"{url}/v1/jobs", files=files).json()["id"])
            assert report.verdict == "rejected", location

    def test_a_second_service_cannot_take_the_same_folder(self, url, data):
        done = tilegate("serve", "--data", data, "--port", 0)
        assert done.returncode == 2 and "Another `tilegate serve`" in done.stderr


def _files_in(package):
    return {path.relative_to(package) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.slow
def test_an_installed_wheel_serves_a_job_from_another_folder(tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    source.mkdir()
    kept = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for name in kept:  # so this also shows that the image's build has all that it needs
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "--quiet"]
    subprocess.run([*pip, "install", "--no-deps", source], check=True)
    # The dependencies are borrowed. A folder added this way has no hooks run, so the checkout stays out of sight.
    [packages] = environment.glob("lib/*/site-packages")
    Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert _files_in(packages / "tilegate") == _files_in(source / "tilegate")
    shutil.rmtree(source)

    program = environment / "bin/tilegate"
    with serve("data", program=program, cwd=tmp_path) as service:
        done = tilegate("submit", MLP, "--url", service.url, "--wait", program=program, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
