"""What there is, as `tilegate passes`, `rules` and `faults` list it."""

import inspect
from typing import Any

import tilegate.api  # noqa: F401  (importing the checkers declares their rules)
from tilegate.checks.faults import FAULTS
from tilegate.checks.registry import RULES, Rule
from tilegate.driver.job import Import
from tilegate.passes import STANDARD


def passes() -> list[dict[str, Any]]:
    return [
        {
            "name": step.name,
            "description": _summary(inspect.getdoc(step)),
            "level": step.level,
            "requires": list(step.requires),
            "provides": step.provides,
            "exact": step.exact,
        }
        for step in (Import(), *STANDARD.leaves())
    ]


def rules() -> list[dict[str, Any]]:
    return [
        {
            "name": rule.name,
            "code": rule.code,
            "severity": rule.severity,
            "applies": _applies(rule),
            "description": _summary(rule.doc),
            "remedy": " ".join(rule.doc.partition("\n\n")[2].split()),
        }
        for rule in RULES.values()
    ]


def faults() -> list[dict[str, Any]]:
    return [{"name": f.name, "description": _summary(f.doc), "passes": list(f.passes)} for f in FAULTS.values()]


def _summary(doc: str | None) -> str:
    return " ".join((doc or "").partition("\n\n")[0].split())


def _applies(rule: Rule) -> str:
    if rule.check is None:
        return "at run time"
    if rule.after:
        return f"after {rule.after}"
    return (
        " ".join(filter(None, [rule.since and f"once {rule.since}", rule.until and f"until {rule.until}"])) or "always"
    )
