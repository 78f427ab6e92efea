"""Other people's passes, rules, instruments, targets and devices, and pipelines that put them in order."""

from tilegate.checks.registry import Subject, Violation
from tilegate.plugins.plugin import Plugin

__all__ = ["Plugin", "Subject", "Violation"]
