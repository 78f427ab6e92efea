"""What is proved of dynamic models, what that costs, and how fast one program is at many sizes.

python -m benchmarks.every_size claims MODEL.onnx...    on each built-in target
python -m benchmarks.every_size seconds MODEL.onnx      beside the whole check
python -m benchmarks.every_size cycles MODEL.onnx       one program beside those that are planned for a size
python -m benchmarks.every_size faults MODEL.onnx...    whether an injected fault that passes is right at other sizes
"""

import sys
import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx

import tilegate
from benchmarks.models import SEQUENCE, dims_of
from tests.support.onnx_runtime import run_unoptimised
from tilegate.checks.proofs.every_size import EverySize
from tilegate.checks.registry import errors
from tilegate.checks.sanitizers import sanitize
from tilegate.faults import FAULTS
from tilegate.pipeline import Context
from tilegate.report.model import Proofs
from tilegate.runtimes.simulated import run_whole
from tilegate.simulator import ExecutionError
from tilegate.targets import builtin, builtin_names

QUICKLY = {"probes": 0, "numerics": "end-to-end"}
OTHER_SIZES = [(1, 1), (3, 8), (1, 33), (5, 64), (7, 47)]  # a batch and a length


def sized(path, batch, length):
    return {label: length if size == SEQUENCE else batch for label, size in dims_of(path).items()}


def claims(*paths):
    for path in paths:
        for target in builtin_names():
            report = tilegate.check(path, target=target, **QUICKLY).report
            after_any_pass = Proofs.total(row.proofs for row in report.passes)
            print(path, target, report.verdict, after_any_pass.in_words or "no dynamic dimension", flush=True)


@contextmanager
def timed(method, seconds):
    """Add up the time in a method of `EverySize`."""
    original = getattr(EverySize, method)

    def timing(*arguments):
        start = time.process_time()
        original(*arguments)
        seconds[method] += time.process_time() - start

    with mock.patch.object(EverySize, method, timing):
        yield


def seconds(path):
    spent, start = Counter(), time.process_time()
    with timed("_prove", spent), timed("_run_kernels", spent):
        report = tilegate.check(path, dims=dims_of(path)).report
    whole = time.process_time() - start
    print(report.summary)
    for what, method in (("Proofs", "_prove"), ("Kernels at other sizes", "_run_kernels")):
        print(f"{what}: {spent[method]:.2f} s, {spent[method] / whole:.0%} of the check")


def cycles(path):
    for batch, length in ((batch, length) for batch in (1, 2) for length in (32, 128, 384)):
        planned = tilegate.check(path, dims=sized(path, batch, length), **QUICKLY)
        general = tilegate.check(path, [planned.record.input_sets[0].inputs], tune_for_inputs=False, **QUICKLY)
        ratio = general.report.runs[0].cycles / planned.report.runs[0].cycles
        print(f"batch {batch}, length {length}: {ratio:.2f}", flush=True)


def is_right(module, inputs, wanted):
    target = builtin("default")
    try:
        run = run_whole(module, inputs, target)
    except ExecutionError:
        return False
    agrees = all(np.allclose(run.outputs[name], want, rtol=1e-3, atol=1e-4) for name, want in wanted.items())
    return agrees and not errors(sanitize(module, run.launches, Context(target, 1, [])))


def faults(*paths):
    for path in paths:
        checks = (tilegate.check(path, dims=sized(path, *each), **QUICKLY) for each in OTHER_SIZES)
        input_sets = [each.record.input_sets[0].inputs for each in checks]
        answers = [(inputs, run_unoptimised(onnx.load(path), inputs)) for inputs in input_sets]
        verdicts = Counter()
        for injection in (f"{fault.name}@{after}" for fault in FAULTS.values() for after in fault.passes):
            result = tilegate.check(path, inject=injection)
            verdicts[result.report.verdict] += 1
            if result.report.verdict == "passed":
                wrong = sum(not is_right(result.record.programs[0].module, *each) for each in answers)
                print(path, injection, f"passed, and is wrong at {wrong} of {len(answers)} other sizes", flush=True)
        print(path, dict(verdicts), flush=True)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (claims, seconds, cycles, faults)}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
