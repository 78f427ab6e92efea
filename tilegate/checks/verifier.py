"""Applies the rules to a module."""

from collections.abc import Callable, Iterable

from tilegate.checks.registry import RULES, Rule, Subject, apply_in_layers, errors, reported
from tilegate.checks.rules import scopes, types
from tilegate.ir import Function, Module, Region
from tilegate.pipeline import Context
from tilegate.report import Finding

UNJUDGED = reported(
    "rule-can-judge",
    "RULE_NOT_APPLIED",
    """With the type checks off, a function is so ill-typed that a rule or a run could not make sense of it.

    Turn the type checks back on to see what is wrong with the function.""",
)

_COVERS: dict[str, Callable[[Function, Function], bool]] = {
    "function": lambda function, entry: True,
    "kernel": lambda function, entry: function.primitive,
    "graph": lambda function, entry: not function.primitive,
    "entry": lambda function, entry: function is entry,
    "module": lambda function, entry: function is entry,
}


class Verifier:
    """Remembers which functions have met which rules, so that each is judged once for as long as it is unchanged."""

    def __init__(self, context: Context, check_types: bool = True, more: Iterable[Rule] = ()) -> None:
        self.context, self.check_types = context, check_types
        rules = (*RULES.values(), *more)
        self.rules = [rule for rule in rules if rule.check and (check_types or rule not in types.TYPE_RULES)]
        self._clean: set[object] = set()

    def findings(self, module: Module, after: str | None = None) -> list[Finding]:
        """Return all that the lowest failing layer of rules finds. `after` names the pass that has just run."""
        entry = module.functions.get(module.entry, Function(module.entry, Region()))
        surroundings = module.has("tiled"), module.has("moved"), scopes.global_sizes(module)
        layout = module.guards, module.derived  # on which the entry function's addresses depend
        # A function is judged against its callees' signatures, not their bodies.
        subjects: dict[object, Subject] = {}
        for function in {**module.functions, entry.name: entry}.values():
            callees = tuple(_signature(module, name) for name in function.callees)
            key = function, callees, surroundings, layout if function is entry else None
            subjects[key] = Subject(function, module, self.context)

        def apply(rule: Rule) -> list[Finding]:
            covered = ((key, each) for key, each in subjects.items() if _COVERS[rule.on](each.function, entry))
            return [finding for key, subject in covered for finding in self._apply(rule, subject, key)]

        try:
            found = apply_in_layers([rule for rule in self.rules if rule.is_due(module.has, after)], apply)
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError):
            if not (found := self.unchecked_type_errors(module)):
                raise
        # A type rule says that something is wrong; a more particular rule says what.
        return sorted(found, key=lambda finding: finding.rule == types.result_type.name)

    def unchecked_type_errors(self, module: Module) -> list[Finding]:
        """Find what the type checks would have, if they are off. That excuses a rule or a run that has raised."""
        if self.check_types:
            return []
        missed = errors(Verifier(self.context).findings(module))
        return [
            UNJUDGED.finding(each.message, function=each.function, op=each.op, origin=each.origin) for each in missed
        ]

    def _apply(self, rule: Rule, subject: Subject, key: object) -> list[Finding]:
        assert rule.check is not None
        if rule.on != "module" and (rule.name, key) in self._clean:
            return []
        found = [rule.at(subject.module, subject.function, op, message) for op, message in rule.check(subject)]
        if not found:
            self._clean.add((rule.name, key))
        return found


def only_repairable(findings: list[Finding]) -> bool:
    """Tell whether there are errors, and `resolve-globals` and `normalize` can mend them all."""
    return bool(errors(findings)) and all(map(is_repairable, errors(findings)))


def is_repairable(finding: Finding) -> bool:
    return finding.rule in RULES and RULES[finding.rule].repairable


def _signature(module: Module, name: str) -> object:
    if (callee := module.functions.get(name)) is None:
        return None
    types_ = [*(param.type for param in callee.body.params), *map(callee.types.get, callee.body.yields)]
    ends = tuple(type_ and (type_.dtype, type_.shape, type_.tier) for type_ in types_)
    return callee.primitive, len(callee.body.params), ends
