"""Small git repositories, which know nothing of the developer's own settings or of the CI that runs the tests."""

import os
import shutil
import subprocess

import pytest

from tilegate.client import checkout

SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_COMMITTER_DATE": "1700000000 +0100"}


def without_ci(monkeypatch):
    requests = (name for variables in checkout.REQUEST_VARIABLES for name in variables)
    for name in (*checkout.COMMIT_VARIABLES, *checkout.BRANCH_VARIABLES, *requests):
        monkeypatch.delenv(name, raising=False)


class Repository:
    def __init__(self, folder):
        if not shutil.which("git"):
            pytest.skip("Install git, as with `apt install git`.")
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.git("init")

    def git(self, *arguments):
        line = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *arguments]
        done = subprocess.run(
            line, cwd=self.folder, env=os.environ | SETTINGS, capture_output=True, text=True, check=True
        )
        return done.stdout.strip()

    def commit(self, branch, *start):
        self.git("checkout", "-B", branch, *start)
        self.git("commit", "--allow-empty", "--message", f"Work on {branch}\n\nparent of nothing")
        return self.git("rev-parse", "HEAD")
