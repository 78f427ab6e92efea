"""Follows an ONNX model through another tool's passes: well-formedness, interface and numerics after each."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tilegate.adapters.onnx.snapshot import OnnxSnapshot
from tilegate.adapters.trail import Stage, Trail
from tilegate.checks.interface import changes_of_interface
from tilegate.checks.numerics import locating
from tilegate.checks.numerics.comparison import Comparison, compare, describe, is_vacuous
from tilegate.checks.numerics.stepwise import VALUES_UNCHANGED
from tilegate.checks.numerics.tolerances import share_of, tolerances
from tilegate.checks.numerics.witnessing import EXPECTED_IS_WRONG, VACUOUS
from tilegate.checks.recorder import INPUT, PASS_GARBAGE, PassFault
from tilegate.checks.registry import RULES, errors, reported
from tilegate.errors import Rejected
from tilegate.frontends import inputs
from tilegate.frontends.onnx.ops.random import RANDOM_OPS
from tilegate.frontends.onnx.structure import Disorder
from tilegate.frontends.onnx.support import all_nodes
from tilegate.frontends.source import Arrays, NoAnswer, Witness
from tilegate.ir import Function, Module, Region
from tilegate.ir.dtypes import dtype_name
from tilegate.options import CheckOptions
from tilegate.report import Finding, Numerics

ONNX_VALID = reported(
    "onnx-is-valid",
    "ONNX_INVALID",
    """A pass left an ONNX model that breaks the spec, or that no longer runs.

    The message is that of ONNX's checker or of the runtime. It is a warning if the model still runs.""",
)
# How runtimes say that they lack an op, which is no fault of the model's.
_LACKS_AN_OP = re.compile("not a registered function/op|NOT_IMPLEMENTED|only \\*guarantees\\*|Unsupported model IR")


