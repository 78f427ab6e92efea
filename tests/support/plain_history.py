"""The gate's rules, said as plainly as they can be. It shares no code with the store, and is as slow as it likes."""

from dataclasses import dataclass, field

FAULTS = ("tile", "fuse", "rejected")  # any other outcome is a count of cycles, "error", "cancelled" or "open"


@dataclass
class Job:
    id: str
    branch: str
    commit: int  # a later commit has a higher number
    name: str
    seq: int
    compiler: str
    outcome: object = "open"
    replaced: bool = False

    @property
    def passed(self):
        return isinstance(self.outcome, int)

    @property
    def answered(self):
        return self.passed or self.outcome in FAULTS


@dataclass
class PlainHistory:
    parents: dict
    jobs: list = field(default_factory=list)  # in order of arrival

    def built(self, branch=None):
        return list(dict.fromkeys(job.commit for job in self.jobs if branch in (None, job.branch)))

    def ancestors(self, commit):
        known = self.parents[commit] if commit in self.built() else []
        return set(known).union(*map(self.ancestors, known))

    def root(self, commit):
        return self.root(self.parents[commit][0]) if commit in self.built() and self.parents[commit] else commit

    def held(self, branch):
        tips = [c for c in self.built(branch) if not any(c in self.ancestors(other) for other in self.built(branch))]
        latest = {self.root(tip): tip for tip in tips}.values()
        return {c for c in self.built(branch) if any(c == tip or c in self.ancestors(tip) for tip in latest)}

    def baseline(self, commit):
        on_main, before = commit in self.built("main"), self.ancestors(commit)
        found = max(before & (set(self.built("main")) if on_main else self.held("main")), default=None)
        walked = [c for c in before | {commit} if found is not None and c > found and c in self.built()]
        whole = all(self.parents[c] and set(self.parents[c]) <= set(self.built()) for c in walked)
        if found is not None and (whole or found in self.parents[commit]):
            return found
        return max(
            (c for c in self.held("main") if (c < commit if on_main else commit not in self.ancestors(c))), default=None
        )

    def build(self, commit, branch, answers_stand=False):
        jobs = [job for job in self.jobs if job.commit == commit and branch in (None, job.branch) and not job.replaced]
        last_wins = sorted(jobs, key=lambda job: (job.outcome == "open", answers_stand and job.answered))
        return {(job.name, job.seq): job for job in last_wins}

    def passed_over(self, commit):
        newest = max(self.ancestors(commit) & set(self.built("main")), default=None)
        return None if commit in self.built("main") or newest in self.held("main") else newest

    def flaky(self, job):
        """The equal jobs that came out the other way."""
        equal = [
            each for each in self.jobs if (each.name, each.seq, each.compiler) == (job.name, job.seq, job.compiler)
        ]
        return [each for each in equal if job.answered and each.answered and each.passed != job.passed]

    def stand_in(self, job, baseline):
        older = [each for each in self.jobs if each.branch == "main" and each.commit in self.held("main")]
        older = [each for each in older if each.commit < baseline and each.answered and not each.replaced]
        same = [each for each in older if (each.name, each.seq) == (job.name, job.seq)]
        return max(reversed(same), key=lambda each: each.commit, default=None)

    def verdict(self, commit, branch):
        baseline = self.baseline(commit)
        base, head = self.build(baseline, "main", True), self.build(commit, branch)
        found, abandoned = set(), self.build(self.passed_over(commit), "main", True)
        for (name, seq), job in head.items():
            resized = None if (name, 3 - seq) in head else (name, 3 - seq)
            old, own = (jobs.pop((name, seq), None) or jobs.pop(resized, None) for jobs in (base, abandoned))
            answer = old if old and old.answered else baseline is not None and self.stand_in(old or job, baseline)
            if old and not old.passed and self.flaky(old):
                answer = self.flaky(old)[-1]
            found.add(self.judged(job, old, answer))
            if own and own.passed and not self.flaky(own):
                found.add(self.judged(job, own, own))
        for (name, _), old in base.items():
            if (
                name not in dict(head.keys())
                or old.answered
                or (old.outcome != "open" and self.stand_in(old, baseline))
            ):
                found.add("failed")
            elif old.outcome == "open":
                found.add("error")
        return next(each for each in ("failed", "error", "passed") if each in found)

    def judged(self, job, old, answer):
        if self.flaky(job):
            return "failed"
        if not job.answered or (old and old.outcome == "open"):
            return "error"
        if not job.passed:
            known = old and answer and answer.outcome == job.outcome and not self.flaky(answer)
            return "failed" if not known else "passed" if answer is old else "error"
        if not answer:
            return "error" if old else "passed"
        return "failed" if answer.passed and job.outcome > answer.outcome else "passed"

    def standing(self, commit, branch):
        verdict, head = self.verdict(commit, branch), self.build(commit, branch).values()
        if verdict == "passed":
            return "passed" if all(job.passed for job in head) else "no worse"
        waits = any(job.outcome == "open" for job in (*head, *self.build(self.baseline(commit), "main").values()))
        return "worse" if verdict == "failed" else "running" if waits else "no answer"
