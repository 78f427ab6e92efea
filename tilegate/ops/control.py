"""Ops that bind, call, branch and repeat. Their type rules need their regions and callees, so are in `typing`."""

from tilegate.ops.primitive import BOOL, INT, MANY, NAME, NAMES, SIZE, SIZES, TENSOR, TEXT, Trait, define

_ANY = (0, MANY)
_IN_A_GRAPH = Trait.GRAPH | Trait.CONTROL | Trait.SEQUENCED

# Another name for its operand, or for the function `callee`.
define("let", _IN_A_GRAPH | Trait.RENAMES, (0, 1), attrs={"callee": TEXT.optional()})
# Calls `callee`, or without one its first operand.
# A kernel's one result may be written over the operand whose position `in_place` gives.
define("call", _IN_A_GRAPH, _ANY, attrs={"callee": TEXT.optional(), "in_place": INT.optional()}, results=_ANY)
# The results of its first region if its operand is true, else of its second.
define("if", _IN_A_GRAPH, 1, results=_ANY, regions=2)
# Carries its operands through `trips` trips, which the size `var` counts. What the body yields beyond those is
# stacked. If `conditional`, it also stops once the first carried value is false.
define(
    "loop",
    _IN_A_GRAPH,
    _ANY,
    attrs={"var": NAME, "trips": SIZE.optional(), "conditional": BOOL.optional()},
    results=_ANY,
    regions=1,
)
# A nest of loops in a kernel, the last of `vars` fastest. It is `parallel` or carries values, never both. If it is
# `spread`, the kernel's cores take its trips in turn. The size `counter` is the number of trips that this core has
# finished since the kernel began.
define(
    "for",
    Trait.TILE | Trait.CONTROL,
    _ANY,
    attrs={
        "vars": NAMES,
        "trips": SIZES,
        "parallel": BOOL.optional(),
        "spread": BOOL.optional(),
        "counter": NAME.optional(),
    },
    results=_ANY,
    regions=1,
)
# Runs a serialised ONNX `model` on the host.
define("host", Trait.GRAPH | Trait.SEQUENCED, _ANY, attrs={"model": TENSOR, "reason": TEXT}, results=(1, MANY))
