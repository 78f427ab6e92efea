"""Which edits to the package void what was cached."""

import shutil
import subprocess
import sys

import pytest

from tilegate.util import identity

IDENTITIES = {
    "report": identity.compiler_identity,
    "checks": identity.checker_identity,
    "plans": identity.passes_identity,
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return shutil.copytree(identity.PACKAGE, tmp_path_factory.mktemp("package") / "tilegate")


@pytest.mark.parametrize(
    ("pattern", "voided"),
    [
        ("report/html/**/*.css", set()),
        ("service/app.py", set()),
        ("codegen/**/*.c", {"report"}),
        ("passes/machine/allocate.py", {"report", "plans"}),
        ("checks/numerics/noise.py", {"report", "checks"}),
        ("ops/elementwise.py", {"report", "checks"}),
    ],
)
def test_an_edit_voids_what_depends_on_it_and_nothing_else(copy, monkeypatch, pattern, voided):
    monkeypatch.setattr(identity, "PACKAGE", copy)
    before = {name: each.__wrapped__() for name, each in IDENTITIES.items()}
    with next(copy.glob(pattern)).open("a") as file:
        file.write("\n")
    (copy / "checks/__pycache__").mkdir(exist_ok=True)
    (copy / f"checks/__pycache__/half-written.pyc.{len(pattern)}").touch()
    assert {name for name, each in IDENTITIES.items() if each.__wrapped__() != before[name]} == voided


def test_the_checker_imports_nothing_that_its_identity_leaves_out():
    code = "import sys, tilegate.checks.proofs.every_size, tilegate.checks.numerics.assessment; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    left_out = tuple(f"tilegate.{folder.replace('/', '.')}" for folder in identity.NOT_THE_CHECKER)
    assert [name for name in loaded if name.startswith(left_out)] == []
