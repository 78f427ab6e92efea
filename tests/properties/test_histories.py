"""Random histories, played against the store and a plain model. The gate, Builds and the overview must agree with it.

Each database plays a history of its own. `HISTORY_SEEDS=200` plays more of them, as CI does.
"""

import os
import random
import re

import pytest

from tests.support.api import client_of, text_of
from tests.support.plain_history import FAULTS, Job, PlainHistory
from tests.support.stores import NO_ANSWER, failed, passed, rejected, request_for
from tilegate.store.history.models import Thresholds
from tilegate.store.history.outlook import COMMITS_OFF_TRUNK

SEEDS = int(os.environ.get("HISTORY_SEEDS", "1"))
STEPS, COMMITS = 45, 7
REPORTS = {1000: passed(), 2000: passed(2000), "tile": failed(), "fuse": failed("fuse")}
REPORTS |= {"rejected": rejected(), "error": NO_ANSWER}


class Farm:
    """A store and the model, to which the same things happen."""

    def __init__(self, store, seed):
        self.store, self.api, self.project, self.dice = store, client_of(store), f"p{seed}", random.Random(seed)
        self.leases, self.home, parents, tips = {}, {0: "main"}, {0: []}, {"main": 0, "topic": 0}
        for commit in range(1, COMMITS):
            branch, other = self.dice.sample(["main", "topic"], 2)
            forced = self.dice.random() < 0.2
            parents[commit] = [self.dice.randrange(commit) if forced else tips[branch]]
            if self.dice.random() < 0.3 and tips[other] not in parents[commit]:
                parents[commit].append(tips[other])
            tips[branch], self.home[commit] = commit, branch
        self.model = PlainHistory(parents)
        self.submit(self.dice.choice([commit for commit, branch in self.home.items() if branch == "main"]), "main")

    def step(self):
        job, roll = self.dice.choice(self.model.jobs), self.dice.random()
        if self.leases and roll < 0.55:
            self.end(self.dice.choice(list(self.leases)))
        elif roll < 0.6 and job.outcome != "open":
            self.start(self.store.admission.rerun(self.store.queries.job(job.id)), job.commit, job.seq)
        elif roll < 0.65:
            for each in self.model.jobs:
                each.replaced |= all(
                    getattr(each, key) == getattr(job, key) for key in ("branch", "commit", "name", "seq")
                )
            self.submit(job.commit, job.branch, replaces=job.id)
        else:
            commit = self.dice.randrange(COMMITS)
            self.submit(commit, self.home[commit] if self.dice.random() < 0.9 else self.dice.choice(["main", "other"]))

    def submit(self, commit, branch, **options):
        name, seq = self.dice.choices("ab", [5, 1])[0], self.dice.choices([1, 2], [5, 1])[0]
        labels = {"project": self.project, "branch": branch, "commit": f"c{commit}", "commit_time": f"@{commit}"}
        labels["parents"] = [f"c{parent}" for parent in self.model.parents[commit]]
        request = request_for(self.store, name.encode(), name=name, dims={"seq": seq}, **labels, **options)
        self.start(self.store.admission.submit(request), commit, seq)

    def start(self, job, commit, seq):
        compiler = self.dice.choices([job.id, job.commit, "shared"], [6, 3, 1])[0]
        self.leases[job.id], _ = self.store.jobs.claim("worker", compiler)
        self.model.jobs.append(Job(job.id, job.branch, commit, job.name, seq, compiler))

    def end(self, job_id):
        lease, job = self.leases.pop(job_id), next(job for job in self.model.jobs if job.id == job_id)
        job.outcome = self.dice.choices([*REPORTS, "cancelled"], [8, 2, 5, 1, 1, 1, 1])[0]
        if job.outcome == "cancelled":
            self.store.jobs.cancel(job_id)
        else:
            self.store.jobs.finish(lease, REPORTS[job.outcome])

    def page(self, path, **query):
        return text_of(self.api.get(path, params={"project": self.project, **query})).lower()

    def check_gate(self, commit):
        gate = self.store.history.gate(self.project, f"c{commit}", "main", Thresholds())
        baseline = self.model.baseline(commit)
        assert gate.baseline == (None if baseline is None else f"c{baseline}")
        assert gate.verdict == self.model.verdict(commit, None), gate

    def check_pages(self):
        model, overview = self.model, self.page("/")
        for branch in {job.branch for job in model.jobs}:
            standings = {commit: model.standing(commit, branch) for commit in sorted(model.built(branch))}
            held = sorted(model.held(branch))
            heads = (f"c{c} {standing}{' abandoned' * (c not in held)}" for c, standing in standings.items())
            assert f"model {' '.join(heads)} " in self.page("/builds", branch=branch)
            strip = held if branch == "main" else held[-COMMITS_OFF_TRUNK:]
            assert f"/ {branch} {' '.join(f'c{commit}: {standings[commit]}' for commit in strip)} " in overview
            for job in model.build(held[-1], branch, answers_stand=True).values():
                if job.outcome in FAULTS:
                    words = r"\w is rejected" if job.outcome == "rejected" else f"{job.outcome} breaks"
                    assert re.search(f"(new|known) {words}", overview)
            assert standings[held[-1]] != "worse" or "nothing broke" not in overview


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_gate_and_the_pages_agree_with_a_plain_model(store, seed):
    farm = Farm(store, f"{store.database.engine.name}{seed}")
    for step in range(1, STEPS + 1):
        farm.step()
        farm.check_gate(farm.dice.choice(farm.model.built()))
        if step % 15 == 0:
            farm.check_pages()
    for commit in farm.model.built():
        farm.check_gate(commit)
