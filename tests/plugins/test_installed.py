"""The example package, installed by pip, on the command line and through a service."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import onnx
import pytest

from tests.support.processes import EXAMPLES, serve, tilegate, tilegate_here
from tilegate.client import Client


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment that has it. It goes in a folder of its own, so that no other test finds it."""
    folder = tmp_path_factory.mktemp("installed")
    source = shutil.copytree(EXAMPLES / "plugin", folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", folder / "site", source], check=True)
    return {**os.environ, "PYTHONPATH": str(folder / "site")}


@pytest.fixture
def with_tanh(tmp_path):
    model = onnx.load(EXAMPLES / "mlp.onnx")
    model.graph.node[1].op_type = "Tanh"
    onnx.save(model, tmp_path / "tanh.onnx")
    return tmp_path / "tanh.onnx"


def test_its_pass_target_pipeline_device_and_rule_all_work(installed, with_tanh, tmp_path):
    def check(*flags):
        tilegate("check", with_tanh, "--target", "edge", *flags, "--report", "r.json", cwd=tmp_path, env=installed)
        return json.loads((tmp_path / "r.json").read_text())

    report = check("--pipeline", "lean", "--device", "edge-cpu")
    assert report["verdict"] == report["devices"][0]["status"] == "passed", report["summary"]
    changed = {row["name"]: row["changed"] for row in report["passes"]}
    assert changed["expand-tanh"] and "double-buffer" not in changed
    (tmp_path / "without.toml").write_text('disable = ["expand-tanh"]')
    assert check("--pipeline", "without.toml")["blame"]["rule"] == "no-tanh-left"


@pytest.mark.slow
def test_a_service_runs_what_is_installed_and_no_path(installed, with_tanh, tmp_path):
    (tmp_path / "own.toml").write_text("")
    with serve(tmp_path / "data", env=installed) as service, Client(service.url) as client:

        def report(**options):
            return client.wait(client.submit(with_tanh, options=options))

        assert report(target="edge", pipeline="lean").verdict == "passed"
        refused = report(pipeline=str(tmp_path / "own.toml"))
        assert refused.verdict == "rejected" and "Those that are: lean" in refused.summary

        failed = client.submit(with_tanh, options={"target": "edge", "inject": "lookalike-matched@fuse"})
        blame = client.wait(failed).blame
        client.download_reproducer(failed, tmp_path / "bug.zip")
        reduction = client.wait(reducing := client.reduce(failed))
        assert (reduction.blame.pass_, reduction.blame.rule) == (blame.pass_, blame.rule)
        client.download(reducing, "reduced/model.onnx", tmp_path / "small.onnx")
    assert len(onnx.load(tmp_path / "small.onnx").graph.node) < 3
    assert {"evidence/BeforeFuse.json", "graph/tanh.onnx"} <= set(zipfile.ZipFile(tmp_path / "bug.zip").namelist())

    # Here there is neither the service nor the plug-in.
    done = tilegate_here("check", "bug.zip", "--report", "again.json", cwd=tmp_path)
    again = json.loads((tmp_path / "again.json").read_text())["blame"]
    assert (done.returncode, again["pass"], again["rule"]) == (1, blame.pass_, blame.rule), done.stdout
