"""Runs one call of a kernel alone, at any sizes, on made-up operands."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tilegate.cache import Kind
from tilegate.checks.numerics.comparison import holds_floats, identical
from tilegate.checks.numerics.dataflow import Dataflow, Evaluation
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.numerics.policy import Tolerance
from tilegate.checks.numerics.roundoff import format_of
from tilegate.checks.numerics.runner import StepRunner
from tilegate.checks.numerics.transition import Anchor, Transitions
from tilegate.checks.numerics.traps import trapped
from tilegate.checks.proofs.effects import effects_of
from tilegate.checks.proofs.sampling import work_at, work_of
from tilegate.checks.proofs.sites import Site
from tilegate.checks.recorder import Row
from tilegate.checks.registry import errors
from tilegate.checks.sanitizers import races_in
from tilegate.checks.snapshot import ModuleSnapshot
from tilegate.frontends.inputs import values
from tilegate.frontends.inputs.uses import Use, uses
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Constant, Function, Module, Op, Region, Type, Value
from tilegate.ir.dtypes import dtype_name, numpy_dtype
from tilegate.ir.nodes import STAGES
from tilegate.ir.sizes import Bindings, evaluate, names_in, product
from tilegate.ops.attributes import Const
from tilegate.pipeline import use_def
from tilegate.report import Finding
from tilegate.simulator import ExecutionError
from tilegate.simulator.stream.unrolling import Launch

MAX_WORK = 3e9  # of one run; about three seconds
MAX_ELEMENTS = 1 << 25  # of its operands and results
DRAWN = 65_537  # elements of an operand, which then repeat; a prime, so that no stride meets the same ones
PLAINLY_CLOSE = 128  # roundings of a typical element, in float32 or wider


class TooLarge(Exception):
    """The sizes are more than the simulator is asked to run."""


@dataclass
class Trials:
    transitions: Transitions
    seed: int

    def faults(self, site: Site, sizes: Bindings) -> list[Finding]:
        """Report what stops the call, and what the sanitizers find. Raises `TooLarge`."""
        alone = self._alone(site, sizes)
        try:
            flow = self._run(alone, self._operands(alone, sizes))
        except ExecutionError as error:
            is_the_operands_fault = error.rule == "index-out-of-range"
            return [] if is_the_operands_fault else [_at(site, alone, trapped(ModuleSnapshot(alone), error))]
        return [_at(site, alone, each) for each in errors(self.transitions.sanitized(flow, looks_for_gaps=True))]

    def differences(self, before: Site, after: Site, rows: Sequence[Row], sizes: Bindings) -> list[Finding] | None:
        """Hold a call to its form before these rows. None if that has no answer. Raises `TooLarge`."""
        new, old = self._alone(after, sizes), self._alone(before, sizes)
        entry = self.transitions.context.cache.entry(Kind.SIZE_RUNS, lambda: self._all_that_decides(old, new, rows))
        if entry.value is not None:
            return []
        if (found := self._differences(old, new, rows, sizes)) == []:
            entry.keep(True)
        return found and [_at(after, new, each) for each in found]

    def _all_that_decides(self, old: Module, new: Module, rows: Sequence[Row]) -> object:
        policy = self.transitions.policy
        sides = [(module.digest, [module.has(stage) for stage in STAGES]) for module in (old, new)]
        passes = [(policy.for_passes([row.step]), row.report.changed, row.keeps_names) for row in rows]
        return sides, policy.for_passes(row.step for row in rows), passes, self.seed

    def _differences(self, old: Module, new: Module, rows: Sequence[Row], sizes: Bindings) -> list[Finding] | None:
        if (reference := self._answered(old, sizes)) is None:
            return None
        operands = {name: term.value for name, term in reference.inputs.items()}
        tolerance = self.transitions.policy.for_passes(row.step for row in rows)
        if self._plainly_agrees(new, operands, reference, tolerance):
            return []
        anchor = Anchor(0, ModuleSnapshot(old), Imported(old), reference)
        *earlier, last = rows
        rows = [*earlier, replace(last, snapshot=ModuleSnapshot(new))]
        outcome, _ = self.transitions.hold(anchor, rows, InputSet(0, operands, {}, "made-up operands"), False)
        return errors([*outcome.other_findings, *outcome.findings])

    def races(self, module: Module, launches: Sequence[Launch]) -> list[Finding]:
        """Unroll calls that have no barrier between them, and report their hazards. Raises `TooLarge`."""
        for call, sizes in launches:
            self._require_affordable(module.functions[str(call.callee)], sizes, of_values=False)
        return errors(races_in(module, launches, self.transitions.context))

    def _plainly_agrees(self, module: Module, operands: Arrays, reference: Dataflow, tolerance: Tolerance) -> bool:
        """Spare nearly every trial the measuring of noise, which costs several runs."""
        try:
            flow = self._run(module, operands)
        except ExecutionError:
            return False
        is_close = identical if tolerance.exact or tolerance.rtol is not None else _is_plainly_close
        pairs = zip(flow.outputs.values(), reference.outputs.values(), strict=True)
        agrees = all(is_close(got.value, want.value) for got, want in pairs)
        return agrees and not errors(self.transitions.sanitized(flow, looks_for_gaps=False))

    def _answered(self, module: Module, sizes: Bindings) -> Dataflow | None:
        """Run on operands that it has an answer to. Where an index goes through arithmetic, only 0 may be one."""
        for guesses in (True, False):
            with suppress(ExecutionError):
                return self._run(module, self._operands(module, sizes, guesses))
        return None

    def _run(self, module: Module, operands: Arrays) -> Dataflow:
        return Evaluation(StepRunner(module, self.transitions.context.target), operands).run()

    def _operands(self, module: Module, sizes: Bindings, guesses: bool = True) -> Arrays:
        random, found = np.random.default_rng([self.seed, 2]), uses(module, sizes)
        operands = {}
        for param in module.main.body.params:
            shape = evaluate(param.type.shape, sizes)
            like = np.empty(min(math.prod(shape), DRAWN), numpy_dtype(param.type.dtype))
            use = found.get(param.name, Use())
            use = replace(use, below=1) if use.is_guess and not guesses else use
            drawn = values.draw(random, param.name, like, use, values.usual)
            operands[param.name] = np.resize(drawn, shape)
        return operands

    def _alone(self, site: Site, sizes: Bindings) -> Module:
        """Make a module of this one call, with its weights, in which every size is a constant."""
        kernel, module = site.kernel, site.module
        self._require_affordable(kernel, sizes, of_values=True)

        def sized(name: str, type_: Type) -> Value:
            return Value(name, Type(type_.dtype, evaluate(type_.shape, sizes)))

        weights = weights_of(site, self.transitions)
        names = [f"operand {index}" for index in range(len(site.call.operands))]
        operands = [sized(name, param.type) for name, param in zip(names, kernel.body.params, strict=True)]
        consts = [replace(op, results=(operands[index],)) for index, op in weights.items()]
        params = tuple(value for index, value in enumerate(operands) if index not in weights)
        results = tuple(sized(value.name, value.type) for value in site.call.results)
        body = Region(params, (*consts, replace(site.call, operands=tuple(names), results=results)))
        main = Function(module.entry, replace(body, yields=tuple(value.name for value in results)))
        functions = {main.name: main, kernel.name: kernel}
        return Module(functions, main.name, derived=tuple(sizes.items()), properties=module.properties)

    def _require_affordable(self, kernel: Function, sizes: Bindings, of_values: bool) -> None:
        work = partial(work_of, self.transitions.context.analyse(effects_of, kernel), of_values=of_values)
        tensors = (*(param.name for param in kernel.body.params), *kernel.body.yields)
        shapes = (kernel.types[name].shape for name in tensors)
        elements = sum(evaluate(product(shape), sizes) for shape in shapes if not isinstance(product(shape), int))
        if work_at(sizes, work) > MAX_WORK or elements > MAX_ELEMENTS:
            raise TooLarge


def weights_of(site: Site, transitions: Transitions) -> dict[int, Op]:
    """Make a `const` for each operand of a call that is a weight, or a reshape of one, by its position."""
    definitions = transitions.context.analyse(use_def, site.function).definitions
    weights = {}
    for index, name in enumerate(site.call.operands):
        op, shape = definitions.get(name), site.function.types[name].shape
        while op is not None and op.kind == "reshape":
            op = definitions.get(op.operands[0])
        if op is not None and op.kind == "const" and not names_in(shape):
            weight = Const(op).value
            reshaped = Constant(weight.array.reshape(evaluate(shape, {})), f"{weight.digest}{shape}")
            weights[index] = replace(op, attrs={"value": reshaped})
    return weights


def _is_plainly_close(got: Any, want: Any) -> bool:
    if np.array_equal(got, want) or not holds_floats(want) or want.itemsize < 4 or got.shape != want.shape:
        return identical(got, want)
    with np.errstate(all="ignore"):
        sizes, unit = np.abs(want), format_of(dtype_name(want.dtype)).unit
        typical = np.median(sizes.reshape(-1)[:: max(1, sizes.size // 997)])
        return bool(np.all(np.abs(got - want) <= PLAINLY_CLOSE * unit * (sizes + typical)) and np.isfinite(sizes).all())


def _at(site: Site, alone: Module, finding: Finding) -> Finding:
    """Point a finding that names the lone call to the real one."""
    if finding.function != alone.entry or finding.op is None:
        return finding
    function, op = site.function.name, site.function.label(site.call)
    message = finding.message.replace(f"{finding.op} in @{alone.entry}", f"{op} in @{function}", 1)
    return finding.model_copy(update={"function": function, "op": op, "message": message})
