"""Run onnxscript's passes one at a time, and save the model after each.

python examples/traces/onnxscript_passes.py MODEL.onnx DIR && tilegate trace DIR
"""

import sys
from pathlib import Path

import onnx_ir
from onnx_ir.passes import common
from onnxscript import optimizer, rewriter

PASSES = {
    "inline": common.InlinePass(),
    "infer-shapes": common.ShapeInferencePass(),
    "fold-constants": optimizer.fold_constants_ir,
    "rewrite": rewriter.rewrite,
    "remove-identities": common.IdentityEliminationPass(),
    "lift-constants": common.LiftConstantsToInitializersPass(),
    "merge-weights": common.DeduplicateInitializersPass(),
    "cse": common.CommonSubexpressionEliminationPass(),
    "remove-unused": common.RemoveUnusedNodesPass(),
}


def main(path: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = onnx_ir.load(path)
    onnx_ir.save(model, folder / "0-input.onnx")
    for number, (name, run) in enumerate(PASSES.items(), 1):
        run(model)  # each works in place
        onnx_ir.save(model, folder / f"{number}-{name}.onnx")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
