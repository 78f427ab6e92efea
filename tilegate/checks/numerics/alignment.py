"""Compares a quantised graph with a witness when no tolerance can.

A float that lands a hair from a rounding boundary goes either way in two sound runtimes. That is a whole step, which
flips more roundings in the next layer, and so on: on a full-size model, ONNX Runtime differs from itself by tens of
percent once its optimiser is on. So follow the witness through each rounding. Every quantised tensor must equal the
witness's but for a rare single step, and then gives way to it. Nothing cascades, and the outputs must meet the
tolerance that they would have with no quantising at all.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilegate.checks.numerics.baseline import Case
from tilegate.checks.numerics.comparison import compare
from tilegate.checks.numerics.tolerances import QUANTISED, is_quantised_type, tolerances
from tilegate.frontends.source import NoAnswer, Witness
from tilegate.ir import Module, Op
from tilegate.simulator import Interpreter
from tilegate.simulator.functional.interpreter import Observer
from tilegate.targets import Target

RARE = 1000  # at most one element in this many may have gone the other way


class _Apart(Exception):
    """A quantised tensor differs by more than rounding can explain."""


def flipped_roundings(
    module: Module, tensors: Mapping[str, str], case: Case, witness: Witness, target: Target
) -> int | None:
    """How many roundings went the other way, if that is all that sets the graph and the witness apart."""
    main, loose, strict = module.main, tolerances(module), tolerances(module, quantised=0.0)
    rounded = {
        value: name
        for name, value in tensors.items()
        if loose.get(value, 0) >= QUANTISED
        and is_quantised_type(main.types[value].dtype)
        and value not in main.body.yields
    }
    flips = 0

    def follow(op: Op, results: list[Any]) -> None:
        nonlocal flips
        for index, value in enumerate(op.results):
            if (want := theirs.get(rounded.get(value.name, ""))) is not None:
                flips += _single_steps(results[index], want)
                results[index] = want

    if not rounded:
        return None
    try:
        theirs = witness.run([case.inputs], list(rounded.values()))[0]
        outputs = Interpreter(module, target, observer=Observer(value=follow)).run(case.inputs, case.sizes(module))
    except (NoAnswer, _Apart):
        return None
    results = zip(module.output_names, main.body.yields, outputs, strict=True)
    return flips if all(compare(got, theirs.get(name), strict[value]).agrees for name, value, got in results) else None


def _single_steps(got: Any, want: Any) -> int:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise _Apart
    steps = np.abs(got.astype(np.int32) - want.astype(np.int32))
    if steps.max(initial=0) > 1 or steps.sum() > 1 + steps.size // RARE:
        raise _Apart
    return int(steps.sum())
