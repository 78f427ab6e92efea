import itertools

import numpy as np
import pytest

import tilegate
from tests.support.programs import graph
from tilegate.api import compile_graph
from tilegate.ir import Function, Module, Op, Region, Type, Value, to_json
from tilegate.passes.graph.inline_primitives import InlinePrimitives

X = {"x": np.float32([1, -2, 3])}
PARAMS = "%x: float32[3]"
KERNEL = "kernel @k(%a: float32[3]) {\n%b: float32[3] = neg(%a)\nreturn %b\n}\n"
GLOBAL = "func @g(%a: float32[3]) {\n%b: float32[3] = abs(%a)\nreturn %b\n}\n"
APPLY = "func @apply(%f: function[], %a: float32[3]) {\n%b: float32[3] = call(%f, %a)\nreturn %b\n}\n"


def inlined(module):
    return compile_graph(module, until="dce")


def test_calls_through_chains_of_aliases_become_direct_and_the_aliases_go():
    body = """%p = let() [callee="k"]
    %q = let(%p)
    %r = let() [callee="g"]
    %inner = call(%r, %x)
    %y = call(%q, %inner)"""
    module = graph(body, PARAMS, KERNEL + GLOBAL)
    assert [(op.kind, op.callee) for op in inlined(module).main.ops] == [("call", "g"), ("call", "k")]
    np.testing.assert_array_equal(tilegate.check(module, [X]).outputs[0]["y"], [-1, -2, -3])


def test_a_call_through_a_parameter_is_left_alone_and_specialised_later():
    module = graph('%p = let() [callee="k"]\n%y = call(%p, %x) [callee="apply"]', PARAMS, KERNEL + APPLY)
    [call] = inlined(module).functions["apply"].ops
    assert (call.callee, call.operands) == (None, ("f", "a"))
    np.testing.assert_array_equal(tilegate.check(module, [X]).outputs[0]["y"], -X["x"])


def test_the_body_of_a_primitive_function_is_left_alone():
    outer = 'kernel @outer(%a: float32[3]) {\n%p = let() [callee="k"]\n%b = call(%p, %a)\nreturn %b\n}'
    module = graph('%y = call(%x) [callee="outer"]', PARAMS, KERNEL + outer)
    assert InlinePrimitives().run(module, None) is module


@pytest.mark.slow
def test_ten_thousand_aliases_overflow_no_stack():
    names = [Value(f"f{k}", Type("function")) for k in range(10_000)]
    ops = [Op("let", (), (names[0],), {"callee": "k"})]
    ops += [Op("let", (earlier.name,), (later,)) for earlier, later in itertools.pairwise(names)]
    ops += [Op("call", (names[-1].name, "x"), (Value("y"),))]
    main = Function("main", Region((Value("x", Type("float32", (3,))),), tuple(ops), ("y",)))
    module = Module({**graph("%y = neg(%x)", PARAMS, KERNEL).functions, "main": main})
    result = tilegate.check(to_json(module).encode(), [X])
    assert result.report.verdict == "passed", result.report.summary
    np.testing.assert_array_equal(result.outputs[0]["y"], -X["x"])
