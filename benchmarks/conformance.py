"""Runs the node cases of the installed onnx package through `tilegate.check`, and counts the outcomes."""

import argparse
import sys
import warnings
from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import tilegate

ON_NPU, WITH_HOST, RANDOM = "right on the NPU", "right with the host", "other random numbers"
# The cases' own 1e-3 is about one step of float16, and less than one of bfloat16.
FEW_STEPS = {"float16": 2**-8, "bfloat16": 2**-6}


def matches(got: Any, want: Any, case: Any) -> bool:
    if want is None or got is None:
        return got is want
    if isinstance(want, list):
        return len(got) == len(want) and all(matches(*pair, case) for pair in zip(got, want, strict=True))
    want = onnx.numpy_helper.to_array(want) if isinstance(want, onnx.TensorProto) else np.asarray(want)
    if want.dtype.kind in "OUS":
        return bool(got.tolist() == want.tolist())
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    share = max(case.rtol, FEW_STEPS.get(want.dtype.name, 0))
    return np.allclose(got.astype(float), want.astype(float), share, max(case.atol, 1e-6), equal_nan=True)


def outcome(case: Any, target: str) -> str:
    graph = case.model.graph
    inputs = [dict(zip((info.name for info in graph.input), given, strict=False)) for given, _ in case.data_sets]
    result = tilegate.check(case.model, inputs, target=target)
    if result.report.verdict != "passed":
        return result.report.verdict
    got = [[outputs[info.name] for info in graph.output] for outputs in result.outputs]
    if matches(got, [list(want) for _, want in case.data_sets], case):
        return WITH_HOST if result.report.placement.host_ops else ON_NPU
    return RANDOM if any(node.op_type.startswith(("Bernoulli", "Random")) for node in graph.node) else "wrong"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases that have one of these in their name")
    parser.add_argument("--target", default="default")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # making the cases overflows on purpose
    counts: Counter[str] = Counter()
    for case in load_model_tests(kind="node"):
        if not options.names or any(name in case.name for name in options.names):
            counts[found := outcome(case, options.target)] += 1
            if found not in (ON_NPU, WITH_HOST):
                print(f"{case.name}: {found}", flush=True)
    for found, count in counts.most_common():
        print(f"{count:5} {found}")
    return int(not counts or not counts.keys() <= {ON_NPU, WITH_HOST, RANDOM})


if __name__ == "__main__":
    sys.exit(main())
