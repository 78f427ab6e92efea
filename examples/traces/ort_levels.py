"""Save a model as ONNX Runtime leaves it at each of its optimisation levels.

python examples/traces/ort_levels.py MODEL.onnx DIR && tilegate trace DIR
"""

import os
import shutil
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions

LEVELS = {
    "basic": GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def main(path: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, folder / "0-input.onnx")
    for number, (name, level) in enumerate(LEVELS.items(), 1):
        options = SessionOptions()
        options.graph_optimization_level = level
        options.optimized_model_filepath = str(folder / f"{number}-{name}.onnx")
        options.log_severity_level = 3  # or it warns that the last model suits only this processor
        InferenceSession(path, options, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
