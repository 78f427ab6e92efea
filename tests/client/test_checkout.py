from pathlib import Path

import pytest

from tests.support.repositories import Repository, without_ci
from tilegate.client import checkout
from tilegate.errors import Rejected


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    without_ci(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))


def test_a_merges_parents_are_found_even_in_a_shallow_clone(tmp_path, monkeypatch):
    repository = Repository(tmp_path / "whole")
    root = repository.commit("main")
    parents = [repository.commit("topic"), repository.commit("main", root)][::-1]
    repository.git("merge", "--no-ff", "--no-edit", "topic")
    repository.git("clone", "--depth", "1", repository.folder.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    merge = repository.git("rev-parse", "HEAD")
    assert checkout.labels() == {"commit": merge, "parents": parents, "commit_time": "@1700000000", "branch": "main"}
    with pytest.raises(Rejected, match="cannot find the commit --help"):
        checkout.labels("--help")


@pytest.mark.parametrize(
    ("variables", "branch"),
    [
        ("GITHUB_REF=refs/heads/feature/x GITHUB_REF_NAME=feature/x GITHUB_HEAD_REF=", "feature/x"),
        ("GITHUB_REF=refs/pull/7/merge GITHUB_REF_NAME=7/merge GITHUB_HEAD_REF=fix GITHUB_BASE_REF=main", "fix"),
        ("GITHUB_REF=refs/pull/7/merge GITHUB_REF_NAME=7/merge GITHUB_HEAD_REF=main GITHUB_BASE_REF=v2", "pull/7"),
        ("GITHUB_REF=refs/tags/v1", None),
        ("CI_COMMIT_BRANCH=main", "main"),
        (
            "CI_MERGE_REQUEST_IID=3 CI_MERGE_REQUEST_SOURCE_BRANCH_NAME=fix CI_MERGE_REQUEST_TARGET_BRANCH_NAME=main",
            "fix",
        ),
        ("GIT_BRANCH=origin/main", "main"),
    ],
)
def test_ci_names_the_branch_and_without_a_checkout_the_commit(monkeypatch, variables, branch):
    with pytest.raises(Rejected, match="cannot find the commit HEAD"):
        checkout.labels()
    for variable in f"CI_COMMIT_SHA=abc {variables}".split():
        monkeypatch.setenv(*variable.split("="))
    found = checkout.labels()
    assert (found["commit"], found.get("branch")) == ("abc", branch)


def test_a_models_path_does_not_depend_on_where_the_checkout_lies(tmp_path, monkeypatch):
    root, wanted = tmp_path / "build-17", ["nets/a/model.onnx", "nets/b/model.onnx"]
    for folder in (".git", "nets"):
        (root / folder).mkdir(parents=True)
    assert checkout.stable_paths([root / each for each in wanted], from_root=False) == wanted
    assert checkout.stable_paths([Path("build-17", each) for each in wanted], from_root=False) == wanted
    assert checkout.stable_paths([tmp_path / "export" / each for each in ("a/m", "b/m")], True) == ["a/m", "b/m"]
    monkeypatch.chdir(root / "nets")
    assert checkout.stable_paths([Path("a/model.onnx"), Path("../nets/b/model.onnx")], from_root=True) == wanted
    assert checkout.stable_paths([Path("a/model.onnx")], from_root=False) == ["a/model.onnx"]
