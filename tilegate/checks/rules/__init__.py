"""Applies the rules to a module."""

from collections.abc import Callable, Iterable, Iterator

from tilegate.checks.registry import RULES, Rule, Subject, errors, reported
from tilegate.checks.rules import graph, machine, moves, scopes, shapes, structure, types  # noqa: F401  (they register)
from tilegate.ir import Function, Module, Region
from tilegate.pipeline import Context
from tilegate.report import Finding

UNJUDGED = reported(
    "rule-can-judge",
    "RULE_NOT_APPLIED",
    """A rule could not make sense of a function, so nothing is known about what it guards.

    Turn the type checks back on to see what is wrong with the function.""",
)


class Judge:
    """Remembers which functions have met which rules, so that each is judged once for as long as it is unchanged."""

    def __init__(self, context: Context, check_types: bool = True, more: Iterable[Rule] = ()) -> None:
        self.context = context
        rules = (*RULES.values(), *more)
        self.rules = [rule for rule in rules if rule.check and (check_types or rule not in types.TYPE_RULES)]
        self.clean: set[object] = set()

    def findings(self, module: Module, after: str | None = None) -> list[Finding]:
        """All that the lowest failing layer of rules finds. `after` names the pass that has just run."""
        found: list[Finding] = []
        for layer in sorted({rule.layer for rule in self.rules}):
            rules = [rule for rule in self.rules if rule.layer == layer and _is_due(rule, module, after)]
            found += self._apply(rules, module)
            if errors(found):
                break
        # A type rule says that something is wrong; a more particular rule says what.
        return sorted(found, key=lambda finding: finding.rule == types.result_type.name)

    def _apply(self, rules: list[Rule], module: Module) -> Iterator[Finding]:
        entry = module.functions.get(module.entry, Function(module.entry, Region()))
        surroundings = module.has("tiled"), scopes.global_sizes(module)
        for function in {**module.functions, entry.name: entry}.values():
            subject = Subject(function, module, self.context)
            # A function is judged against its callees' signatures, not their bodies.
            key = function, tuple(_signature(module, name) for name in function.callees), surroundings
            for rule in (rule for rule in rules if _COVERS[rule.on](function, entry)):
                if rule.on == "module" or (rule.name, key) not in self.clean:
                    found = _judge(rule, subject)
                    if not found:
                        self.clean.add((rule.name, key))
                    yield from found


_COVERS: dict[str, Callable[[Function, Function], bool]] = {
    "function": lambda function, entry: True,
    "kernel": lambda function, entry: function.primitive,
    "graph": lambda function, entry: not function.primitive,
    "entry": lambda function, entry: function is entry,
    "module": lambda function, entry: function is entry,
}


def _is_due(rule: Rule, module: Module, after: str | None) -> bool:
    begun, ended = rule.since is None or module.has(rule.since), rule.until is not None and module.has(rule.until)
    return begun and not ended and rule.after in (None, after)


def _signature(module: Module, name: str) -> object:
    if (callee := module.functions.get(name)) is None:
        return None
    types_ = [*(param.type for param in callee.body.params), *map(callee.types.get, callee.body.yields)]
    return callee.primitive, len(callee.body.params), tuple(type_ and (type_.dtype, type_.shape) for type_ in types_)


def _judge(rule: Rule, subject: Subject) -> list[Finding]:
    assert rule.check is not None
    try:
        return [rule.at(subject.module, subject.function, op, message) for op, message in rule.check(subject)]
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as problem:
        return [UNJUDGED.at(subject.module, subject.function, None, f"could not be held to {rule.name}: {problem!r}")]
