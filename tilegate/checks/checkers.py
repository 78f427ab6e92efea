"""The instruments that apply the rules around each pass."""

from collections.abc import Collection

from tilegate.checks.ledger import INPUT, Ledger
from tilegate.checks.registry import RULES, reported
from tilegate.checks.rules import Judge
from tilegate.ir import Module
from tilegate.pipeline import Context, Instrument, Pass
from tilegate.report import Finding

NONDETERMINISTIC = reported(
    "pass-is-deterministic",
    "PASS_NONDETERMINISTIC",
    """Run twice on one module, a pass gave two different results.

    Look for iteration over a set, a random choice, or state kept between runs.""",
)


class RuleChecker(Instrument):
    """`own_form` says that the first pass only loads the user's IR, so what is wrong with it is the input's."""

    def __init__(
        self,
        ledger: Ledger,
        own_form: bool = False,
        check_types: bool = True,
        check_before: bool = True,
        unchecked: Collection[str] = (),
    ) -> None:
        self.ledger, self.own_form, self.unchecked = ledger, own_form, unchecked
        self.check_types, self.check_before = check_types, check_before
        self.awaiting_repair = False  # the module has only faults that a later pass mends, and cannot run yet

    def before_pipeline(self, module: Module, context: Context) -> None:
        self.judge = Judge(context, self.check_types)

    def before_pass(self, step: Pass, module: Module, context: Context) -> None:
        due = self.check_before and module.functions and not step.repairs and step.name not in self.unchecked
        if due and (findings := self.judge.findings(module)):
            self.ledger.refuse_input(findings, module)

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        if step.name in self.unchecked:
            return
        findings = self.judge.findings(after, step.name)
        as_submitted = self.awaiting_repair or (self.own_form and not before.functions)
        self.awaiting_repair = as_submitted and not after.has("normalized") and _only_repairable(findings)
        if self.awaiting_repair:
            self.ledger.passed()
            return
        if as_submitted and not after.has("normalized"):
            findings = [finding for finding in findings if not RULES[finding.rule].repairable]
        self.ledger.add(findings, INPUT if as_submitted else None)
        self.ledger.passed()


def _only_repairable(findings: list[Finding]) -> bool:
    return bool(findings) and all(RULES[finding.rule].repairable for finding in findings)


class Twice(Instrument):
    """Runs each pass again on the same module."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        again = context.apply(step, before)
        if again.digest != after.digest:
            name = next((name for name, digest in after.digests.items() if again.digests.get(name) != digest), None)
            message = f"A second run gave another {f'@{name}' if name else 'module'}."
            self.ledger.add([NONDETERMINISTIC.finding(message, function=name, phase="during")])
