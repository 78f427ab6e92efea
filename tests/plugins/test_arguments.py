"""What a plug-in's pass is called with."""

import tilegate
from tests.support.programs import graph
from tilegate.pipeline import Context
from tilegate.plugins import Plugin


def test_the_context_does_not_take_the_place_of_a_default():
    plugin, given = Plugin(), []
    plugin.ir_pass("one", after="simplify")(lambda module, limit=3: given.append(limit) or module)
    plugin.ir_pass("two", after="cse")(lambda module, context=None: given.append(type(context)) or module)
    assert tilegate.check(graph("%y = neg(%x)"), plugins=[plugin], probes=0).report.verdict == "passed"
    assert given == [3, Context]
