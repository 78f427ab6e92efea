"""A service and two agents as real processes, with boards that hang, crash and corrupt on cue."""

import io
import os
import zipfile
from contextlib import ExitStack

import httpx
import pytest

from tests.support.devices import BAD_TANH, board_file, layers
from tests.support.processes import TILEGATE, Daemon, eventually, is_alive, serve
from tilegate.client import Client

# A cue is a file beside the boards. Only a job's program obeys it: the health check has no tanh.
MISBEHAVE = """{
if grep -q TG_TANH "$OLDPWD/kernels.c"; then
    if [ -e ../crash ]; then kill -SEGV $$; fi
    if rm ../hang 2>/dev/null; then sleep 600; fi
    if rm ../die 2>/dev/null; then echo $$ > ../orphan; kill -KILL "$(cat agent)"; sleep 600; fi
fi
./program {arguments}
}"""


class Rack:
    """The boards `a` and `b`, both labelled `rack`."""

    def __init__(self, folder, runtime, stack):
        self.folder, self.agents = folder, {}
        url = stack.enter_context(serve(folder / "data")).url
        self.client, self.http = stack.enter_context(Client(url)), stack.enter_context(httpx.Client(base_url=url))
        (folder / "layers.onnx").write_bytes(layers())
        corrupt = f"if [ -e {{here}}/corrupt ]; then {BAD_TANH}; fi"
        for name in "ab":
            file = board_file(folder, name, runtime, before_build=corrupt, run=MISBEHAVE, seconds=3, labels=["rack"])
            agent = Daemon(TILEGATE, "agent", "--url", url, "--device", file, env=os.environ | {"TMPDIR": str(folder)})
            self.agents[name] = stack.enter_context(agent).process
            (folder / name / "agent").write_text(str(agent.process.pid))

    def submit(self, device, cue=None, **options):
        eventually(lambda: set(self.states().values()) <= {"idle", "offline"})
        for each in ("crash", "corrupt"):
            (self.folder / each).unlink(missing_ok=True)
        if cue:
            (self.folder / cue).touch()
        return self.client.submit(self.folder / "layers.onnx", options={"devices": [device], **options})

    def report(self, job):
        eventually(lambda: self.client.job(job, wait=5)["finished"], seconds=120)
        return self.client.report(job)

    def states(self):
        return {device["name"]: device["state"] for device in self.http.get("/v1/devices").json()["items"]}

    def events(self, job):
        """What the devices' histories say of a job, oldest first."""
        pages = ((name, self.http.get(f"/v1/devices/{name}/history").json()["items"]) for name in self.agents)
        found = sorted(
            (event["id"], name, event["kind"]) for name, page in pages for event in page if event["job"] == job
        )
        return [(name, kind) for _, name, kind in found]

    def resets(self, name):
        log = self.folder / name / "resets"
        return len(log.read_text().split()) if log.exists() else 0


@pytest.fixture(scope="module")
def rack(tmp_path_factory, runtime):
    with ExitStack() as stack:
        yield Rack(tmp_path_factory.mktemp("rack"), runtime, stack)


def moved(rack, job):
    """The board that lost the job, which the other one then passed."""
    report = rack.report(job)
    assert report.verdict == "passed", report.summary
    finder = report.devices[0].name
    [loser] = set(rack.agents) - {finder}
    assert rack.events(job) == [(loser, "started"), (loser, "lost"), (finder, "started"), (finder, "passed")]
    return loser


def test_a_corrupted_kernel_fails_the_job_and_is_named(rack):
    report = rack.report(job := rack.submit("b", "corrupt"))
    assert (report.verdict, report.blame.pass_, report.blame.device) == ("failed", None, "b")
    assert "squash" in report.blame.origin and not {"first", "third"} & set(report.blame.origin)
    assert report.blame.function in report.summary
    assert rack.events(job) == [("b", "started"), ("b", "failed")]


@pytest.mark.slow
def test_a_board_that_hangs_is_reset_and_the_job_moves_to_the_other(rack):
    before = {name: rack.resets(name) for name in rack.agents}
    loser = moved(rack, rack.submit("rack", "hang"))
    assert rack.resets(loser) == before[loser] + 1
    eventually(lambda: rack.states()[loser] == "idle")
    assert "restored" in [event["kind"] for event in rack.http.get(f"/v1/devices/{loser}").json()["history"]]


@pytest.mark.slow
def test_a_board_that_always_crashes_gives_error(rack):
    report = rack.report(job := rack.submit("a", "crash"))
    assert (report.verdict, report.blame) == ("error", None) and "signal 11" in report.summary
    assert rack.events(job) == [("a", "started"), ("a", "lost")] * 3


def test_a_job_whose_device_never_comes_ends_and_still_has_sources(rack):
    report = rack.report(job := rack.submit("elsewhere", device_seconds=0.1))
    assert report.verdict == "error" and "no device with that name or label" in report.summary
    sources = rack.client.sources(job)
    assert rack.report(sources).verdict == "passed"
    archive = zipfile.ZipFile(io.BytesIO(rack.http.get(f"/v1/jobs/{sources}/artifacts/sources.zip").content))
    assert {"kernels.c", "tg.h", "weights.bin", "Makefile"} <= {name.rpartition("/")[2] for name in archive.namelist()}


# Last, since it leaves one agent.
@pytest.mark.slow
def test_an_agent_that_dies_mid_run_leaves_the_job_to_the_other(rack):
    loser = moved(rack, rack.submit("rack", "die"))
    assert rack.agents[loser].poll() == -9 and rack.states()[loser] == "offline"
    assert not is_alive(int((rack.folder / "orphan").read_text()))
    assert {job["state"] for job in rack.client.jobs()} == {"done"}
