"""Which of a branch's builds a force-push left behind."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

Parents = Mapping[str, Sequence[str]]

WINDOW = 1000  # a force-push is looked for among this many of a project's newest commits


def abandoned(parents: Parents, arrivals: Mapping[str, datetime]) -> set[str]:
    """Find the commits that a branch built and no longer holds. `arrivals` has the time of each one's first job.

    A tip is a build with no other built on top of it. A branch has one, so where the first parents of two tips lead to
    the same commit, the tip that came later has taken the other's place. Tips whose lines never meet all stay: they may
    be one line, with commits between them that were not built.
    """
    below = _ancestry(parents, (parent for commit in arrivals for parent in parents.get(commit, ())))
    tips = sorted((commit for commit in arrivals if commit not in below), key=arrivals.__getitem__)
    latest = {_root(parents, tip): tip for tip in tips}
    return _ancestry(parents, tips).intersection(arrivals) - _ancestry(parents, latest.values())


def _ancestry(parents: Parents, starts: Iterable[str]) -> set[str]:
    """Collect some commits and all their ancestors."""
    reached, todo = set(), list(starts)
    while todo:
        if (commit := todo.pop()) not in reached:
            reached.add(commit)
            todo += parents.get(commit, ())
    return reached


def _root(parents: Parents, commit: str) -> str:
    """Follow first parents as far as they are known."""
    passed = set()  # parents may have been named in a circle
    while parents.get(commit) and commit not in passed:
        passed.add(commit)
        commit = parents[commit][0]
    return commit
