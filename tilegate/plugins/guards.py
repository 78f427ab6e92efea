"""Keeps a plug-in's own mistakes from being laid to a later pass, to the graph, or to tilegate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from traceback import extract_tb
from typing import Any

from tilegate.checks.pass_faults import PASS_GARBAGE, PassFault
from tilegate.checks.registry import Check, Subject, Violation
from tilegate.errors import Rejected
from tilegate.ir import Constant, Module
from tilegate.pipeline import Halt, Instrument

_HOOKS = [name for name in vars(Instrument) if not name.startswith("_")]


class PluginBroke(Exception):
    """A plug-in's rule or instrument raised, so the check has no answer."""


def guarded_rule(name: str, check: Check) -> Check:
    def guarded(subject: Subject) -> list[Violation]:
        with _answerable(f"rule {name}"):
            return [Violation(*each) for each in check(subject) or ()]

    return guarded


def guarded_instrument(factory: Callable[[], Instrument]) -> Instrument:
    what = f"instrument {getattr(factory, '__name__', factory)}"
    with _answerable(what):
        theirs, guarded = factory(), Instrument()
        for hook in _HOOKS:
            setattr(guarded, hook, _answerable(what)(getattr(theirs, hook)))
    return guarded


@contextmanager
def left_alone(module: Module) -> Iterator[None]:
    """Raise `PassFault` if the block changes the module in place, and undo the change.

    Hashes and values are cached by identity, so such a change would otherwise show only after some later pass.
    """
    functions = module.functions.values()
    mappings: list[Any] = [module.functions, *(f.attrs for f in functions)]
    mappings += (op.attrs for function in functions for op in function.ops)
    kept = [(mapping, dict(mapping)) for mapping in mappings]
    weights = (value.array for mapping in mappings for value in mapping.values() if isinstance(value, Constant))
    locked = [array for array in weights if array.flags.writeable]
    for array in locked:
        array.flags.writeable = False
    try:
        yield
    finally:
        for array in sorted(locked, key=lambda array: array.base is not None):  # a view's owner comes first
            with suppress(ValueError):
                array.flags.writeable = True
        changed = [(now, was) for now, was in kept if _identities(now) != _identities(was)]
        for now, was in changed:  # so that the `Before` snapshot is true
            now.clear()
            now.update(was)
    if changed:
        advice = "Return a new one, made with `dataclasses.replace` or `tilegate.ir.rewrite`."
        raise PassFault(PASS_GARBAGE, f"The pass changed the module that it was given. {advice}")


def _identities(mapping: dict[str, object]) -> dict[str, int]:
    return {key: id(value) for key, value in mapping.items()}


@contextmanager
def _answerable(what: str) -> Iterator[None]:
    try:
        yield
    except (Halt, Rejected, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        theirs = [frame for frame in extract_tb(error.__traceback__)[1:] if not _is_ours(frame.filename)]
        where = f" at line {theirs[0].lineno}" if theirs else ""
        raise PluginBroke(f"The plug-in's {what} raised {type(error).__name__}{where}: {error}") from error


def _is_ours(file: str) -> bool:
    return file == __file__ or file.endswith("contextlib.py")
