"""The agent's routes, and the process that it keeps a driver in."""

import os
import signal
import time

import pytest
from fastapi.testclient import TestClient

from tests.support import processes
from tests.support.api import app_on
from tests.support.stores import PASSED, report_of
from tilegate.agent.child import in_a_child
from tilegate.store.jobs.state_machine import ORDER, NewJob
from tilegate.util.children import NoAnswer

PASS = {"name": "any", "status": "passed"}
PLUGIN = """
from tilegate.devices.providers import Provider
from tilegate.plugins import Plugin

plugin = Plugin()
plugin.device("a/b")(Provider)
"""


@pytest.fixture
def holder(sqlite_store):
    """Makes a client with a new token."""
    app = app_on(sqlite_store)

    def client(scope, *projects):
        _, secret = sqlite_store.tokens.create(scope, [scope], projects or None)
        return TestClient(app, headers={"Authorization": f"Bearer {secret}"})

    return client


def park(store, project):
    job = store.jobs.submit(NewJob("{}", project, "model"))
    store.jobs.park(store.jobs.claim("worker")[0], PASSED, {ORDER: "0" * 64}, ["riscv"], 60)
    return job.id


def claim(agent, name):
    run = agent.post(f"/v1/devices/{name}/claim").json()["run"]
    return f"/v1/devices/{name}/runs/{run['job']}/{run['position']}/{run['attempt']}"


def test_a_run_is_answered_once_and_under_the_devices_own_name(holder, sqlite_store):
    agent, job = holder("agent"), park(sqlite_store, "p")
    assert agent.post("/v1/devices/a/claim").status_code == 404
    agent.put("/v1/devices/a", json={"labels": ["riscv"]})
    run = claim(agent, "a")
    assert agent.post(f"{run}/renew").status_code == 204
    assert [agent.put(f"{run}/report", json=PASS).status_code for _ in range(2)] == [204, 409]
    assert [each.name for each in report_of(sqlite_store, job).devices] == ["a"]


def test_a_sick_device_is_quarantined_until_it_checks_in_healthy(holder, sqlite_store):
    admin = holder("admin")
    park(sqlite_store, "p")
    admin.put("/v1/devices/a", json={"labels": ["riscv"], "fault": "wrong sums"})
    assert admin.post("/v1/devices/a/claim").json() == {"run": None, "quarantined": True}
    [device] = admin.get("/v1/devices").json()["items"]
    assert (device["state"], device["quarantine"]) == ("quarantined", "wrong sums")
    admin.put("/v1/devices/a", json={"labels": ["riscv"]})
    claim(admin, "a")
    first = admin.get("/v1/devices/a/history", params={"limit": 3}).json()
    rest = admin.get("/v1/devices/a/history", params={"cursor": first["next"]}).json()
    assert [each["kind"] for each in first["items"] + rest["items"]] == [
        "started",
        "restored",
        "quarantined",
        "attached",
    ]


def test_a_device_and_its_runs_are_hidden_from_other_projects(holder, sqlite_store):
    everyones, outsider, reader = holder("agent"), holder("agent", "q"), holder("read", "q")
    park(sqlite_store, "p")
    everyones.put("/v1/devices/shared", json={"labels": ["riscv"]})
    holder("agent", "p").put("/v1/devices/private", json={})
    run = claim(everyones, "shared")
    assert outsider.put("/v1/devices/shared", json={}).status_code == 409
    assert outsider.get(f"{run}/order").status_code == outsider.put(f"{run}/report", json=PASS).status_code == 404
    assert reader.post("/v1/devices/shared/claim").status_code == 403
    [seen] = reader.get("/v1/devices").json()["items"]
    assert (seen["name"], seen["state"], seen["job"]) == ("shared", "busy", None)
    assert [each["kind"] for each in seen["history"]] == ["attached"]


@pytest.mark.parametrize(
    ("driver", "seconds", "words"),
    [(lambda: time.sleep(600), 0.1, "hung"), (lambda: os.kill(os.getpid(), signal.SIGKILL), 60, "crashed")],
)
def test_the_agent_outlives_its_driver(driver, seconds, words):
    with pytest.raises(NoAnswer, match=words):
        in_a_child(driver, seconds)


def test_a_plugins_device_needs_a_name_that_the_service_can_take(tmp_path):
    (plugin := tmp_path / "vendor.py").write_text(PLUGIN)
    done = processes.tilegate("agent", "--url", "http://127.0.0.1:1", "--plugin", plugin, "--device", "a/b")
    assert done.returncode == 2 and "'a/b' cannot name a device" in done.stderr
