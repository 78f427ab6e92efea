"""The instruments that apply the rules around each pass."""

from collections.abc import Collection, Sequence

from tilegate.checks.interface import changes_of_interface, ports_of
from tilegate.checks.recorder import INPUT, Ledger
from tilegate.checks.registry import RULES, Rule, errors, reported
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
        more: Sequence[Rule] = (),
    ) -> None:
        self.ledger, self.own_form, self.unchecked, self.more = ledger, own_form, unchecked, more
        self.check_types, self.check_before = check_types, check_before
        self.awaiting_repair = False  # the module has only faults that a later pass mends, and cannot run yet

    def before_pipeline(self, module: Module, context: Context) -> None:
        self.judge = Judge(context, self.check_types, self.more)

    def before_pass(self, step: Pass, module: Module, context: Context) -> None:
        due = self.check_before and module.functions and not step.repairs and step.name not in self.unchecked
        if due and (findings := errors(self.judge.findings(module))):
            self.ledger.refuse_input(findings, module)

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        if step.name in self.unchecked:
            return
        findings = self.judge.findings(after, step.replaces or step.name)
        if step.foreign and not errors(findings):
            findings += changes_of_interface(ports_of(before), ports_of(after))
        as_submitted = self.awaiting_repair or (self.own_form and not before.functions)
        self.awaiting_repair = as_submitted and not after.has("normalized") and only_repairable(findings)
        if self.awaiting_repair:
            self.ledger.passed()
            return
        if as_submitted and not after.has("normalized"):
            findings = [finding for finding in findings if not _is_repairable(finding)]
        self.ledger.add(findings, INPUT if as_submitted else None)
        self.ledger.passed()


def only_repairable(findings: list[Finding]) -> bool:
    return bool(errors(findings)) and all(map(_is_repairable, errors(findings)))


def _is_repairable(finding: Finding) -> bool:
    return finding.rule in RULES and RULES[finding.rule].repairable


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
