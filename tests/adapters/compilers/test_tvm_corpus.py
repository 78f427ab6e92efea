"""TVM's default pipeline on whole models, from the folder that `CORPUS` names."""

import os
from pathlib import Path

import numpy as np
import pytest

import tilegate


@pytest.mark.skipif("CORPUS" not in os.environ, reason="set CORPUS to the folder that docs/performance.md describes")
@pytest.mark.parametrize("name", ["resnet", "resnet-qdq", "vit"])
def test_every_pass_is_compared_and_none_is_blamed(tmp_path, name):
    case = Path(os.environ["CORPUS"], name)
    inputs = dict(np.load(case / "inputs-0.npz"))
    expected = {f"output{k}": each for k, each in enumerate(np.load(case / "expected-0.npz").values())}
    tilegate.adapters.tvm.record_onnx(case / "model.onnx", tmp_path, {key: x.shape for key, x in inputs.items()})
    report = tilegate.trace(tmp_path, [inputs], [expected]).report
    assert report.verdict == "passed", report.summary
    assert {row.numerics.status for row in report.passes} == {"passed"}
    assert {"LegalizeOps", "tirx.StorageRewrite", "tirx.LowerIntrin"} <= {r.name for r in report.passes if r.changed}
