"""ExecuTorch's Arm pipeline, in the environment that `ARM_PYTHON` names. That has none of tilegate's dependencies."""

import os
import subprocess

import pytest

import tilegate
from tests.support.processes import ROOT


@pytest.mark.skipif("ARM_PYTHON" not in os.environ, reason="set ARM_PYTHON to an environment as in docs/fx.md")
def test_every_arm_pass_is_compared_and_none_is_blamed(tmp_path):
    command = [os.environ["ARM_PYTHON"], ROOT / "examples/traces/executorch_arm.py", tmp_path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    report = tilegate.trace(tmp_path).report
    assert report.verdict == "passed", report.summary
    assert [row.numerics.status for row in report.passes[1:]] == ["passed"] * 135
    assert {"FuseBatchNorm2dPass", "RewriteConvPass", "ExirToTosaPass"} <= {r.name for r in report.passes if r.changed}
    assert report.notes == []
