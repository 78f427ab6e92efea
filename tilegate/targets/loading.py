"""Targets from the built-in files, or from a user's TOML."""

import os
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path

from pydantic import ValidationError

from tilegate.errors import Rejected
from tilegate.targets.schema import Target


def builtin_names() -> list[str]:
    names = (file.name for file in files("tilegate.targets").iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


@cache
def builtin(name: str) -> Target:
    """A built-in target. Never reads a user's path, so the name may come from a request."""
    if name not in builtin_names():
        raise Rejected(f"There is no target {name!r}. Built in: {', '.join(builtin_names())}.")
    return parse(files("tilegate.targets").joinpath(f"{name}.toml").read_bytes())


def parse(content: bytes) -> Target:
    try:
        return Target.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise Rejected("The target file is not UTF-8 text, which TOML requires.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as problem:
        raise Rejected(f"The target file is not valid TOML: {problem}.") from None
    except ValidationError as problem:
        faults = []
        for error in problem.errors():
            key, message = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
            faults.append(f"{key}: {message}" if key else message)
        raise Rejected(f"The target file is wrong at {'; '.join(faults)}.") from None


def load(target: Target | str | os.PathLike[str]) -> Target:
    """A target given as itself, by a built-in's name, or by the path of a TOML file."""
    if isinstance(target, Target):
        return target
    path = Path(target)
    if isinstance(target, str) and (target in builtin_names() or not (path.suffix == ".toml" or path.exists())):
        return builtin(target)
    try:
        return parse(path.read_bytes())
    except OSError as problem:
        raise Rejected(f"Cannot read the target file {path}: {problem.strerror}.") from None
