"""What got worse, or better, from one build to another. Where that is in doubt, there is no answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from tilegate.store.history import pairing
from tilegate.store.history.models import Change, ChangeKind, SetMeasures, Thresholds
from tilegate.store.history.results import Entry, by_model

Remark = tuple[ChangeKind, str]
Earlier = Mapping[str, Entry]  # by a job's id, the answer that stands in for the baseline's

GRAVEST_FIRST = [kind for group in get_args(ChangeKind) for kind in get_args(group)]


class Shift(NamedTuple):
    """One measure, before and after."""

    what: str
    old: int
    new: int
    alike: bool = True  # whether both were taken at the same sizes


def between(
    before: Sequence[Entry], after: Sequence[Entry], thresholds: Thresholds, earlier: Earlier | None = None
) -> list[Change]:
    """List the changes, the gravest first."""
    olds, news, earlier, found = by_model(before), by_model(after), earlier or {}, []
    for old, new in pairing.pairs(before, after):
        if new:
            old = old or _bisected(new, olds.get(new.model, []))
            stand_in = earlier.get((old or new).job_id)
            found += [change(remark, old, new) for remark in _remarks(old, new, stand_in, thresholds)]
        elif old and (remark := _absence(old, news.get(old.model, []), old.job_id in earlier)):
            found.append(change(remark, old, None))
    return _gravest_first(found)


def with_setbacks(
    found: Sequence[Change], abandoned: Sequence[Entry], after: Sequence[Entry], thresholds: Thresholds
) -> list[Change]:
    """Add what got worse since an abandoned ancestor's jobs passed. Those can convict, though they excuse nothing."""
    said = {(each.after.job_id, each.kind) for each in found if each.after}
    setbacks = [
        change((kind, f"{detail} That is since {old.commit}, an ancestor that a force-push abandoned."), old, new)
        for old, new in pairing.pairs(abandoned, after)
        if old and new and old.sound
        for kind, detail in _remarks(old, new, None, thresholds)
        if kind in ("new_failure", "cycles", "memory") and (new.job_id, kind) not in said
    ]
    worse = [each.after for each in setbacks]
    kept = [each for each in found if each.kind not in ("known_failure", "fixed", "added") or each.after not in worse]
    return _gravest_first(kept + setbacks)


def change(remark: Remark, old: Entry | None, new: Entry | None) -> Change:
    (kind, detail), job = remark, next(filter(None, (new, old)))
    labels = {"name": job.name, "target": job.target, "variant": job.variant}
    return Change(kind=kind, **labels, detail=detail, before=old and old.result, after=new and new.result)


def whatever_the_baseline(job: Entry) -> Remark | None:
    """Say what is wrong with a job that no baseline could excuse."""
    if job.flaky:
        other = "did not pass" if job.verdict == "passed" else "passed"
        return "flaky", f"The equal job {job.contradicted_by} {other} under the same compiler. This one: {job.summary}"
    return None if job.answered else ("no_answer", job.summary or f"Its job is {job.state}.")


def _gravest_first(found: Sequence[Change]) -> list[Change]:
    return sorted(found, key=lambda each: GRAVEST_FIRST.index(each.kind))


def _bisected(job: Entry, others: Sequence[Entry]) -> Entry | None:
    """Find the whole job whose failure a bisecting one has found again."""
    same = (other for other in others if other.fault == job.fault and not pairing.distance(other, job).other_dims)
    return next(same, None) if job.bisects and job.fault else None


def _absence(old: Entry, rest: Sequence[Entry], answered_before: bool) -> Remark | None:
    """Judge a baseline's job that has no counterpart. `rest` are its model's jobs in the new build."""
    if not rest:
        return "missing", "It has no job in this build."
    if old.bisects and not all(job.bisects for job in rest):
        return None
    if old.open:
        return "no_answer", f"The baseline's job is {old.state}."
    if old.answered or answered_before:
        return "missing", "The baseline has this job of the model, and this build has none to match it."
    return None


