"""The regression gate: a commit against a branch, failing only on what got worse.

Its verdict is a build's standing everywhere: history and the dashboard judge nothing themselves.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from tilegate.report.text import counted, some
from tilegate.store.history import changes, pairing, results, timelines, waivers
from tilegate.store.history.builds import Baseline, Built, Project
from tilegate.store.history.models import (
    Build,
    Change,
    Gate,
    GateVerdict,
    JudgedChange,
    Judgement,
    Standing,
    Thresholds,
    Unknown,
    Waivable,
    Waiver,
)
from tilegate.store.history.results import Entry, Model, by_model
from tilegate.store.jobs.batches import worst

MAX_NAMED = 5  # models in a note
BLOCKING = {
    "new_failure": "newly failing",
    "flaky": "flaky",
    "missing": "missing",
    "cycles": "slower",
    "memory": "using more memory",
    "no_answer": "with no answer",
}


class Gatekeeper:
    """The judge of a project's commits against one branch."""

    def __init__(self, project: Project, against: str, thresholds: Thresholds) -> None:
        self.project, self.against, self.thresholds = project, against, thresholds
        self.waivers = waivers.in_force(project.session, project.name)

    def judge(self, commit: str, branch: str | None) -> Gate:
        """Judge one branch's build of a commit, or with no branch all the commit's jobs."""
        baseline = self.project.baseline(commit, self.against)
        before = self.project.baseline(baseline.commit, self.against) if baseline and baseline.build else None
        self.project.read_jobs([commit, *(each.commit for each in (baseline, before) if each)])
        if not (head := self.project.jobs(commit, branch)):
            lack = "no job left" if self.project.is_pruned(commit, branch) else "no job"
            where = f" on the branch {branch!r}" if branch else ""
            raise Unknown(f"The project {self.project.name!r} has {lack} of the commit {commit!r}{where}.")
        judgement, judged = self._compare(commit, branch, head, baseline)
        models = {job.model for job in (*head, *self._jobs_of(baseline))}
        notes = [*self._about(baseline, before, commit), *self._idle_waivers(models)]
        return Gate(**dict(judgement), changes=judged, notes=notes)

    def builds(self, rows: Sequence[Built], with_results: bool = True) -> list[Build]:
        """Judge some builds, whose jobs and whose baselines' are read at once."""
        baselines = [self.project.baseline(row.commit, self.against) for row in rows]
        self.project.read_jobs([row.commit for row in rows] + [each.commit for each in baselines if each])
        builds = []
        for row, baseline in zip(rows, baselines, strict=True):
            jobs = self.project.jobs(row.commit, row.branch)
            judgement, judged = self._compare(row.commit, row.branch, jobs, baseline)
            verdict = worst("failed" if job.flaky and job.verdict == "passed" else job.verdict for job in jobs)
            build = Build(
                commit=row.commit,
                verdict=None if any(job.open for job in jobs) else verdict,
                abandoned=row.abandoned,
                gate=judgement,
                blocking=[change for change in judged if change.blocks],
                results=[job.result for job in jobs] if with_results else [],
            )
            builds.append(build)
        return builds

    def _compare(
        self, commit: str, branch: str | None, head: Sequence[Entry], baseline: Baseline | None
    ) -> tuple[Judgement, list[JudgedChange]]:
        if baseline is None and not self.project.has_branch(self.against):
            raise Unknown(f"The branch {self.against!r} has no commit with a job in the project {self.project.name!r}.")
        base = self._jobs_of(baseline)
        if self.project.is_pruned(commit, branch):
            found = _unjudged(head, "this build")
        elif baseline and baseline.build is None:
            found = _unjudged(head, "the baseline")
        else:
            found = changes.between(base, head, self.thresholds, self._stand_ins(baseline, base, head))
            if baseline and baseline.passed_over:
                abandoned = self.project.jobs(baseline.passed_over, self.against, answers_stand=True)
                found = changes.with_setbacks(found, abandoned, head, self.thresholds)
        judged = sorted(map(self._judged, found), key=lambda change: not change.blocks)
        models, pending = len({job.model for job in head}), sum(job.open for job in (*head, *base))
        verdict, summary = _conclusion(judged, models)
        judgement = Judgement(
            verdict=verdict,
            standing=_standing(verdict, head, pending),
            summary=summary + _unmeasured(base, head),
            commit=commit,
            against=self.against,
            baseline=baseline and baseline.commit,
            models=models,
            pending=pending,
        )
        return judgement, judged

    def _jobs_of(self, baseline: Baseline | None) -> list[Entry]:
        return (
            self.project.jobs(baseline.commit, self.against, answers_stand=True) if baseline and baseline.build else []
        )

    def _stand_ins(self, baseline: Baseline | None, base: Sequence[Entry], head: Sequence[Entry]) -> changes.Earlier:
        """Find what the branch last knew of each job that the baseline did not run, or gave no answer for.

        For a flaky failure it is the equal job that passed, so that the measures count whichever of the two ran last.
        """
        if baseline is None or baseline.build is None:
            return {}
        session, olds, news = self.project.session, by_model(base), by_model(head)
        found: dict[str, Entry] = {}
        for model, jobs in news.items():
            had = olds.get(model, [])
            if silent := {job.job_id for job in had if not (job.answered or job.open)}:
                earlier = timelines.stand_ins(session, baseline.build, had)
                found |= {job_id: earlier[job_id] for job_id in silent & earlier.keys()}
            if not pairing.is_plain(had, jobs) and any(old is None for old, _ in pairing.pairs(had, jobs)):
                found |= timelines.stand_ins(session, baseline.build, jobs)
        if flaky := {job.job_id: job.contradicted_by for job in base if job.flaky and job.verdict != "passed"}:
            passes = results.by_id(session, filter(None, flaky.values()))
            found |= {job_id: passes[other] for job_id, other in flaky.items() if other in passes}
        return found

    def _judged(self, change: Change) -> JudgedChange:
        waivable = change.kind in get_args(Waivable)
        waiver = next((each for each in self.waivers if _covers(each, change)), None) if waivable else None
        return JudgedChange(**dict(change), blocks=change.kind in BLOCKING and waiver is None, waiver=waiver)

    def _about(self, baseline: Baseline | None, before: Baseline | None, commit: str) -> Iterator[str]:
        """Point out what makes a baseline less than it seems. `before` is the baseline's own."""
        if baseline is None or baseline.build is None:
            return
        if not baseline.is_ancestor and self.project.node(commit).parents:
            yield f"Not every commit since the branch was built, so {baseline.commit} is not known to be an ancestor."
        base = self._jobs_of(baseline)
        if silent := [job for job in base if not (job.answered or job.open)]:
            yield f"The baseline gave no answer for {_listed(silent)}."
        if before:
            pairs = pairing.pairs(self._jobs_of(before), base)
            if lacking := [old for old, new in pairs if old and not new and not old.bisects]:
                yield f"The baseline lacks {_listed(lacking)}, which {before.commit} had before it."

    def _idle_waivers(self, models: set[Model]) -> Iterator[str]:
        for waiver in self.waivers:
            if not any(_names(waiver, *model) for model in models):
                yield f"The waiver {waiver.id} of {waivers.model_in_words(waiver)} matches no model of either build."


