"""What a git checkout, and the CI system around it, say of a build."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilegate.errors import Rejected

GIT_SECONDS = 30
TRUNKS = ("main", "master", "trunk", "develop")

# Of GitHub Actions, GitLab, Buildkite, CircleCI, Bitbucket, Azure Pipelines and Jenkins.
COMMIT_VARIABLES = (
    *("GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1", "BITBUCKET_COMMIT", "BUILD_SOURCEVERSION"),
    "GIT_COMMIT",
)
BRANCH_VARIABLES = (
    *("GITHUB_REF", "CI_COMMIT_BRANCH", "BUILDKITE_BRANCH", "CIRCLE_BRANCH", "BITBUCKET_BRANCH", "BUILD_SOURCEBRANCH"),
    *("BRANCH_NAME", "GIT_BRANCH"),
)
# A pull request's number, its branch, and the branch that it is for.
REQUEST_VARIABLES = (
    ("GITHUB_REF_NAME", "GITHUB_HEAD_REF", "GITHUB_BASE_REF"),
    ("CI_MERGE_REQUEST_IID", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"),
    ("BUILDKITE_PULL_REQUEST", "BUILDKITE_BRANCH", "BUILDKITE_PULL_REQUEST_BASE_BRANCH"),
    ("BITBUCKET_PR_ID", "BITBUCKET_BRANCH", "BITBUCKET_PR_DESTINATION_BRANCH"),
    ("SYSTEM_PULLREQUEST_PULLREQUESTID", "SYSTEM_PULLREQUEST_SOURCEBRANCH", "SYSTEM_PULLREQUEST_TARGETBRANCH"),
    ("CHANGE_ID", "CHANGE_BRANCH", "CHANGE_TARGET"),
)


class _GitFailed(Exception):
    """Git is missing, or refused. The message is its own."""


def labels(revision: str | None = None) -> dict[str, Any]:
    """Find the options `commit`, `parents`, `commit_time` and `branch` of a revision, by default the one checked out.

    Those that are not known are left out. Without git, CI's variables give the commit but not its parents.
    """
    try:
        found = _described(revision or "HEAD")
    except _GitFailed as problem:
        in_ci = _first_set(COMMIT_VARIABLES)
        if in_ci is None or revision not in (None, in_ci):
            raise Rejected(f"--git cannot find the commit {revision or 'HEAD'}: {problem}") from None
        found = {"commit": in_ci, "commit_time": os.environ.get("CI_COMMIT_TIMESTAMP")}
    found["branch"] = _branch_in_ci() or _checked_out_branch()
    return {label: value for label, value in found.items() if value}


def stable_paths(files: Sequence[Path], from_root: bool) -> list[str]:
    """Give each file a path that is the same wherever its checkout lies.

    That is its path from the checkout's root. Unless `from_root`, a relative path that does not name the checkout's
    folder is kept as it is. A file in no checkout goes by its path from the folder that all share.
    """
    here = Path.cwd()
    own = _root_of(here)
    wholes = [file.parent.resolve() / file.name for file in files]  # the file itself may be a link into a cache
    shared = Path(os.path.commonpath([whole.parent for whole in wholes])) if wholes else here
    paths = []
    for file, whole in zip(files, wholes, strict=True):
        plain = not file.is_absolute() and ".." not in file.parts
        inside = here / file if plain else whole
        root = own if own and inside.is_relative_to(own) else _root_of(whole.parent)
        if root and (from_root or not plain or root != own):
            paths.append((inside if root == own else whole).relative_to(root))
        elif plain:
            paths.append(file)
        else:
            paths.append(whole.relative_to(shared))
    return [path.as_posix() for path in paths]


def _root_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def _described(revision: str) -> dict[str, Any]:
    commit = _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    # The object itself names its parents even in a shallow clone, where `git log` shows none.
    headers = [line.partition(" ") for line in _git("cat-file", "commit", commit).partition("\n\n")[0].split("\n")]
    seconds = next(value.split()[-2] for key, _, value in headers if key == "committer")
    parents = [value for key, _, value in headers if key == "parent"]
    return {"commit": commit, "parents": parents, "commit_time": f"@{seconds}"}


def _branch_in_ci() -> str | None:
    for variables in REQUEST_VARIABLES:
        number, source, target = (_bare(os.environ.get(name, "")) for name in variables)
        if number and source and target:
            # A fork's `main` is not ours, and its jobs must not become the baseline.
            return f"pull/{number.partition('/')[0]}" if source in (target, *TRUNKS) else source
    if os.environ.get("BUILDKITE_TAG") or os.environ.get("TAG_NAME"):  # these two call a tag a branch
        return None
    branch = _bare(_first_set(BRANCH_VARIABLES) or "")
    return None if branch.startswith("refs/tags/") else branch.removeprefix("refs/")


def _checked_out_branch() -> str | None:
    try:
        return _bare(_git("symbolic-ref", "--quiet", "HEAD"))
    except _GitFailed:  # the head is detached
        return None


def _bare(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/remotes/").removeprefix("origin/")


def _first_set(variables: Sequence[str]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL, timeout=GIT_SECONDS)
    except (OSError, ValueError, subprocess.TimeoutExpired) as problem:
        raise _GitFailed(f"git did not run ({problem}).") from None
    if done.returncode:
        raise _GitFailed(done.stderr.decode(errors="replace").strip().partition("\n")[0])
    return done.stdout.decode(errors="replace").strip()