class OnnxTrail:
    """Each snapshot is held to the first one's outputs, as one runtime computes both, so small errors cannot add up."""

    def __init__(self, trail: Trail, options: CheckOptions) -> None:
        self.trail, self.ledger, self.options = trail, trail.ledger, options
        self.input_sets: list[Arrays] = []
        self._shares: dict[str, float] = {}
        self._answers: dict[str, list[Arrays] | None] = {}  # the first snapshot's, by runner

    def begin(self, name: str, given: Path | bytes, input_sets: Sequence[object], expected: Sequence[object]) -> None:
        """The model that the tool was given."""
        self.first = self.latest = OnnxSnapshot(given)
        with self.trail.row(name) as row:
            self._record(name, self.first)
            try:
                self.in_order = self.first.arrange()
            except Disorder as fault:
                self.ledger.add([RULES[fault.rule].finding(str(fault), origin=fault.nodes)], INPUT)
                return
            self._choose_inputs(input_sets)
            self.random = any(node.op_type in RANDOM_OPS for node, _ in all_nodes(self.first.model))
            runner = next((each for each in self.first.runners if self._original(each.name)), None)
            if runner is None:
                row.numerics = Numerics(method="it draws random numbers" if self.random else "nothing can run it")
                return
            self._against_expected(runner.name, list(map(self.read_expected, expected)))

    def follow(self, name: str, path: Path, log: str | None = None) -> None:
        """The model that a pass left. Call it with that pass's row open."""
        try:
            snapshot = OnnxSnapshot(path)
        except Rejected as reason:
            raise PassFault(PASS_GARBAGE, f"The pass left no model. {reason}", log) from None
        self._record(name, snapshot)
        self.ledger.row.changed = snapshot.digest != self.latest.digest
        self.ledger.add(self._ill_formed(snapshot) or changes_of_interface(self.latest.ports, snapshot.ports))
        if self.ledger.blame is None:
            self._compare(snapshot)
        self.latest = snapshot

    def input_sets_for(self, snapshot: OnnxSnapshot) -> list[Arrays]:
        """An input with a default may have been folded away."""
        names = {port.name for port in snapshot.signature.inputs}
        return [{name: value for name, value in each.items() if name in names} for each in self.input_sets]

    def read_expected(self, given: object) -> Arrays:
        return inputs.read_expected(self.first.signature, given)

    def _record(self, name: str, snapshot: OnnxSnapshot) -> None:
        self.ledger.row.ops = len(snapshot.model.graph.node)
        given, stages = snapshot.file.given, self.trail.stages
        stages.append(
            Stage(name, snapshot.text, given if isinstance(given, Path) else None, stages[-1] if stages else None)
        )

    def _choose_inputs(self, given: Sequence[object]) -> None:
        signature, source = self.first.signature, None
        with suppress(Rejected):  # a runtime may know an op that the importer does not
            source = self.first.source()

        def module_for(each: Arrays) -> Module:
            params, dims = signature.entry(each)
            return (
                source.to_module([each]).module
                if source
                else Module({"main": Function("main", Region(params))}, dims=dims)
            )

        read = [inputs.read_inputs(signature, each) for each in given]
        self.input_sets = read + inputs.generate(signature, self.options, read, module_for)
        self.trail.input_sets = len(self.input_sets)
        with suppress(Rejected):
            if source is not None:
                imported = source.to_module(self.input_sets[:1])
                module, shares = imported.module, tolerances(imported.module)
                held = {**imported.tensors, **dict(zip(module.output_names, module.main.body.yields, strict=True))}
                self._shares = {name: shares[value] for name, value in held.items()}

    def _original(self, runner: str) -> list[Arrays] | None:
        if runner not in self._answers:
            self._answers[runner] = None
            try:
                if not self.random:
                    self._answers[runner] = _named(self.first, runner).run(self.input_sets, ())
            except NoAnswer as refusal:
                self.trail.notes.append(f"{runner} could not run the first model: {refusal}")
        return self._answers[runner]

    def _against_expected(self, runner: str, expected: Sequence[Arrays]) -> None:
        answers, findings, error = self._original(runner) or [], [], 0.0
        if len(expected) > len(answers):
            raise Rejected(f"There are {len(expected)} sets of expected outputs for {len(answers)} sets of inputs.")
        for index, (ours, theirs) in enumerate(zip(answers, expected, strict=False)):
            for name, want in theirs.items():
                error = max(error, (found := self._differ(name, ours[name], want)).error)
                if not found.agrees:
                    mismatch = found.mismatch(name, index)
                    message = (
                        f"The expected {name} of input set {index} is not what {runner} computes: {describe(mismatch)}"
                    )
                    findings.append(EXPECTED_IS_WRONG.finding(message, mismatch=mismatch))
        if all(is_vacuous(value) for answer in answers for value in answer.values()):
            findings.append(VACUOUS.finding("Every output is empty, zero or NaN."))
        self.ledger.row.numerics = Numerics(method="later models are held to this one")
        if expected:
            self.ledger.numerics(error, "the outputs, against the expected ones", findings)
        self.ledger.add(findings, INPUT)

    def _ill_formed(self, snapshot: OnnxSnapshot) -> list[Finding]:
        try:
            was_in_order, self.in_order = self.in_order, snapshot.arrange()
        except Disorder as fault:
            return [RULES[fault.rule].finding(str(fault), origin=fault.nodes)]
        except Rejected as reason:
            return [ONNX_VALID.finding(str(reason))]
        if was_in_order and not self.in_order:
            return [RULES["defined-before-use"].finding("A node stands before one whose output it reads.")]
        return []

    def _compare(self, snapshot: OnnxSnapshot) -> None:
        complaint = snapshot.complaint if self.latest.complaint is None else None
        refusals: list[str] = []
        for runner in (each for each in snapshot.runners if self._original(each.name)):
            try:
                answers = runner.run(self.input_sets_for(snapshot), ())
            except NoAnswer as refusal:
                if not refusals and not _LACKS_AN_OP.search(str(refusal)):
                    self.ledger.add(
                        [ONNX_VALID.finding(f"{runner.name} ran the first model, but not this one: {refusal}")]
                    )
                    return
                refusals.append(f"{runner.name}: {refusal}")
                continue
            self._judge(snapshot, runner, answers)
            if complaint:
                self.ledger.add([ONNX_VALID.finding(complaint).model_copy(update={"severity": "warning"})])
            return
        self.ledger.row.numerics = Numerics(
            method=f"nothing can run both it and the first model. {' '.join(refusals[:1])}"
        )
        self.ledger.add([ONNX_VALID.finding(complaint)] if complaint else [])

    def _judge(self, snapshot: OnnxSnapshot, runner: Witness, answers: list[Arrays]) -> None:
        findings: list[Finding] = []
        error = 0.0
        for index, (new, old) in enumerate(zip(answers, self._original(runner.name) or [], strict=True)):
            for name, want in old.items():
                error = max(error, (found := self._differ(name, new[name], want)).error)
                if share := self._share(name, want):
                    self.trail.tolerances[name] = share
                if not found.agrees and not errors(findings):
                    inner = self._first_inner(snapshot, runner, index)
                    findings = [inner] if inner and inner.mismatch and inner.mismatch.tensor != name else []
                    findings.append(_differs(snapshot, name, index, found, new[name], want))
        self.trail.witnesses.append(runner.name)
        self.ledger.numerics(error, f"the outputs, against the first model's, by {runner.name}", findings)
        self.ledger.add(findings)

    def _first_inner(self, snapshot: OnnxSnapshot, runner: Witness, index: int) -> Finding | None:
        """Of the tensors that kept their names through the pass."""
        shared, one = (
            [name for name in snapshot.makers if name in self.latest.makers],
            self.input_sets[index : index + 1],
        )
        with suppress(NoAnswer):
            [new], [old] = runner.run(one, shared), _named(self.latest, runner.name).run(one, shared)
            for name in (name for name in shared if name in new and name in old):
                alike = getattr(new[name], "shape", None) == getattr(old[name], "shape", None)
                if alike and not (found := self._differ(name, new[name], old[name])).agrees:
                    return _differs(snapshot, name, index, found, new[name], old[name])
        return None

    def _share(self, name: str, value: object) -> float:
        own = share_of(dtype_name(value.dtype)) if isinstance(value, np.ndarray) else share_of("float32")
        given = self.options.tolerance if self.options.pass_tolerance is None else self.options.pass_tolerance
        return own and (max(own, self._shares.get(name, 0.0)) if given is None else given)

    def _differ(self, name: str, got: object, want: object) -> Comparison:
        return compare(got, want, self._share(name, want))


def _named(snapshot: OnnxSnapshot, runner: str) -> Witness:
    return next(each for each in snapshot.runners if each.name == runner)


def _differs(snapshot: OnnxSnapshot, name: str, index: int, found: Comparison, got: object, want: object) -> Finding:
    assert found.wrong is not None
    mismatch, where = found.mismatch(name, index, locating.pattern(found.wrong, got, want)), snapshot.where(name)
    message = f"{where.get('op', 'The graph')} changes {name}: {describe(mismatch)}"
    return VALUES_UNCHANGED.finding(message, mismatch=mismatch, **where)
