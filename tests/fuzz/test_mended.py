"""Graphs on which the fuzzer found a fault of tilegate's own. A name's second part, if any, is the target."""

from pathlib import Path

import onnx
import pytest

import tilegate

GRAPHS = sorted(Path(__file__).with_name("mended").glob("*.onnxtxt"))


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
def test_it_passes(path):
    model, inputs = onnx.parser.parse_model(path.read_text()), path.with_suffix(".npz")
    target = path.stem.partition(".")[2] or "default"
    report = tilegate.check(model, [inputs] if inputs.exists() else None, target=target).report
    assert report.verdict == "passed", report.summary
