"""Each short cut is held to the long way, bit for bit, on sound programs and on damaged ones."""

import numpy as np
import pytest

import tilegate
from tests.support.inputs import generated_inputs
from tests.support.processes import EXAMPLES
from tilegate.checks.verifier import Verifier
from tilegate.errors import Rejected
from tilegate.faults import FAULTS
from tilegate.pipeline import Context
from tilegate.simulator import ExecutionError, Interpreter, bind
from tilegate.simulator.functional.block_cache import BlockCache
from tilegate.simulator.functional.interpreter import Observer
from tilegate.simulator.functional.semantic_hash import semantic_hash
from tilegate.targets import builtin

PLAIN = Observer(stored=lambda op, box, core: None)  # a kernel that is watched takes each step the long way
DIMS = {"convnet": {}, "attention": {"seq": 70}}
LOWERING = ("assign-memory", "generate-moves", "double-buffer")


def inputs_of(model):
    return generated_inputs(EXAMPLES / f"{model}.onnx", dims=DIMS[model])


def compiled(model, target="tiny", **options):
    return tilegate.compile_graph(EXAMPLES / f"{model}.onnx", target=target, dims=DIMS[model], **options)


def outcome(module, model, observer=None):
    inputs = inputs_of(model)
    try:
        outputs = Interpreter(module, builtin(module.target), observer=observer).run(inputs, bind(module, inputs))
    except ExecutionError as error:
        return error.rule, error.function.label(error.op), str(error)
    except (LookupError, TypeError, ValueError) as error:
        if not Verifier(Context(builtin(module.target))).findings(module):
            raise
        return "ill formed, which is for the rules to diagnose", repr(error)
    return [np.asarray(each).tobytes() for each in outputs]


def damaged(passes):
    for fault in FAULTS.values():
        for name in (name for name in fault.passes if name in passes):
            try:
                yield name, compiled("convnet", inject=f"{fault.name}@{name}", until=name)
            except Rejected:  # this graph has no site for it
                continue


@pytest.mark.parametrize("target", ["tiny", "default"])
@pytest.mark.parametrize("model", DIMS)
def test_the_block_cache_gives_the_plain_paths_bits(model, target, monkeypatch):
    module, bound, bind_calls = compiled(model, target), [], BlockCache._bind
    monkeypatch.setattr(BlockCache, "_bind", lambda *arguments: bound.append(1) or bind_calls(*arguments))
    plain = outcome(module, model, PLAIN)
    assert not bound
    assert outcome(module, model) == plain and bound


def test_the_block_cache_goes_wrong_just_as_the_plain_path_does():
    sound = outcome(compiled("convnet"), "convnet")
    modules = [module for _, module in damaged(("allocate", "insert-sync"))]
    outcomes = [outcome(module, "convnet") for module in modules]
    assert outcomes == [outcome(module, "convnet", PLAIN) for module in modules]
    assert sum(each != sound for each in outcomes) >= 5


def test_kernels_that_are_executed_alike_give_the_same_bits():
    def digests(module):
        return module.main.body.digest, module.main.callees, [semantic_hash(kernel) for kernel in module.kernels]

    sound = {name: compiled("convnet", until=name) for name in ("tile", "split-cores", *LOWERING)}
    assert digests(sound["tile"]) == digests(sound["assign-memory"]) == digests(sound["generate-moves"])
    assert digests(sound["split-cores"]) == digests(sound["double-buffer"]) != digests(sound["tile"])
    wanted = {name: outcome(sound[name], "convnet") for name in LOWERING}
    moved = [(name, module) for name, module in damaged(LOWERING) if outcome(module, "convnet") != wanted[name]]
    assert len(moved) >= 10
    assert not [name for name, module in moved if digests(module) == digests(sound[name])]
