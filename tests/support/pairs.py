"""Traces of two ONNX snapshots, whose one pass is `1-mine`."""

import onnx

import tilegate

PASS = "1-mine"


def traced(folder, rewrite, inputs=None, **options):
    """Trace a rewrite of `rewrite_pairs`, by default on its ordinary sample."""
    onnx.save(rewrite.before(), folder / "0-input.onnx")
    onnx.save(rewrite.after(), folder / f"{PASS}.onnx")
    return tilegate.trace(folder, [inputs or rewrite.sample()], **options).report
