"""A reduction's files, and the options under which they fail. The service reads this, so it imports no compiler."""

from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any, NamedTuple

FOLDER = "reduced"  # among a job's artifacts
GRAPH_NAMES = {"ONNX": "model.onnx", "TFLite": "model.tflite", "IR": "graph.json"}  # by form
ENDINGS = {"inputs": "inputs.npz", "expected": "expected.npz", "pipeline": "pipeline.toml"}

# A small graph has the one input set that shows its failure, and may have lost the dimensions that `dims` names.
ONE_INPUT_SET: dict[str, Any] = {"harsh": False, "dims": {}, "probes": 0}


class ReducedFiles(NamedTuple):
    """The artifacts that a check of the small graph reads, by name."""

    graph: str
    weights: list[str]
    inputs: list[str]
    expected: list[str]


def name_beside(graph: str, kind: str) -> str:
    """Name the file of this kind that goes with a small graph."""
    return f"{PurePosixPath(graph).stem}-{ENDINGS[kind]}"


def reduced_files(artifacts: Collection[str]) -> ReducedFiles | None:
    """Pick a reduction's files out of a job's artifacts. None if it left no graph."""
    for name in GRAPH_NAMES.values():
        if (graph := f"{FOLDER}/{name}") in artifacts:
            inputs, expected = (f"{FOLDER}/{name_beside(name, kind)}" for kind in ("inputs", "expected"))
            return ReducedFiles(
                graph,
                weights=[each for each in artifacts if each.startswith(f"{graph}.")],
                inputs=[inputs] if inputs in artifacts else [],
                expected=[expected] if expected in artifacts else [],
            )
    return None
