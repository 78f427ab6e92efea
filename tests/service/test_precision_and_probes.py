"""`precision` and `probes` mean the same through every door."""

import json
import sys
import zipfile

import onnx
import pytest

from tests.support.api import post, problem, serving
from tests.support.processes import EXAMPLES, tilegate_here
from tests.support.stores import request_for
from tilegate.client import Client
from tilegate.errors import Rejected
from tilegate.store.jobs.request import JobRequest
from tilegate.store.jobs.state_machine import NewJob

MLP = EXAMPLES / "mlp.onnx"
HALVE = """
import sys
import numpy as np, onnx
from onnx import numpy_helper

def halve(model, scale=1):
    for held in model.graph.initializer:
        rounded = (numpy_helper.to_array(held) * scale).astype(np.float16).astype(np.float32)
        held.CopyFrom(numpy_helper.from_array(rounded, held.name))
    return model

if __name__ == "__main__":
    onnx.save(halve(onnx.load(sys.argv[1]), float(sys.argv[3])), sys.argv[2])
"""


def pipeline(folder, scale=1, declared=""):
    """Write a pipeline whose command `half` rounds the weights to float16."""
    (folder / "halve.py").write_text(HALVE)
    run = json.dumps([sys.executable, "halve.py", "{input}", "{output}", str(scale)])
    text = (
        f'insert = [{{ pass = "half", before = "import" }}]\n[commands.half]\nrun = {run}\nformat = "onnx"\n{declared}'
    )
    (folder / "half.toml").write_text(text)
    return folder / "half.toml"


@pytest.fixture
def trace(tmp_path):
    exec(HALVE, scope := {})
    (folder := tmp_path / "trace").mkdir()
    onnx.save(onnx.load(MLP), folder / "0-input.onnx")
    onnx.save(scope["halve"](onnx.load(MLP)), folder / "1-half.onnx")
    return folder


def report_of(folder, *arguments):
    tilegate_here(*arguments, "--report", folder / "report.json")
    return json.loads((folder / "report.json").read_text())


@pytest.mark.slow
def test_a_command_declares_its_precision_in_the_pipeline_file_or_by_flag(tmp_path):
    check = ("check", MLP, "--probes", 1, "--pipeline")
    assert report_of(tmp_path, *check, pipeline(tmp_path))["blame"]["pass"] == "half"
    assert report_of(tmp_path, *check, pipeline(tmp_path), "--precision", "half=fp16")["verdict"] == "passed"
    report = report_of(tmp_path, *check, pipeline(tmp_path, declared='precision = "float16"'))
    assert (report["verdict"], report["coverage"]["budget"]) == ("passed", 1)
    report = report_of(tmp_path, *check, pipeline(tmp_path, declared='precision = "float8"'))
    assert report["verdict"] == "rejected"
    assert "commands.half.precision" in report["summary"]


@pytest.mark.slow
def test_a_reproducer_and_a_reduction_keep_them(tmp_path):
    flags = ("--pipeline", pipeline(tmp_path, scale=1.5), "--precision", "half=float16", "--probes", 1)
    first = report_of(tmp_path, "check", MLP, *flags, "--reproducer", tmp_path / "bug.zip")
    options = json.loads(zipfile.ZipFile(tmp_path / "bug.zip").read("manifest.json"))["options"]
    assert options == {"precision": {"half": "float16"}, "probes": 1}
    again = report_of(tmp_path, "check", tmp_path / "bug.zip")
    small = report_of(tmp_path, "reduce", MLP, *flags, "-o", tmp_path / "small.onnx", "--seconds", 5)
    for report in (first, again, small):
        [row] = (row for row in report["passes"] if row["status"] == "failed")
        assert row["name"] == "half"
        assert "float16" in row["numerics"]["method"]


def test_a_trace_takes_them_here_and_at_a_service(trace, served, tmp_path):
    assert report_of(tmp_path, "trace", trace)["blame"]["pass"] == "1-half"
    flags = ("trace", trace, "--precision", "1-half=float16", "--probes", 2)
    for report in (report_of(tmp_path, *flags), served(lambda url: report_of(tmp_path, *flags, "--url", url))):
        assert (report["verdict"], report["coverage"]["budget"]) == ("passed", 2)


def test_submit_sends_them_even_if_there_are_to_be_no_probes(served, tmp_path):
    flags = ("submit", MLP, "--wait", "--probes", 0, "--precision", "tile=bf16")
    report = served(lambda url: report_of(tmp_path, *flags, "--url", url))
    assert (report["verdict"], report["coverage"]["probes"]) == ("passed", [])
    assert "bfloat16" in next(row for row in report["passes"] if row["name"] == "tile")["numerics"]["method"]


@pytest.mark.parametrize(
    "options", [{"probes": -1}, {"probes": 1001}, {"probes": "many"}, {"precision": {"a": "fp8"}}, {"precision": "a"}]
)
def test_a_bad_value_is_refused_at_once(api, sqlite_store, options):
    [name] = options
    assert problem(post(api, **options), 422).startswith(f"options.{name}")
    with serving(sqlite_store) as url, Client(url) as client, pytest.raises(Rejected, match=name):
        client.submit(MLP, options=options)


def test_jobs_that_differ_in_them_share_no_report_and_no_key(api, sqlite_store):
    choices = [{}, {"probes": 0}, {"probes": 1}, {"precision": {"tile": "float16"}}, {"precision": {"tile": "int8"}}]
    assert len({request_for(sqlite_store, **each).fingerprint("c") for each in choices}) == len(choices)
    key = {"Idempotency-Key": "k"}
    assert post(api, headers=key).json()["id"] == post(api, headers=key, probes=None, precision={}).json()["id"]
    assert "different" in problem(post(api, headers=key, probes=0), 422)


def test_a_request_that_the_first_release_stored_is_still_the_same_request(sqlite_store):
    stored = (
        '{"options":{"dims":{},"seed":0,"harsh":false,"opt_level":1,"forbid_host":false,"inject":null,"tolerance":'
        'null,"pass_tolerance":null,"numerics":"every-pass","check_types":true,"check_before":true,"unchecked":[],'
        '"twice":false,"pass_limit":null,"project":"default","name":null,"branch":null,"commit":null,"parent":null'
        ',"commit_time":null,"priority":0,"target":"default","fresh":false,"pipeline":null,"devices":[],"device_se'
        'conds":600.0},"graph":{"name":"model.onnx","digest":"eef93e1d14482804277fca0172464032d1a4fdbcc338524059fa'
        '1e861454ad4d"},"snapshots":[],"weights":[],"inputs":[],"expected":[],"target":null,"kind":"check","second'
        's":null}'
    )
    request = JobRequest.model_validate_json(stored)
    assert request.fingerprint("c") == "a58137e27017a9fb345409464f8c00860f4d5182a19a518b7cf5928b39938718"
    assert request.graph == request_for(sqlite_store).graph
    first = sqlite_store.jobs.submit(NewJob(stored, "default", "model.onnx", idempotency_key="k"))
    assert sqlite_store.admission.submit(request, "k").id == first.id
