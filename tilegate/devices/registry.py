"""Finds a driver by name: built in, registered, installed as an entry point, or described in a TOML file."""

import os
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from tilegate.devices import files, local
from tilegate.devices.bench import open_bench
from tilegate.devices.driver import Driver
from tilegate.devices.providers import Provider, Qnn, provider_driver
from tilegate.errors import Rejected
from tilegate.util.toml import is_toml_name

GROUP = "tilegate.devices"

Factory = Callable[[], Driver]

_FACTORIES: dict[str, Factory] = {mode.name: partial(local.Local, mode) for mode in local.MODES}
_FACTORIES["onnxruntime"] = Provider
_FACTORIES["qnn-htp"] = Qnn


def register(name: str, factory: Factory) -> None:
    """Make a driver known by this name. `factory` is its class, or any function that makes one."""
    if _FACTORIES.setdefault(name, factory) is not factory:
        raise Rejected(f"There is a device named {name!r} already.")


def device_names() -> list[str]:
    return list(dict.fromkeys([*_FACTORIES, *sorted(entry_points(group=GROUP).names)]))


def describe_devices(names: list[str], find: Callable[[str], Driver]) -> list[dict[str, str]]:
    return [{"name": name, **_describe(name, find)} for name in names]


def _describe(name: str, find: Callable[[str], Driver]) -> dict[str, str]:
    entry = {"description": "", "state": "ready"}
    try:
        driver = find(name)
        entry["description"] = driver.description
        with open_bench() as bench:
            entry["identity"], entry["toolchain"] = driver.identify(bench)
    except Exception as problem:  # one broken driver must not hide the others
        entry["state"] = str(problem)
    return entry


def find_device(given: str | os.PathLike[str]) -> Driver:
    """Make the driver for a name or a file.

    A file holds commands, so `given` must come from the operator and never from a request.
    """
    name = os.fspath(given)
    if is_toml_name(name):
        return files.read_device(Path(name))
    if name.startswith("onnxruntime:"):
        return provider_driver(name, name.partition(":")[2])
    if name not in (known := device_names()):
        raise Rejected(f"There is no device {name!r}. Give a TOML file, or one of: {', '.join(known)}.")
    try:
        driver: Driver = (_FACTORIES.get(name) or entry_points(group=GROUP)[name].load())()
    except Exception as problem:
        raise Rejected(f"The driver of {name!r} cannot be loaded: {type(problem).__name__}: {problem}") from problem
    driver.name = name
    return driver