def _standing(verdict: GateVerdict, jobs: Sequence[Entry], pending: int) -> Standing:
    """Say in a word how a build stands. Only `passed` may be shown as green."""
    if verdict == "passed":
        return "passed" if all(job.sound for job in jobs) else "known_failures"
    return "running" if verdict == "error" and pending else verdict


def _unjudged(head: Sequence[Entry], pruned: str) -> list[Change]:
    lost: changes.Remark = ("no_answer", f"Retention has removed jobs of {pruned}. Submit its commit again.")
    return [changes.change(changes.whatever_the_baseline(job) or lost, None, job) for job in head]


def _names(waiver: Waiver, name: str, target: str) -> bool:
    return waiver.name == name and waiver.target in (None, target)


def _covers(waiver: Waiver, change: Change) -> bool:
    # Whoever lets a model fail lets it fail now and then.
    kinds = (None, change.kind, "new_failure") if change.kind == "flaky" else (None, change.kind)
    return _names(waiver, change.name, change.target) and waiver.change in kinds


def _conclusion(judged: list[JudgedChange], models: int) -> tuple[GateVerdict, str]:
    blocked = dict.fromkeys((change.kind, change.name, change.target) for change in judged if change.blocks)
    counts = Counter(kind for kind, _, _ in blocked)
    if counts:
        reasons = ", ".join(f"{counted(count, 'model')} {BLOCKING[kind]}" for kind, count in counts.items())
        return "error" if set(counts) == {"no_answer"} else "failed", f"Blocked by {reasons}."
    waived = ", beyond what is waived" if any(change.waiver for change in judged) else ""
    return "passed", f"Nothing got worse in {counted(models, 'model')}{waived}."


def _unmeasured(base: Sequence[Entry], head: Sequence[Entry]) -> str:
    """Word how many models pass with no cycles, where the baseline has some."""
    as_before = {(job.model, job.costs_text) for job in base}
    changed = (job for job in head if (job.model, job.costs_text) not in as_before)
    bare = {job.model for job in changed if job.verdict == "passed" and not job.bisects and not _has_cycles(job)}
    lost = {job.model for job in base if job.model in bare and _has_cycles(job)}
    models = counted(len(lost), "model")
    return f" Cycles and memory were not compared for {models} with no machine program." if lost else ""


def _has_cycles(job: Entry) -> bool:
    return job.measures is not None and job.measures.cycles is not None


def _listed(jobs: Sequence[Entry]) -> str:
    names = [f"{job.name} on {job.target}" + (f" ({job.variant})" if job.variant else "") for job in jobs]
    return some(names, MAX_NAMED)
