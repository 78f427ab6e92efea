"""Targets from the built-in files, or from a user's TOML."""

import os
from functools import cache
from importlib.resources import files
from pathlib import Path

from tilegate.errors import Rejected
from tilegate.targets.schema import Target
from tilegate.util import toml
from tilegate.util.validation import validate


def builtin_names() -> list[str]:
    names = (file.name for file in files("tilegate.targets").iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


@cache
def builtin(name: str) -> Target:
    """Load a built-in target. It never reads a user's path, so the name may come from a request."""
    if name not in builtin_names():
        raise Rejected(f"There is no target {name!r}. Built in: {', '.join(builtin_names())}.")
    return parse(files("tilegate.targets").joinpath(f"{name}.toml").read_bytes())


def parse(content: bytes) -> Target:
    """Make a target from a TOML file's content."""
    what = "The target file"
    return validate(Target, toml.parse(content, what), what)


def load(target: Target | str | os.PathLike[str]) -> Target:
    """Load a target given as itself, by a built-in's name, or by the path of a TOML file."""
    if isinstance(target, Target):
        return target
    path = Path(target)
    if isinstance(target, str) and (target in builtin_names() or not (toml.is_toml_name(target) or path.exists())):
        return builtin(target)
    what = f"The target file {path.name}"
    return validate(Target, toml.read(path, what), what)
