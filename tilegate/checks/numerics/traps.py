"""What can stop a run, as rules."""

from tilegate.checks.registry import RULES, node_names, reported
from tilegate.checks.snapshot import Snapshot
from tilegate.report import Finding
from tilegate.simulator import ExecutionError
from tilegate.simulator.limits import TOO_MANY_TRIPS

OUT_OF_BOUNDS = reported(
    "out-of-bounds",
    "ACCESS_OUT_OF_BOUNDS",
    """A view, copy or slice reaches outside its tensor.

    Check its offset and its loop's trips, and clamp a tail tile with `extent`.""",
)
reported(
    "index-out-of-range",
    "INDEX_OUT_OF_RANGE",
    """A gather or scatter was given an index outside its axis.

    If the index is an input, mend the input. Otherwise look at the ops that compute it.""",
)
OVER_CAPACITY = reported(
    "over-capacity",
    "TENSOR_OVER_CAPACITY",
    """At the sizes of this run, a buffer lies outside its tier.

    Mend the address, or choose a target with a larger tier.""",
)
reported(
    "valid-shape-holds",
    "TENSOR_SHAPE_MISMATCH",
    """An op made a tile whose extents are not its declared valid shape.

    A result's valid shape must follow from its operands'.""",
)
EXCEEDS_TILE = reported(
    "valid-shape-exceeds-tile",
    "TENSOR_SHAPE_MISMATCH",
    """At some sizes, a valid extent is larger than its tile.

    Clamp it with `min`.""",
)
reported(
    "result-has-its-type",
    "TENSOR_TYPE_MISMATCH",
    """At the sizes of this run, an op's result is not of its declared type.

    Two sizes were taken to be equal and are not: add a guard, or mend the shape.""",
)
reported(
    TOO_MANY_TRIPS,
    "LOOP_LIMIT",
    """A loop has more trips, or computes more over them, than the simulator will take, or does not end.

    Check its trip count or its condition.""",
)
reported(
    "host-op-failed",
    "HOST_OP_FAILED",
    """An op that runs on the host raised an error.

    The message has the error. It usually comes from an operand of the wrong shape or value.""",
)
reported(
    "op-cannot-run",
    "OP_CANNOT_RUN",
    """An op's operands do not fit it at run time, as when two tiles' valid shapes disagree.

    Compare the operands' extents in the text form, on the last trip of each loop.""",
)


def trapped(snapshot: Snapshot, error: ExecutionError) -> Finding:
    place = snapshot.locate(error.function, error.op, node_names(error.origin))
    return RULES[error.rule].in_place(place, f"stops: {error}")
