"""A program written against the release keeps working: its functions, classes, arguments, flags and routes."""

import inspect
import json
import os
import shutil

import pytest

import tilegate
from tests.promises import surface
from tests.promises.release import RELEASE, read_json
from tests.support import processes
from tests.support.processes import tilegate_here

DENSE = RELEASE / "graphs/dense.onnx"


@pytest.mark.parametrize("part", surface.PARTS)
def test_all_that_the_release_offered_is_still_offered_on_the_same_terms(part):
    released = read_json(RELEASE / f"surface/{part}.json")
    assert surface.breaks(released, surface.PARTS[part]()) == []


@pytest.mark.parametrize(
    ("today", "is_break"),
    [
        (lambda graph, inputs=None, *, target=None, cache=None: None, False),
        (lambda graph=None, inputs=None, target=None: None, False),
        (lambda model, inputs=None, *, target=None: None, True),
        (lambda graph, cache=None, inputs=None, *, target=None: None, True),
        (lambda graph, *, inputs=None, target=None: None, True),
        (lambda graph, /, inputs=None, *, target=None: None, True),
        (lambda graph, inputs, *, target=None: None, True),
        (lambda graph, inputs=None, *, target=None, cache: None, True),
        (lambda graph, inputs=None: None, True),
    ],
    ids=lambda value: str(inspect.signature(value)) if callable(value) else None,
)
def test_only_a_signature_that_refuses_an_old_call_counts_as_a_break(today, is_break):
    def released(graph, inputs=None, *, target=None): ...

    old, new = ({"check": surface.call(inspect.signature(each).parameters.values())} for each in (released, today))
    assert bool(surface.breaks(old, new)) == is_break


def test_the_passes_keep_their_order():
    released = [name for name in read_json(RELEASE / "surface/names.json") if name.startswith("pass ")]
    today = [f"pass {row.name}" for row in tilegate.check(DENSE).report.passes]
    assert [name for name in today if name in released] == released


def test_python_takes_every_option_by_its_old_name():
    report = tilegate.check(DENSE, **read_json(RELEASE / "surface/options.json")).report
    assert report.verdict == "passed", report.summary


def test_cc_names_the_compiler_of_the_host_device(monkeypatch):
    monkeypatch.setenv("CC", "echo acme-cc")
    devices = {device["name"]: device for device in json.loads(tilegate_here("devices", "--json").stdout)}
    assert devices["host"]["toolchain"].startswith("acme-cc")


def test_a_package_of_the_time_is_found_by_both_entry_points_and_all_its_parts_work(tmp_path):
    site = shutil.copytree(RELEASE / "written", tmp_path / "site")
    (site / "acme-1.dist-info").mkdir()
    (site / "acme-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (site / "acme-1.dist-info/entry_points.txt").write_text(
        "[tilegate.plugins]\nacme = acme:plugin\n\n[tilegate.devices]\nacme-by-entry-point = acme:Acme\n"
    )
    named = ["--target", "small", "--pipeline", "acme-lean"]
    devices = ["--device", "acme-by-plugin", "--device", "acme-by-entry-point"]
    environment = os.environ | {"PYTHONPATH": str(site)}

    done = processes.tilegate("check", DENSE, *named, *devices, "--report", tmp_path / "report.json", env=environment)

    assert done.returncode == 0, done.stdout + done.stderr
    report = read_json(tmp_path / "report.json")
    rows = {row["name"]: row for row in report["passes"]}
    assert report["target"]["name"] == "small"
    assert rows["stamp"]["status"] == rows["copy-json"]["status"] == "passed"
    assert rows["sub-as-add"]["changed"]
    assert [(each["code"], each["severity"]) for each in rows["sub-as-add"]["findings"]] == [("ACME_NEG", "warning")]
    assert "acme saw insert-sync leave" in done.stdout
    assert [(each["status"], each["identity"]) for each in report["devices"]] == [("passed", "Acme 1")] * 2