def _remarks(old: Entry | None, new: Entry, stand_in: Entry | None, thresholds: Thresholds) -> Iterator[Remark]:
    answer = stand_in or (old if old and old.answered else None)
    if remark := whatever_the_baseline(new):
        yield remark
    elif old and old.open:
        yield "no_answer", f"The baseline's job is {old.state}."
    elif not new.sound:
        yield _failure(old, new, answer)
    elif answer is None and old:
        end = "was cancelled" if old.state == "cancelled" else "ended in an error"
        yield "no_answer", f"The baseline's job {old.job_id} {end}, and nothing stands in for it. Rerun or replace it."
    elif answer is None:
        yield "added", "It passes, and there is no earlier answer to compare it with."
    elif answer.verdict != "passed":
        yield "fixed", f"Before: {answer.summary}"
    elif answer.costs_text != new.costs_text and answer.measures and new.measures:
        since = "" if answer is old else f" That is since {answer.commit}, as the baseline has no sure answer for it."
        drifts = _drifts(answer.measures.input_sets, new.measures.input_sets, thresholds)
        yield from ((kind, detail + since) for kind, detail in drifts)


def _failure(old: Entry | None, new: Entry, answer: Entry | None) -> Remark:
    """Excuse a failure only if the baseline itself has the same one. An older commit's may have been mended since."""
    if old and answer and answer.fault == new.fault and not answer.flaky:
        if answer is old:
            return "known_failure", new.summary or ""
        return (
            "no_answer",
            f"It fails as at {answer.commit}, but the baseline's job {old.job_id} gave no answer. Rerun it.",
        )
    return "new_failure", new.summary or ""


def _drifts(olds: Sequence[SetMeasures], news: Sequence[SetMeasures], thresholds: Thresholds) -> Iterator[Remark]:
    """Compare input sets one by one, so that adding or dropping one changes nothing."""
    paired = pairing.input_sets(olds, news)

    def shifts(what: str, measure: Callable[[SetMeasures], int | None]) -> Iterator[Shift]:
        for old, position in paired:
            before, after = measure(old), measure(new := news[position])
            if before is not None and after is not None:
                where = f" on input set {position}" if olds[1:] or news[1:] else ""
                yield Shift(what + where + _resized(old, new), before, after, old.dims == new.dims)

    yield from _drift("cycles", list(shifts("Cycles", lambda each: each.cycles)), thresholds.cycles_percent)
    if planned := [(old, news[position]) for old, position in paired if old.peak_bytes and news[position].peak_bytes]:
        alike = all(old.dims == new.dims for old, new in planned)
        for tier in dict.fromkeys(tier for pair in planned for side in pair for tier in side.peak_bytes):
            before, after = (max(each.peak_bytes.get(tier, 0) for each in side) for side in zip(*planned, strict=True))
            yield from _drift(
                "memory", [Shift(f"Peak bytes of {tier}", before, after, alike)], thresholds.memory_percent
            )
    traffic = list(shifts("Bytes to and from DDR", lambda each: each.ddr_bytes))
    yield from _drift("traffic", traffic, thresholds.memory_percent)


def _resized(old: SetMeasures, new: SetMeasures) -> str:
    before, after = (" ".join(f"{dim}={size}" for dim, size in each.dims.items()) or "fixed" for each in (old, new))
    return "" if old.dims == new.dims else f" ({before}, now {after})"


def _drift(kind: ChangeKind, shifts: Sequence[Shift], percent: float) -> Iterator[Remark]:
    """Report the worst growth past a threshold, or else the least of the gains. Smaller sizes are no gain."""
    moved = [each for each in shifts if 100 * abs(each.new - each.old) > percent * each.old]
    if telling := [each for each in moved if each.alike or each.new > each.old]:
        what, old, new, _ = max(telling, key=lambda each: (each.new + 1) / (each.old + 1))
        share = f" ({(new - old) / old:+.1%})" if old else ""
        yield kind if new > old else "improved", f"{what} went from {old:,} to {new:,}{share}."
