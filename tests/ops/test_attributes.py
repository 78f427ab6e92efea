"""Typed views read what the primitives declare, and traits hold the ops that they should."""

import pytest

from tilegate.ir import Op
from tilegate.ops import PRIMITIVES, Trait, attributes, kinds
from tilegate.ops.attributes import Defaulted, Loop, Required

VIEWED = {
    "Loop": "for",
    "GraphLoop": "loop",
    "Copy": "view",
    "Shaped": "buffer",
    "Indexed": "scatter_out",
    "Flag": "wait",
    **{name: name.lower() for name in ("Matmul", "Reduce", "Scan", "Concat", "Transpose", "Slice", "Pad", "Window")},
    **{name: name.lower() for name in ("Cast", "Const", "Fill", "Iota", "Host")},
}


@pytest.mark.parametrize(("view", "kind"), VIEWED.items())
def test_a_field_has_a_default_exactly_if_its_attribute_is_optional(view, kind):
    fields = {name: field for name, field in vars(getattr(attributes, view)).items() if isinstance(field, Required)}
    assert fields
    for name, field in fields.items():
        assert isinstance(field, Defaulted) != PRIMITIVES[kind].attrs[name].required


def test_a_view_reads_attributes_and_defaults():
    loop = Loop(Op("for", attrs={"trips": (3,), "parallel": True}))
    assert (loop.trips, loop.parallel, loop.spread, loop.counter) == ((3,), True, False, None)
    with pytest.raises(KeyError):
        _ = loop.vars


@pytest.mark.parametrize(
    ("trait", "ops"),
    [
        (Trait.FLAG, "set wait"),
        (Trait.ALIAS, "view reshape"),
        (Trait.RENAMES, "let reshape"),
        (Trait.PERMUTES, "reshape transpose"),
        (Trait.INDEXED, "gather scatter gather_in scatter_out"),
        (Trait.CONTROL, "let call if loop for"),
        (Trait.SEQUENCED, "const reshape let call if loop host barrier"),
        (Trait.ACCUMULATES, "matmul reduce"),
        (Trait.ENDS_KERNEL, "concat scan scatter"),
        (Trait.NEEDS_LOWERING, "convert duplicate assemble"),
    ],
)
def test_a_trait_holds_these_ops(trait, ops):
    assert kinds(trait) == set(ops.split())
